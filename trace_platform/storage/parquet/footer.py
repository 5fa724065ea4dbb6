"""What is kept in RAM of a file's end: enough to choose row groups, and then to decode them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from trace_platform.storage.delta.damage import damaged, read_range
from trace_platform.storage.delta.files import DataFile, Value
from trace_platform.storage.format import SIZES_KEY
from trace_platform.storage.parquet import thrift
from trace_platform.storage.parquet.bloom import Blooms
from trace_platform.storage.parquet.sizes import GroupSizes
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Table

GUESSED_TAIL = 128 * 1024


@dataclass(frozen=True, slots=True)
class Footer:
    """Lets a scan choose and decode a file's row groups with no further request."""

    parts: thrift.SplitFooter
    rows: Sequence[int]
    """In each row group."""
    min_max: Mapping[str, tuple[Sequence[Value], Sequence[Value]]]
    """Each row group's least and greatest value, for columns where every group has them.

    A group whose texts are all null has "" for both. No comparison holds of a null, so any bounds
    are safe for it, and the other groups keep theirs.
    """
    blooms: Mapping[str, Blooms]
    leaves: Mapping[str, range]
    """The leaf columns of each top-level column."""
    paths: Mapping[str, int]
    """The number of each leaf column."""
    decoded: GroupSizes
    key_values: Mapping[bytes, bytes]
    """The Parquet metadata that our writer added."""

    def metadata(self, groups: Sequence[int] | None = None) -> pq.FileMetaData:
        """As if the file had only these row groups."""
        chosen = range(len(self.rows)) if groups is None else groups
        # `pq.read_metadata` would also index the column paths, which takes as long as parsing.
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(self.parts.join(chosen)))
        return reader.metadata

    @property
    def size(self) -> int:
        per_group = 80 + 160 * len(self.min_max)
        pieces = [self.parts.head, self.parts.tail, *self.parts.groups, *self.key_values.values()]
        blooms = sum(bloom.size for bloom in self.blooms.values())
        parsed = per_group * len(self.rows) + 160 * len(self.leaves) + self.decoded.size
        return sum(map(len, pieces)) + blooms + parsed


def read_footer(store: Store, table: Table, file: DataFile) -> Footer:
    """One request for our own files, whose log entry says where the filters and footer start."""
    start = max(0, file.size - (file.tail_bytes or GUESSED_TAIL))
    tail = read_range(store, file, start, file.size)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if bytes(tail[-4:]) != b"PAR1" or length > file.size:
        raise damaged(file, "it does not end like a Parquet file")
    if length > len(tail):
        start = file.size - length
        tail = read_range(store, file, start, file.size)
    try:
        return _parse(table, file, tail, start, length)
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        raise damaged(file, error) from error


def _parse(table: Table, file: DataFile, tail: memoryview, start: int, length: int) -> Footer:
    metadata = pq.read_metadata(pa.BufferReader(tail[-length:]))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    paths = _numbered(tuple(leaf.path for leaf in metadata.schema))

    min_max = {}
    for name in table.profile.statistics:
        if name in paths and (found := _min_max(groups, paths[name])):
            min_max[name] = found

    blooms = {}
    for path in table.profile.bloom_filters:
        chunks = [group.column(paths[path]) for group in groups] if path in paths else []
        places = [(chunk.bloom_filter_offset or -1, chunk.bloom_filter_length) for chunk in chunks]
        # Other writers may put filters among the row groups, where they are not worth a request.
        if places and all(at >= start and size for at, size in places):
            blooms[path] = Blooms.parse([tail[at - start :][:size] for at, size in places])

    leaves: dict[str, range] = {}
    for path, index in paths.items():
        name = path if path in table.schema.names else path.split(".")[0]
        leaves[name] = range(leaves[name].start if name in leaves else index, index + 1)

    parts = thrift.split(bytes(tail[-length:-8]))
    # Another tool may have copied the metadata from a file of ours, along with some of its rows.
    key_values = dict(metadata.metadata or {}) if file.profile_version else {}
    decoded = GroupSizes(parts.groups, leaves, key_values.pop(SIZES_KEY.encode(), None))
    rows = [group.num_rows for group in groups]
    return Footer(parts, rows, min_max, blooms, leaves, paths, decoded, key_values)


@functools.lru_cache(maxsize=256)
def _numbered(paths: tuple[str, ...]) -> Mapping[str, int]:
    """Files with the same columns share one copy."""
    return {path: index for index, path in enumerate(paths)}


def _min_max(
    groups: Sequence[pq.RowGroupMetaData], leaf: int
) -> tuple[list[Value], list[Value]] | None:
    least: list[Value] = []
    greatest: list[Value] = []
    for group in groups:
        column = group.column(leaf)
        if (statistics := column.statistics) is None:
            return None
        if not statistics.has_min_max:
            if (
                statistics.logical_type.type != "STRING"
                or statistics.null_count != column.num_values
            ):
                return None
            least.append("")
            greatest.append("")
            continue
        if not least:
            kind, physical = statistics.logical_type, statistics.physical_type
            if kind.type == "TIMESTAMP" and "microseconds" not in str(kind):
                return None
            if kind.type != "STRING" and physical not in ("INT32", "INT64"):
                return None
        text = kind.type == "STRING"
        least.append(statistics.min if text else statistics.min_raw)
        greatest.append(statistics.max if text else statistics.max_raw)
    return least, greatest
