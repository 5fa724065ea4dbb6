"""The byte ranges behind some row groups, fetched in few requests and decoded to Arrow."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trace_platform.storage.cache import ByteCache
from trace_platform.storage.delta.damage import damaged, read_range
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.plan import Part
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.telemetry.profile import current_profile

# At some tens of milliseconds a request, reading through a gap this wide is the cheaper way.
_GAP_BYTES = 512 * 1024
_REQUEST_BYTES = 8 * 2**20
_REQUEST_ROWS = 128 * 1024
_THREADED_BYTES = 8 * 1024
_NARROWED_ROWS = 512
PIECE_BYTES = 16 * 2**20
"""About the most that is decoded at once."""
_STEP_BYTES = 2**20
"""Far below a piece, because a row group's large rows may all lie together."""
_FOREIGN_STEP_ROWS = 256

Range = tuple[int, int]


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

    def decode(
        self, pieces: Sequence[bytes | memoryview], schema: pa.Schema, sought: OneOf | None
    ) -> Iterator[pa.Table]:
        """The rows, in tables of bounded size. Those that fail `sought` may be left out."""
        file, leaves = self.part.file, self.part.footer.leaves
        # The reader wants true offsets. Untouched pages of an anonymous map take no memory.
        image = mmap.mmap(-1, file.size, flags=mmap.MAP_PRIVATE)
        for (start, end), piece in zip(self.ranges, pieces, strict=True):
            image[start:end] = piece
        wanted = [leaf for name in schema.names for leaf in leaves.get(name, ())]
        # Threads shorten a request's wait, but cost CPU.
        threads = bool(current_profile()) and self.size >= _THREADED_BYTES
        try:
            source = pa.BufferReader(pa.py_buffer(image))
            # `ParquetFile` would also index the column paths, which is a fifth of a small read.
            reader = pq.ParquetReader()
            reader.open(
                source, metadata=self.metadata, pre_buffer=False, arrow_extensions_enabled=True
            )
            for rows in self._read(reader, schema.names, wanted, sought, threads):
                yield pa.Table.from_arrays([_column(rows, f, file) for f in schema], schema=schema)
        except (pa.ArrowException, OSError) as error:
            raise damaged(file, error) from error

    def _read(
        self,
        reader: Any,
        columns: Sequence[str],
        wanted: Sequence[int],
        sought: OneOf | None,
        threads: bool,
    ) -> Iterator[pa.Table]:
        footer, numbers = self.part.footer, [self.part.groups[index] for index in self.groups]
        sizes = footer.decoded.of(numbers, columns)
        # The sizes of another tool's file may be guesses.
        foreign = bool(wanted) and not self.part.file.profile_version
        for run in runs(sizes, PIECE_BYTES):
            groups = self.groups[run.start : run.stop]
            if foreign or sizes[run.start] > PIECE_BYTES:
                step = footer.rows[numbers[run.start]] * _STEP_BYTES // (int(sizes[run.start]) + 1)
                step = max(1, min(step, _FOREIGN_STEP_ROWS) if foreign else step)
                for batch in reader.iter_batches(step, groups, wanted, use_threads=False):
                    yield pa.Table.from_batches([batch])
            elif sought and self._can_stop_early(sought):
                yield self._around(reader, sought, wanted, threads)
            else:
                yield reader.read_row_groups(groups, wanted, use_threads=threads)

    def _can_stop_early(self, sought: OneOf) -> bool:
        """In one row group of many rows."""
        part = self.part
        return (
            len(self.groups) == 1
            and part.footer.rows[part.groups[self.groups[0]]] >= _NARROWED_ROWS
            and sought.column in part.footer.leaves
        )

    def _around(self, reader: Any, sought: OneOf, wanted: Sequence[int], threads: bool) -> pa.Table:
        """pyarrow cannot skip the rows before the first that passes, but can stop at the last."""
        keys = reader.read_row_groups(self.groups, self.part.footer.leaves[sought.column], False)
        passing = pc.indices_nonzero(matches(keys, sought))
        if not len(passing):
            return keys.slice(0, 0)
        batches, read, end = [], 0, passing[-1].as_py() + 1
        for batch in reader.iter_batches(end, self.groups, wanted, use_threads=threads):
            batches.append(batch)
            if (read := read + len(batch)) >= end:
                break
        return pa.Table.from_batches(batches).take(passing)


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
        chunks = [_extent(group.column(leaf)) for leaf in edges] or [(0, 0)]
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


def _extent(chunk: pq.ColumnChunkMetaData) -> Range:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _column(rows: pa.Table, field: pa.Field, file: DataFile) -> pa.Array | pa.ChunkedArray:
    """A column as the table declares it, whoever wrote the file and whenever."""
    if field.name in file.partition_values:
        value = pa.scalar(file.partition_values[field.name], pa.string()).cast(field.type)
        return pa.repeat(value, len(rows))
    if field.name == VERSION_COLUMN and file.ignores_stored_versions:
        return pa.repeat(pa.scalar(file.version, field.type), len(rows))
    index = rows.schema.get_field_index(field.name)
    values = rows.column(index) if index >= 0 else pa.nulls(len(rows), field.type)
    if values.type != field.type:
        values = values.cast(field.type)
    return values.fill_null(file.version) if field.name == VERSION_COLUMN else values
