"""A table's Parquet file, as the Delta log describes it."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import orjson
import pyarrow as pa

from trace_platform import times
from trace_platform.storage.delta.paths import resolve
from trace_platform.storage.format import (
    DECODED_TAG,
    INDEX_RUN_TAG,
    PROFILE_TAG,
    REWRITES_TAG,
    TAIL_TAG,
    VERSION_TAG,
)
from trace_platform.tables.declaration import VERSION_COLUMN, Merge, Table

Action = dict[str, Any]
Value = int | str
"""A column's value in comparable form: times are microseconds, and dates are days, since 1970."""

UNVERSIONED = 2**62
"""The version of rows that another tool appended: newer than any, until a rewrite adopts them."""
NO_DAY = -(10**6)
"""The partition of a file that lacks a partition date."""


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class DataFile:
    """One Parquet file of a table, with all that can be known of it without a request."""

    path: str
    """Below the table's folder."""
    key: str
    """Below the lake."""
    size: int
    rows: int | None
    day: int
    """The partition's date, in days since 1970."""
    partition_values: Mapping[str, str | None]
    min_max: Mapping[str, tuple[Value, Value]]
    """Bounds on the least and greatest value of columns that have statistics."""
    version: int
    """The newest `commit_version` among its rows, and the value of those where that is null."""
    profile_version: int | None
    tail_bytes: int | None
    """The length of its bloom filters and footer together."""
    rewrites: int
    """0 for an append; for a rewrite, one more than the most among its sources."""
    modified_ms: int
    log_path: str = field(repr=False)
    checksum: int = field(default=0, repr=False)
    """Of its path. 0 for spans that another tool appended, on which nothing derived rests."""
    ignores_stored_versions: bool = False
    """Whether all its rows count as `UNVERSIONED`, whatever another tool put in their column."""
    decoded_bytes: int | None = None
    """The memory that all its rows take, if the log says."""
    index_run: str | None = field(default=None, repr=False)
    """Of a file of the attribute index: JSON that names its run, and the span files in that."""

    @classmethod
    def from_action(cls, table: Table, add: Action, table_url: str = "") -> "DataFile":
        stats = orjson.loads(add.get("stats") or "{}")
        tags = dict(add.get("tags") or ())
        values = dict(add.get("partitionValues") or ())
        day = values.get(table.partition_column)
        path, min_max = resolve(table_url, add["path"]), _min_max(table, stats)
        # Where the latest row of a key wins, copied versions still tell which one that is.
        ignores_versions = VERSION_TAG not in tags and table.maintenance.merge is not Merge.LATEST
        if ignores_versions:
            min_max.pop(VERSION_COLUMN, None)
        return cls(
            path=path,
            key=f"{table.name}/{path}",
            size=add["size"],
            rows=stats.get("numRecords"),
            day=times.day_number(date.fromisoformat(day)) if day else NO_DAY,
            partition_values=values,
            min_max=min_max,
            version=int(tags.get(VERSION_TAG, UNVERSIONED)),
            profile_version=int(tags[PROFILE_TAG]) if PROFILE_TAG in tags else None,
            tail_bytes=int(tags[TAIL_TAG]) if TAIL_TAG in tags else None,
            rewrites=int(tags.get(REWRITES_TAG, 0)),
            modified_ms=add.get("modificationTime") or 0,
            log_path=add["path"],
            checksum=_checksum(path) if VERSION_TAG in tags or table.upstream else 0,
            ignores_stored_versions=ignores_versions,
            decoded_bytes=int(tags[DECODED_TAG]) if DECODED_TAG in tags else None,
            index_run=tags.get(INDEX_RUN_TAG),
        )

    def time_span(self, table: Table) -> tuple[int, int]:
        """Bounds, inclusive, on the table's time column."""
        if min_max := self.min_max.get(table.time_column):
            return int(min_max[0]), int(min_max[1])
        if self.day == NO_DAY:
            return -times.END_OF_TIME, times.END_OF_TIME
        return self.day * times.DAY, (self.day + 1) * times.DAY - 1

    def removal(self, at_ms: int, *, data_change: bool) -> Action:
        return {
            "path": self.log_path,
            "deletionTimestamp": at_ms,
            "dataChange": data_change,
            "extendedFileMetadata": True,
            "partitionValues": self.partition_values,
            "size": self.size,
        }


def _checksum(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=7).digest())


def _min_max(table: Table, stats: Action) -> dict[str, tuple[Value, Value]]:
    least, greatest = stats.get("minValues") or {}, stats.get("maxValues") or {}
    min_max: dict[str, tuple[Value, Value]] = {}
    for name in table.profile.statistics:
        low, high = least.get(name), greatest.get(name)
        if low is None or high is None:
            continue
        kind = table.schema.field(name).type
        with suppress(ValueError, TypeError):
            if pa.types.is_timestamp(kind):
                # The log floors times to the millisecond, the greatest too.
                first, last = (times.micros(datetime.fromisoformat(text)) for text in (low, high))
                min_max[name] = (first, last + 999)
            elif pa.types.is_integer(kind) or pa.types.is_string(kind):
                min_max[name] = (low, high)
    return min_max
