"""The byte ranges behind some row groups, fetched in few requests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow.parquet as pq

from trace_platform.storage.cache import ByteCache
from trace_platform.storage.delta.damage import read_range
from trace_platform.storage.parquet.sizes import Sizes
from trace_platform.storage.scan.plan import Part
from trace_platform.storage.store import Store

# At some tens of milliseconds a request, reading through a gap this wide is the cheaper way.
_GAP_BYTES = 512 * 1024
_REQUEST_BYTES = 8 * 2**20
_REQUEST_ROWS = 128 * 1024
PIECE_BYTES = 16 * 2**20
"""About the most that is decoded at once."""

Range = tuple[int, int]
Pieces = Sequence[bytes | memoryview]
"""The bytes of each range of a `RangeRead`."""


@dataclass(frozen=True)
class RangeRead:
    """Row groups that lie close enough together for one request."""

    part: Part
    metadata: pq.FileMetaData
    groups: Sequence[int]
    """As `metadata` numbers them."""
    ranges: Sequence[Range]
    """For each group, from the first column wanted to the last."""

    @property
    def size(self) -> int:
        return self.ranges[-1][1] - self.ranges[0][0]

    @property
    def numbers(self) -> list[int]:
        """Of its row groups, in their file."""
        return [self.part.groups[group] for group in self.groups]

    def decoded_sizes(self, columns: Sequence[str]) -> Sizes:
        return self.part.footer.decoded.of(self.numbers, columns)

    def only(self, some: slice) -> "RangeRead":
        return replace(self, groups=self.groups[some], ranges=self.ranges[some])

    def fetch(self, store: Store, cache: ByteCache[bytes] | None) -> list[bytes | memoryview]:
        key = self.part.file.key
        held = {r: data for r in self.ranges if cache and (data := cache.get((key, r)))}
        missing = [r for r in self.ranges if r not in held and r[1] > r[0]]
        fetched: dict[Range, memoryview] = {}
        if missing:
            base = min(start for start, _ in missing)
            data_read = read_range(store, self.part.file, base, max(end for _, end in missing))
            for start, end in missing:
                fetched[start, end] = piece = data_read[start - base : end - base]
                if cache:
                    cache.put((key, (start, end)), bytes(piece))
        return [held.get(r) or fetched.get(r, b"") for r in self.ranges]


def range_reads(part: Part, columns: Sequence[str]) -> Iterator[RangeRead]:
    metadata = part.footer.metadata(part.groups)
    leaves = [leaf for name in columns for leaf in part.footer.leaves.get(name, ())]
    # Our own files keep columns in schema order, so the outermost two give the range.
    edges = (min(leaves), max(leaves)) if leaves and part.file.profile_version else leaves
    groups: list[int] = []
    ranges: list[Range] = []
    rows = 0
    for index, number in enumerate(part.groups):
        group = metadata.row_group(index)
        chunks = [extent(group.column(leaf)) for leaf in edges] or [(0, 0)]
        start, end = min(chunks)[0], max(chunks)[1]
        if ranges and (
            start - ranges[-1][1] > _GAP_BYTES
            or end - ranges[0][0] > _REQUEST_BYTES
            or rows >= _REQUEST_ROWS
        ):
            yield RangeRead(part, metadata, groups, ranges)
            groups, ranges, rows = [], [], 0
        groups.append(index)
        ranges.append((start, end))
        rows += part.footer.rows[number]
    yield RangeRead(part, metadata, groups, ranges)


def extent(chunk: pq.ColumnChunkMetaData) -> Range:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size
