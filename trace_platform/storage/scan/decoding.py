"""Decodes fetched row groups to Arrow."""

import mmap
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trace_platform.storage.delta.damage import damaged
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.parquet.dictionary_pages import dictionary_bytes
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan import ranges
from trace_platform.storage.scan.evaluation import comparable
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.ranges import Pieces, RangeRead, extent
from trace_platform.tables.declaration import VERSION_COLUMN, Table
from trace_platform.telemetry.profile import current_profile

_THREADED_BYTES = 8 * 1024
_NARROWED_ROWS = 512
_FEW_SHARE = 1 / 8
_STEP_BYTES = 2**20
"""Far below a piece, because a row group's large rows may all lie together."""
_FOREIGN_STEP_ROWS = 256


class FetchedGroups:
    """Decodes the row groups of one range read, a few columns at a time if need be.

    Groups are numbered as in `RangeRead.groups`. Only one thread may use it.
    """

    def __init__(self, table: Table, read: RangeRead, pieces: Pieces) -> None:
        self._table, self._read = table, read
        self._file, self._footer = read.part.file, read.part.footer
        # The reader wants true offsets. Untouched pages of an anonymous map take no memory.
        self._image = mmap.mmap(-1, self._file.size, flags=mmap.MAP_PRIVATE)
        for (start, end), piece in zip(read.ranges, pieces, strict=True):
            self._image[start:end] = piece
        self._readers: dict[tuple[int, ...], Any] = {}

    def tables(self, columns: Sequence[str], sought: OneOf | None = None) -> Iterator[pa.Table]:
        """All the rows, in tables of bounded size. Those that fail `sought` may be left out."""
        read, leaves = self._read, self._leaves(columns)
        # Threads shorten a request's wait, but cost CPU.
        threads = bool(current_profile()) and read.size >= _THREADED_BYTES
        for run in runs(read.decoded_sizes(columns), ranges.PIECE_BYTES):
            groups = read.groups[run.start : run.stop]
            if self._must_step(groups[0], columns):
                for group in groups:
                    yield from self._steps(group, columns)
                continue
            with self._naming_damage():
                if sought and self._can_stop_early(sought):
                    rows = self._around(sought, columns)
                else:
                    rows = self._reader().read_row_groups(groups, leaves, use_threads=threads)
                rows = self._declared(rows, columns)
            yield rows

    def group(
        self, group: int, columns: Sequence[str], as_dictionaries: Collection[str] = ()
    ) -> Iterator[pa.Table]:
        """One row group: one table, unless it is too large to decode at once.

        The texts in the columns `as_dictionaries` may come as dictionaries, which is quicker.
        """
        if self._must_step(group, columns):
            yield from self._steps(group, columns)
        else:
            yield self.groups([group], columns, as_dictionaries)

    def groups(
        self, groups: Sequence[int], columns: Sequence[str], as_dictionaries: Collection[str] = ()
    ) -> pa.Table:
        """As `group`, for row groups that are known to fit in memory together."""
        kinds = (self._table.schema.field(name).type for name in as_dictionaries)
        # pyarrow cannot join the dictionaries of several row groups inside a map or a list.
        calls = [[each] for each in groups] if any(map(pa.types.is_nested, kinds)) else [groups]
        with self._naming_damage():
            reader = self._reader(self._dictionary_leaves(as_dictionaries))
            leaves = self._leaves(columns)
            tables = [reader.read_row_groups(some, leaves, use_threads=False) for some in calls]
            rows = pa.concat_tables(tables) if len(tables) > 1 else tables[0]
            return self._declared(rows, columns, as_dictionaries)

    def with_keys(self, sought: OneOf, columns: Sequence[str]) -> Iterator[tuple[pa.Table, int]]:
        """The rows that pass `sought`, in tables that come with their size as plain texts.

        A row group that has none costs only its keys, and one that has few is decoded only as far
        as the last of them. Where it has many, the texts in their maps are dictionaries.
        """
        maps = self._maps(columns)
        for run in runs(self._read.decoded_sizes(columns), ranges.PIECE_BYTES):
            few = []
            for group in self._read.groups[run.start : run.stop]:
                count = self._footer.rows[self._read.part.groups[group]]
                if count < _NARROWED_ROWS or self._must_step(group, columns):
                    for rows in self.group(group, columns):
                        rows = _taken(rows, self._passing(rows, group, sought))
                        yield rows, rows.get_total_buffer_size()
                    continue
                with self._naming_damage():
                    passing = self._passing(self._keys(group, sought, maps), group, sought)
                    if 0 < len(passing) <= count * _FEW_SHARE:
                        few.append(self._rows_at(passing, group, columns))
                if len(passing) > count * _FEW_SHARE:
                    [rows] = self.group(group, columns, maps)
                    yield _taken(rows, passing), self._decoded_size(group, columns)
            if few:
                rows = self._declared(pa.concat_tables(few), columns).combine_chunks()
                yield rows, rows.get_total_buffer_size()

    def dictionary(self, group: int, path: str) -> bytes | None:
        """The distinct texts of a leaf column in a row group, end to end, if they are listed."""
        if (leaf := self._footer.paths.get(path)) is None:
            return None
        chunk = self._read.metadata.row_group(group).column(leaf)
        start, end = extent(chunk)
        with self._naming_damage(LookupError):
            return dictionary_bytes(memoryview(self._image)[start:end], chunk.compression)

    def _must_step(self, group: int, columns: Sequence[str]) -> bool:
        if not self._file.profile_version:  # The sizes of another tool's file may be guesses.
            return bool(self._leaves(columns))
        return self._decoded_size(group, columns) > ranges.PIECE_BYTES

    def _steps(self, group: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        count = self._footer.rows[self._read.part.groups[group]]
        step = count * _STEP_BYTES // (self._decoded_size(group, columns) + 1)
        step = max(1, step if self._file.profile_version else min(step, _FOREIGN_STEP_ROWS))
        with self._naming_damage():
            # A reader of its own, since a reader has one batch size.
            batches = self._open(()).iter_batches(step, [group], self._leaves(columns), False)
            for batch in batches:
                yield self._declared(pa.Table.from_batches([batch]), columns)

    def _can_stop_early(self, sought: OneOf) -> bool:
        """In one row group of many rows."""
        groups = self._read.numbers
        return (
            len(groups) == 1
            and self._footer.rows[groups[0]] >= _NARROWED_ROWS
            and sought.column in self._footer.leaves
        )

    def _around(self, sought: OneOf, columns: Sequence[str]) -> pa.Table:
        [group] = self._read.groups
        passing = self._passing(self._keys(group, sought, self._maps(columns)), group, sought)
        return self._rows_at(passing, group, columns) if len(passing) else pa.table({})

    def _keys(self, group: int, sought: OneOf, maps: Sequence[str]) -> pa.Table:
        """Through the reader that will decode the other columns, since opening one costs time."""
        reader = self._reader(self._dictionary_leaves(maps))
        return reader.read_row_groups([group], self._footer.leaves[sought.column], False)

    def _passing(self, rows: pa.Table, group: int, sought: OneOf) -> pa.Array:
        """The numbers of those of a row group's rows that have one of the keys."""
        values, keys = sought.array, comparable(rows[sought.column])
        if limits := self._footer.min_max.get(sought.column):
            least, greatest = (each[self._read.part.groups[group]] for each in limits)
            values = values[
                bisect_left(sought.values, least) : bisect_right(sought.values, greatest)
            ]
        return pc.indices_nonzero(pc.is_in(keys, values.cast(keys.type)))

    def _rows_at(self, rows: pa.Array, group: int, columns: Sequence[str]) -> pa.Table:
        """pyarrow cannot skip the rows before the first that is wanted, but can stop at the last.

        Maps are read as dictionaries, so that only the wanted rows' texts are ever spelled out.
        """
        reader = self._reader(self._dictionary_leaves(self._maps(columns)))
        batches, read, end = [], 0, rows[-1].as_py() + 1
        for batch in reader.iter_batches(end, [group], self._leaves(columns), use_threads=False):
            batches.append(batch)
            if (read := read + len(batch)) >= end:
                break
        return pa.Table.from_batches(batches).take(rows)

    def _maps(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if pa.types.is_map(self._table.schema.field(name).type)]

    def _decoded_size(self, group: int, columns: Sequence[str]) -> int:
        return int(self._footer.decoded.of([self._read.part.groups[group]], columns)[0])

    def _leaves(self, columns: Collection[str]) -> list[int]:
        return [leaf for name in columns for leaf in self._footer.leaves.get(name, ())]

    def _dictionary_leaves(self, columns: Collection[str]) -> tuple[int, ...]:
        """Those that the profile stores with a dictionary. pyarrow ignores all but texts."""
        others = {self._footer.paths.get(path) for path, _ in self._table.profile.encodings}
        return tuple(leaf for leaf in self._leaves(columns) if leaf not in others)

    def _reader(self, dictionary_leaves: tuple[int, ...] = ()) -> Any:
        if dictionary_leaves not in self._readers:
            self._readers[dictionary_leaves] = self._open(dictionary_leaves)
        return self._readers[dictionary_leaves]

    def _open(self, dictionary_leaves: Sequence[int]) -> Any:
        # `ParquetFile` would also index the column paths, which is a fifth of a small read.
        reader = pq.ParquetReader()
        reader.open(
            pa.BufferReader(pa.py_buffer(self._image)),
            metadata=self._read.metadata,
            read_dictionary=dictionary_leaves or None,
            pre_buffer=False,
            arrow_extensions_enabled=True,
        )
        return reader

    def _declared(
        self, rows: pa.Table, columns: Sequence[str], as_dictionaries: Collection[str] = ()
    ) -> pa.Table:
        """The columns as the table declares them, whoever wrote the file and whenever."""
        if not columns:
            return rows
        schema = scan_schema(self._table, columns)
        stored = dict(zip(rows.column_names, rows.columns, strict=True))
        arrays = []
        for index, field in enumerate(schema):
            if field.name in as_dictionaries and _is_as_stored(field.name, stored):
                arrays.append(stored[field.name])
                schema = schema.set(index, field.with_type(arrays[-1].type))
            else:
                arrays.append(_column(stored.get(field.name), len(rows), field, self._file))
        return pa.Table.from_arrays(arrays, schema=schema)

    @contextmanager
    def _naming_damage(self, *more: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, *more) as error:
            raise damaged(self._file, error) from error


def scan_schema(table: Table, columns: Sequence[str]) -> pa.Schema:
    """Of some of a table's columns, as a scan gives them."""
    return pa.schema(table.schema.field(name).remove_metadata() for name in columns)


def _taken(rows: pa.Table, numbers: pa.Array) -> pa.Table:
    return rows if len(numbers) == len(rows) else rows.take(numbers)


def _is_as_stored(name: str, stored: Collection[str]) -> bool:
    return name in stored and name != VERSION_COLUMN


def _column(
    values: pa.ChunkedArray | None, length: int, field: pa.Field, file: DataFile
) -> pa.Array | pa.ChunkedArray:
    if field.name in file.partition_values:
        value = pa.scalar(file.partition_values[field.name], pa.string()).cast(field.type)
        return pa.repeat(value, length)
    if field.name == VERSION_COLUMN and file.ignores_stored_versions:
        return pa.repeat(pa.scalar(file.version, field.type), length)
    if values is None:
        values = pa.nulls(length, field.type)
    if values.type != field.type:
        values = values.cast(field.type)
    return values.fill_null(file.version) if field.name == VERSION_COLUMN else values
