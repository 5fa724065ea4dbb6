"""Runs scans of span files: fetches their row groups at once, and decodes them on all cores.

Each row group is decoded only as far as it must be. Its dictionaries may rule it out. Then plain
columns are tested, then the attributes, and only if a row passes are the other columns decoded.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import compress, groupby

import numpy as np
import pyarrow as pa

from trace_platform import times
from trace_platform.spans.attribute_index.file_index import Rows
from trace_platform.spans.attribute_index.reader import START_SECOND
from trace_platform.spans.planning import POSITION, FileScan, Mask
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan import ranges
from trace_platform.storage.scan.attributes import attribute_column
from trace_platform.storage.scan.budget import check_time
from trace_platform.storage.scan.decoding import FetchedGroups
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import (
    NEVER,
    Attribute,
    AttributeColumn,
    Expression,
    all_of,
    columns_of,
    conjuncts,
    leaves,
)
from trace_platform.storage.scan.plan import Part, ScanPlan, prune_groups
from trace_platform.storage.scan.pruning import left_to_test_in_group, scope_may_have
from trace_platform.storage.scan.ranges import Pieces, RangeRead, range_reads
from trace_platform.storage.scan.scanner import Scanner, note_scan, without_columns
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

_GROUPS_A_TASK = 8
_CORES = pa.cpu_count()
_decoders = ThreadPoolExecutor(_CORES, "decode")

Found = tuple[FileScan, list[pa.Table]]
_Unknown = Mapping[AttributeColumn, AttributeColumn]
"""The attributes to find in some row groups, each with only the scopes that have its key there."""


def parts_of(scanner: Scanner, scans: Sequence[FileScan]) -> list[tuple[FileScan, Part]]:
    """For each scan, the row groups that have a candidate and that the footer does not rule out."""
    parts = []
    footers = scanner.footers(TRACE_SPANS, [scan.file for scan in scans])
    with stage("prune"):
        for scan, footer in zip(scans, footers, strict=True):
            part = prune_groups(scan.file, footer, [scan.where])
            if scan.candidates is not None:
                counts = np.diff(scan.candidates.searchsorted(np.cumsum([0, *footer.rows])))
                part = replace(part, groups=[group for group in part.groups if counts[group]])
            if part.groups:
                parts.append((scan, part))
    return parts


def scanned(scanner: Scanner, snapshot: Snapshot, scans: Sequence[FileScan]) -> Iterator[Found]:
    """The matching spans in order, a few row groups of one file at a time."""
    parts = parts_of(scanner, scans)
    with stage("plan"):
        by_file = {scan.file: scan for scan, _ in parts}
        fetching = scanner.fetch(
            [read for scan, part in parts for read in range_reads(part, _columns(scan))]
        )
        filters = [*dict.fromkeys(each for scan, _ in parts for each in conjuncts(scan.where))]
        plan = ScanPlan(snapshot, filters, len(scans), [part for _, part in parts])
        note_scan(plan, [*dict.fromkeys(name for scan, _ in parts for name in _columns(scan))])
    return _decoded(
        task for read, pieces in fetching for task in _tasks(by_file[read.part.file], read, pieces)
    )


def _columns(scan: FileScan) -> list[str]:
    """All that a scan may have to decode."""
    unknown = (each for each in scan.output.attributes if each not in scan.indexed)
    return [
        *dict.fromkeys([*scan.output.stored_columns, *columns_of(scan.where), *_maps_of(unknown)])
    ]


def _maps_of(attributes: Iterable[AttributeColumn]) -> list[str]:
    return [name for each in attributes for scope in each.scopes for name in SCOPE_COLUMNS[scope]]


def _tasks(scan: FileScan, read: RangeRead, pieces: Pieces) -> Iterator["_DecodeTask"]:
    sizes = read.decoded_sizes(_columns(scan))
    for run in runs(sizes, ranges.PIECE_BYTES, _GROUPS_A_TASK):
        some = slice(run.start, run.stop)
        # The sizes of another tool's file may be guesses.
        bounded = sizes[run.start] <= ranges.PIECE_BYTES and bool(scan.file.profile_version)
        yield _DecodeTask(scan, read.only(some), pieces[some], is_bounded=bounded)


def _decoded(tasks: Iterable["_DecodeTask"]) -> Iterator[Found]:
    """Runs the tasks on all cores, no further ahead than it takes to keep those busy."""
    running: deque[Future[Found]] = deque()

    def finished(*, leaving: int) -> Iterator[Found]:
        while len(running) > leaving or (running and running[0].done()):
            with stage("decode"):
                found = running.popleft().result()
            check_time()
            yield found

    try:
        for task in tasks:
            if task.is_bounded:
                running.append(_decoders.submit(task.run))
                yield from finished(leaving=_CORES)
                continue
            yield from finished(leaving=0)
            for spans in task.tables():
                check_time()
                yield task.scan, [spans]
        yield from finished(leaving=0)
    finally:
        for future in running:
            future.cancel()


class _DecodeTask:
    """Finds the matching spans in some fetched row groups of one file."""

    def __init__(
        self, scan: FileScan, read: RangeRead, pieces: Pieces, *, is_bounded: bool
    ) -> None:
        self.scan, self._read, self._pieces = scan, read, pieces
        self.is_bounded = is_bounded
        """Whether all its row groups fit in memory together."""

    def run(self) -> Found:
        return self.scan, [spans for spans in self.tables() if len(spans)]

    def tables(self) -> Iterator[pa.Table]:
        fetched = FetchedGroups(TRACE_SPANS, self._read, self._pieces)
        firsts = np.cumsum([0, *self._read.part.footer.rows]).tolist()
        extents = {
            group: range(firsts[number], firsts[number + 1])
            for group, number in zip(self._read.groups, self._read.numbers, strict=True)
        }
        work = {group: left for group in extents if (left := self._left_to_do(fetched, group))}
        returned = self.scan.output.stored_columns
        # Each step has a fixed cost, which row groups share if the same is left to do in them.
        for (where, unknown), groups in groupby(work, work.__getitem__):
            if self.is_bounded:
                rows = _Rows(fetched, {group: extents[group] for group in groups}, returned)
                yield self._matching(rows, where, unknown)
                continue
            for group in groups:
                rest = extents[group]
                for decoded in fetched.group(group, _columns(self.scan)):
                    some, rest = rest[: len(decoded)], rest[len(decoded) :]
                    rows = _Rows(fetched, {group: some}, returned, decoded)
                    yield self._matching(rows, where, unknown)

    def _left_to_do(self, fetched: FetchedGroups, group: int) -> tuple[Expression, _Unknown] | None:
        """The tests and the attributes to find. None if its dictionaries rule a row group out."""
        decoded: dict[str, bytes | None] = {}

        def dictionaries(path: str) -> bytes | None:
            if path not in decoded:
                decoded[path] = fetched.dictionary(group, path)
            return decoded[path]

        if (where := left_to_test_in_group(self.scan.where, dictionaries)) == NEVER:
            return None
        unknown = {
            each: replace(
                each,
                scopes=tuple(s for s in each.scopes if scope_may_have(each.key, s, dictionaries)),
            )
            for each in self.scan.output.attributes
            if each not in self.scan.indexed
        }
        return where, unknown

    def _matching(self, rows: "_Rows", where: Expression, unknown: _Unknown) -> pa.Table:
        scan = self.scan
        if scan.candidates is not None and not rows.keep(_among(rows.numbers, scan.candidates)):
            return pa.table({})
        for test in _cheapest_first(where):
            if not rows.keep(np.asarray(matches(rows.of(columns_of(test)), test))):
                return pa.table({})

        numbers = rows.numbers[rows.passing]

        def chosen(values: pa.Table | pa.Array) -> pa.Table | pa.Array:
            return values if len(numbers) == len(values) else values.filter(rows.passing)

        stored = chosen(rows.of(scan.output.stored_columns)) if scan.output.stored_columns else {}
        arrays = []
        for name in scan.output.columns:
            if name == POSITION:
                arrays.append(pa.array(numbers + (scan.rank << 32)))
            elif name == START_SECOND:
                starts = stored["start_time"].cast(pa.int64()).to_numpy()
                arrays.append(pa.array(starts - starts % times.SECOND, TIMESTAMP))
            else:
                arrays.append(stored[name])
        for each in scan.output.attributes:
            if each in scan.indexed and scan.candidates is not None:
                arrays.append(_values_at(numbers, scan.candidates, scan.indexed[each]))
            else:
                maps = rows.of(_maps_of([unknown[each]]))
                arrays.append(chosen(attribute_column(maps, unknown[each])))
        return scan.output.table(arrays, len(numbers))


class _Rows:
    """The rows of some row groups, and which of them pass. Columns are decoded when asked for."""

    def __init__(
        self,
        fetched: FetchedGroups,
        extents: Mapping[int, range],
        returned: Sequence[str],
        decoded: pa.Table | None = None,
    ) -> None:
        """`extents` has the numbers, in the file, of each row group's rows."""
        self._fetched, self._extents, self._returned = fetched, extents, returned
        self._columns = dict(zip(decoded.column_names, decoded, strict=True)) if decoded else {}
        self.numbers = np.concatenate([np.arange(e.start, e.stop) for e in extents.values()])
        self.passing = np.ones(len(self.numbers), dtype=bool)

    def of(self, columns: Sequence[str]) -> pa.Table:
        """Those that are only tested, and not returned, may be dictionaries."""
        if missing := [name for name in columns if name not in self._columns]:
            only_tested = [name for name in missing if name not in self._returned]
            decoded = self._fetched.groups([*self._extents], missing, only_tested)
            self._columns |= zip(missing, decoded.columns, strict=True)
        if not columns:
            return without_columns(len(self.numbers))
        return pa.table({name: self._columns[name] for name in columns})

    def keep(self, passed: Mask) -> bool:
        """Whether any row still passes. Row groups in which none does are dropped."""
        self.passing &= passed
        lengths = np.array([len(extent) for extent in self._extents.values()])
        starts = np.cumsum(lengths) - lengths
        kept = np.logical_or.reduceat(self.passing, starts)
        if kept.any() and not kept.all():
            self._extents = dict(compress(self._extents.items(), kept))
            pieces = list(zip(starts[kept].tolist(), lengths[kept].tolist(), strict=True))
            self._columns = {
                name: pa.chunked_array([c for piece in pieces for c in column.slice(*piece).chunks])
                for name, column in self._columns.items()
            }
            rows = np.repeat(kept, lengths)
            self.numbers, self.passing = self.numbers[rows], self.passing[rows]
        return bool(kept.any())


def _among(numbers: Rows, candidates: Rows) -> Mask:
    first, end = numbers[0], numbers[-1] + 1
    listed = np.zeros(end - first, dtype=bool)
    listed[candidates[slice(*candidates.searchsorted([first, end]))] - first] = True
    return listed if len(listed) == len(numbers) else listed[numbers - first]


def _values_at(numbers: Rows, candidates: Rows, values: pa.Array) -> pa.Array:
    """`values` has one for each candidate, and these rows are all candidates."""
    first, last = candidates.searchsorted([numbers[0], numbers[-1]]).tolist()
    if last - first + 1 == len(numbers):
        return values.slice(first, len(numbers))
    return values.take(candidates.searchsorted(numbers))


def _cheapest_first(where: Expression) -> list[Expression]:
    plain: list[Expression] = []
    of_attributes: list[Expression] = []
    for part in conjuncts(where):
        is_slow = any(isinstance(leaf, Attribute) for leaf in leaves(part))
        (of_attributes if is_slow else plain).append(part)
    return [all_of(parts) for parts in (plain, of_attributes) if parts]
