"""What a table's declaration states. Writers, maintenance, assets, checks and docs all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Literal

import pyarrow as pa

TIMESTAMP = pa.timestamp("us", tz="UTC")

Encoding = Literal["PLAIN", "DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]


def column(name: str, type_: pa.DataType, doc: str, *, nullable: bool = True) -> pa.Field:
    """A column with its description, which Delta keeps as the column's comment."""
    return pa.field(name, type_, nullable, metadata={"comment": doc})


def describe(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"comment", b"").decode())


@dataclass(frozen=True, kw_only=True)
class WriterProfile:
    """How every Parquet file of a table is written. Columns are named by their Parquet paths."""

    version: int
    """Recorded in each file. Raise it with any change below, and maintenance rewrites old files."""
    reason: str
    sort_by: tuple[str, ...]
    row_group_rows: int
    target_file_rows: int
    row_group_bytes: int = 8 * 2**20
    """Decoded. A larger row has a row group to itself. 4,096 ordinary spans take about 5 MB."""
    row_group_stored_bytes: int = 3 * 2**19
    """Compressed. It bounds what the lookup of a small row reads of its large neighbours."""
    target_file_bytes: int = 512 * 2**20
    """Decoded."""
    statistics: tuple[str, ...]
    """Columns whose least and greatest values go in the footer and in the Delta log."""
    abridged_in_log: tuple[str, ...] = ()
    """Of those, text that users may erase. The log outlives files, so it gets a few characters."""
    bloom_filters: tuple[str, ...] = ()
    bloom_fpp: float = 0.002
    encodings: tuple[tuple[str, Encoding], ...] = ()
    """Columns that are not dictionary-encoded."""
    row_group_break: str | None = None
    """A leading sort column whose values never share a row group."""
    large_runs_apart: tuple[str, ...] = ()
    """Leading sort columns. Many rows that agree in them share no row group with other rows, so
    that the statistics of the next sort column are narrow there."""
    codec: Literal["zstd", "snappy"] = "zstd"
    codec_level: int | None = 3
    appended_codec_level: int | None = None
    """A quicker level for appended files, where compaction rewrites every one of them. Readers
    cannot tell levels apart, so this needs no new version."""


class Merge(StrEnum):
    """What a rewrite does with rows that agree on the policy's key."""

    KEEP = "keep every row"
    DISTINCT = "drop rows that repeat another in every column"
    LATEST = "keep the row that was committed last"
    SUM = "add the rows together"
    INDEX = "leave the files to the index task"


@dataclass(frozen=True, kw_only=True)
class MaintenancePolicy:
    """How maintenance merges and expires a table's files."""

    reason: str
    merge: Merge
    key: tuple[str, ...] = ()
    file_span: Literal["hour", "day"] = "day"
    """A rewritten file holds rows of one such span of the table's time column."""
    compact_min_files: int = 8
    """Small files in one partition that call for compaction."""
    closed_after: timedelta = timedelta(hours=2)
    """How long after its last day ends a partition is brought to its final layout."""
    expires: bool = True
    """Whether the lake-wide retention setting applies. A table's own setting always does."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """The declaration of one Delta table: its columns, its layout and its upkeep."""

    name: str
    """Also its path below the lake."""
    description: str
    schema: pa.Schema
    """Every column, the partition columns and `commit_version` included."""
    time_column: str
    partition_column: str = "partition_date"
    """The UTC date of `time_column`. The writer fills it in."""
    extra_partitions: tuple[str, ...] = ()
    profile: WriterProfile
    maintenance: MaintenancePolicy
    file_metadata: Callable[[pa.Table], Mapping[str, str]] | None = None
    """Describes a file's rows for its Parquet metadata, which queries find in the footer."""
    upstream: tuple[str, ...] = ()
    written_by: Literal["ingest", "derive", "index", "api"]
    format_version: int = 1
    oldest_format_reader: int = 1
    """The oldest format version whose release can still use the table."""

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return (self.partition_column, *self.extra_partitions)

    @property
    def file_schema(self) -> pa.Schema:
        """The columns that a Parquet file holds: Delta keeps partition values in its log."""
        stored = (field for field in self.schema if field.name not in self.partition_columns)
        return pa.schema(field.remove_metadata() for field in stored)


VERSION_COLUMN = "commit_version"
COMMIT_VERSION = column(
    VERSION_COLUMN,
    pa.int64(),
    "The Delta version that first held the row. Null until a rewrite moves the row to another "
    "file; until then it is the version that added the file.",
)


def partition_date(name: str, source: str) -> pa.Field:
    return column(name, pa.date32(), f"The UTC date of `{source}`.", nullable=False)
