"""How much memory rows take once decoded. That can be a thousand times their stored size."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.storage.parquet import thrift

_UNKNOWN = -1
_OFFSET_BYTES = 4
_GUESSED_VALUE_BYTES = 256
# By Parquet's physical type, from BOOLEAN to FIXED_LEN_BYTE_ARRAY. A byte array counts its offset.
_VALUE_BYTES = (1, 4, 8, 8, 4, 8, _OFFSET_BYTES, 16)
_BYTE_ARRAY = 6

Sizes = NDArray[np.int64]


class GroupSizes:
    """Tells the decoded bytes of a file's row groups, by column, from its footer alone.

    Our writer records them. For other files they come from Parquet's size statistics, which are
    slow to parse, so each row group's are parsed when first asked for.
    """

    def __init__(
        self, groups: Sequence[bytes], leaves: Mapping[str, range], recorded: bytes | None
    ) -> None:
        self._groups, self._leaves = groups, leaves
        self._places = {name: place for place, name in enumerate(leaves)}
        self._recorded = bool(recorded)
        self._sizes = np.full((len(groups), len(leaves)), _UNKNOWN, np.int64)
        if recorded:
            self._sizes[:] = orjson.loads(recorded)

    @property
    def size(self) -> int:
        return self._sizes.nbytes + 40 * len(self._places)

    def of(self, groups: Sequence[int], columns: Sequence[str] | None = None) -> Sizes:
        """For each of these row groups, the bytes of these columns together, or of all."""
        if not self._recorded:
            for group in groups:
                if self._sizes[group, -1] == _UNKNOWN:
                    self._parse(group)
        sizes = self._sizes.take(groups, axis=0)
        if columns is not None:
            sizes = sizes.take([self._places[name] for name in self._places.keys() & columns], 1)
        return np.asarray(sizes.sum(axis=1))

    def _parse(self, group: int) -> None:
        sizes = [_chunk_size(chunk) for chunk in thrift.chunks(self._groups[group])]
        self._sizes[group] = [sum(sizes[at] for at in some) for some in self._leaves.values()]


def _chunk_size(chunk: thrift.Chunk) -> int:
    size = chunk.values * _VALUE_BYTES[chunk.physical_type]
    if chunk.physical_type != _BYTE_ARRAY:
        return size
    if chunk.unencoded_bytes is not None:
        return size + chunk.unencoded_bytes
    # Older writers do not say how often a dictionary's values are used, so this is a guess.
    each = min(chunk.uncompressed_bytes, _GUESSED_VALUE_BYTES)
    return size + max(chunk.uncompressed_bytes, chunk.values * each)


def row_sizes(rows: pa.Table) -> Sizes:
    """The bytes that each row takes in memory."""
    sizes = [
        sum(map(_value_sizes, batch.columns), np.zeros(len(batch), np.int64))
        for batch in rows.to_batches()
    ]
    return np.concatenate([np.empty(0, np.int64), *sizes])


def _value_sizes(values: pa.Array) -> Sizes | int:
    """A single number stands for values of one width."""
    kind, types = values.type, pa.types
    if not len(values):
        return 0
    if types.is_struct(kind):
        return sum(_value_sizes(values.field(index)) for index in range(kind.num_fields))
    if types.is_string(kind) or types.is_binary(kind):
        return np.diff(_offsets(values)).astype(np.int64) + _OFFSET_BYTES
    if types.is_list(kind) or types.is_map(kind):
        offsets = _offsets(values)
        items = values.values.slice(offsets[0], offsets[-1] - offsets[0])
        ends = np.zeros(len(items) + 1, np.int64)
        np.cumsum(np.broadcast_to(_value_sizes(items), len(items)), out=ends[1:])
        return np.asarray(np.diff(ends[offsets - offsets[0]]) + _OFFSET_BYTES)
    return int(values.nbytes // len(values))


def _offsets(values: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)


def runs(sizes: Sizes, most_bytes: float, most_items: int | None = None) -> Iterator[range]:
    """Cut items into the longest runs within both limits. An item past the bytes is a run alone."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] - sizes[start] + int(most_bytes), "right"))
        stop = max(start + 1, min(stop, start + (most_items or len(ends))))
        yield range(start, stop)
        start = stop


def cut(rows: pa.Table, most_bytes: float, most_rows: int | None = None) -> list[pa.Table]:
    """The rows in order, as slices within both limits. A row past the bytes is a slice alone."""
    step = most_rows or len(rows) or 1
    even = [rows[start : start + step] for start in range(0, len(rows), step)]
    # Both tests are far quicker than sizing each row.
    if rows.get_total_buffer_size() <= most_bytes or all(s.nbytes <= most_bytes for s in even):
        return even
    return [rows[run.start : run.stop] for run in runs(row_sizes(rows), most_bytes, most_rows)]
