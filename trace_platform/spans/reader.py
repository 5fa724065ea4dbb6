"""The one way to ask for spans.

A question is a filter and some columns. Statistics in the Delta log rule out files. The attribute
index answers for the files that it covers, or names their candidate rows (`planning`). What remains
is scanned (`scanning`), and spans that were sent again are dropped (`repeats`).
"""

import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from trace_platform.spans.attribute_index.reader import START_SECOND, AttributeIndex
from trace_platform.spans.canaries import is_users_day, without_canaries
from trace_platform.spans.planning import FileScan, IndexPlanner, Output
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.repeats import CHECKED_COLUMNS, RepeatFilter, settled_files
from trace_platform.spans.scanning import Found, parts_of, scanned
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import Location
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan import ranges
from trace_platform.storage.scan.budget import check_time
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    NEVER,
    AttributeColumn,
    Expression,
    OneOf,
    all_of,
    conjuncts,
    describe,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.storage.scan.pruning import left_to_test_in_files
from trace_platform.storage.scan.scanner import concatenated, gather
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import current_profile, stage

__all__ = ["START_SECOND", "SpanReader", "batch_schema"]

_WAVE_ROWS, _WAVE_FILES = 16_000_000, 1024
"""Files are planned and fetched in waves of at most this size, which bounds a plan's memory."""
_BATCH_ROWS = 32 * 1024
_BATCH_TASKS = 32
"""A batch goes out after this many decoding tasks, however few spans they found."""
_WORTH_A_ROUND_TRIP = 200_000
"""Scanning the attributes of this many spans takes about as long as asking the index."""
_TRACE_BATCH_BYTES = 64 * 2**20
_NOTED_READS = 50
_KEPT_LOOKUPS = 4
"""An estimate is often followed by the same question, which then reuses its index lookup."""


@dataclass
class _Read:
    """What `explain` shows of one question."""

    where: str
    columns: list[str]
    files: int
    """Those that statistics did not rule out."""
    files_in_index: int = 0
    files_scanned: int = 0
    spans_from_index: int = 0
    """Answered without reading a span file."""
    spans_from_scan: int = 0
    repeats_dropped: int = 0


class SpanReader:
    """Answers one query's questions about spans, reading as little as it can.

    Besides the columns of `trace_spans`, a question may ask for `START_SECOND`: `start_time` cut to
    the second. If it names only that, attributes and `INDEXED_COLUMNS`, the index alone answers.
    """

    def __init__(self, source: SpanSource, snapshot: Snapshot, index: Snapshot | None) -> None:
        self._source, self._scanner, self._snapshot = source, source.scanner, snapshot
        self.index = AttributeIndex(source.scanner, index)
        self._estimated: deque[IndexPlanner] = deque(maxlen=_KEPT_LOOKUPS)

    def matching(
        self,
        where: Expression,
        columns: Sequence[str],
        attributes: Sequence[AttributeColumn] = (),
        *,
        distinct: bool = True,
        canaries: bool = False,
        among: Iterable[DataFile] | None = None,
    ) -> Iterator[pa.Table]:
        """Exactly the spans that pass, in bounded batches. A caller may stop early.

        Newer files come roughly first. Without `distinct`, a span that was sent again may repeat.
        """
        output = _output(columns, attributes)
        filters = self._filters(where, among, canaries=canaries)
        return self._answer(where, filters, output, distinct=distinct)

    def of_traces(
        self,
        trace_ids: Iterable[str],
        columns: Sequence[str],
        attributes: Sequence[AttributeColumn] = (),
        *,
        where: Expression = ALWAYS,
        near: tuple[int, int] | None = None,
    ) -> Iterator[pa.Table]:
        """The spans of these traces that pass, each once. No trace is split between batches.

        `near` is a time range, in microseconds, in which each trace is known to have a span.
        """
        if not (ids := sorted(set(trace_ids))):
            return
        output, snapshot = _output(columns, attributes), self._snapshot
        plan = plan_traces(self._scanner, snapshot, ids, self._locate(ids, near), *conjuncts(where))
        # Files are in trace-id order, so each share of the ids has row groups of its own.
        size = plan.decoded_size(output.stored_columns)
        step = -(-len(ids) // (1 + size // _TRACE_BATCH_BYTES))
        for first in range(0, len(ids), step):
            wanted = all_of([OneOf("trace_id", ids[first : first + step]), where])
            filters = self._filters(wanted, [part.file for part in plan.parts], canaries=True)
            use_index = plan.rows > _WORTH_A_ROUND_TRIP
            batches = self._answer(wanted, filters, output, distinct=True, use_index=use_index)
            if len(spans := gather(batches, output.schema)):
                yield spans

    def estimate(self, where: Expression, enough: float = math.inf) -> int:
        """An upper bound on the spans that pass, for choosing the most selective condition.

        Once the count is above `enough`, it may stop there.
        """
        total = 0
        filters = self._filters(where, None, canaries=False)
        scans = [FileScan(file, 0, left, _UNINDEXED) for file, left in filters.items()]
        for wave in _waves(scans):
            planner = IndexPlanner(self.index, wave, self._estimated)
            self._estimated.append(planner)
            unknown = []
            for scan in filter(None, (planner.plan(each).scan for each in wave)):
                if scan.candidates is None:
                    unknown.append(scan)
                elif (total := total + len(scan.candidates)) > enough:
                    return total
            total += sum(part.rows for _, part in parts_of(self._scanner, unknown))
        return total

    def counted_by_index(
        self, where: Expression, count: Callable[[Sequence[DataFile]], pa.Table]
    ) -> tuple[list[pa.Table], list[DataFile]]:
        """The index's own counts where they are the answer, and the files that must be read.

        `count` asks the index about files of which every span passes, and none is stored twice.
        """
        filters = self._filters(where, None, canaries=False)
        whole = {file for file in settled_files(filters) if filters[file] == ALWAYS}
        counts = self.index.where_readable([*filter(self.index.covers, whole)], count)
        return counts, [file for file in filters if not (file in whole and self.index.covers(file))]

    def not_counted(
        self, where: Expression, attribute: AttributeColumn, files: Iterable[DataFile]
    ) -> Iterator[pa.Table]:
        """The spans of the files that `counted_by_index` left, less copies of those it counted."""
        filters = self._filters(where, None, canaries=False)
        counted = filters.keys() - set(files)
        return self._answer(where, filters, _output([], [attribute]), distinct=True, skip=counted)

    def _locate(self, ids: Sequence[str], near: tuple[int, int] | None) -> Location:
        with stage("plan"):
            if near:
                return self._source.time_index.locate_near(self._snapshot, ids, *near)
            return self._source.time_index.locate(self._snapshot, ids, deep=True)

    def _filters(
        self, where: Expression, among: Iterable[DataFile] | None, *, canaries: bool
    ) -> dict[DataFile, Expression]:
        """The files that may hold a match, newest first, and what is left to test in each."""
        with stage("prune"):
            files = prune_files(self._snapshot, [*conjuncts(where)], among)
            files.sort(key=lambda file: -file.time_span(TRACE_SPANS)[1])
            filters = left_to_test_in_files(where, TRACE_SPANS, files)
            if not canaries and (mixed := [file for file in files if not is_users_day(file.day)]):
                wanted = all_of([where, *without_canaries(mixed)])
                filters |= left_to_test_in_files(wanted, TRACE_SPANS, mixed)
        return {file: left for file, left in filters.items() if left != NEVER}

    def _answer(
        self,
        where: Expression,
        filters: Mapping[DataFile, Expression],
        output: Output,
        *,
        distinct: bool,
        use_index: bool = True,
        skip: Container[DataFile] = (),
    ) -> Iterator[pa.Table]:
        files = list(filters)
        if distinct and VERSION_COLUMN in output.columns:  # Of copies, the first to come is kept.
            files.sort(key=lambda file: file.version)
        settled = settled_files(files) if distinct else set(files)
        ranks = {file: rank for rank, file in enumerate(files)}
        repeats = RepeatFilter(partial(self._stored_rows, ranks), where, files, settled)
        checked = output.with_columns(*CHECKED_COLUMNS)
        scans = [
            FileScan(file, rank, filters[file], output if file in settled else checked)
            for file, rank in ranks.items()
            if file not in skip
        ]
        read = _noted(_Read(describe(where), output.schema.names, len(files)))
        index = self.index if use_index else AttributeIndex(self._scanner, None)
        for wave in _waves(scans):
            planner, left = IndexPlanner(index, wave, self._estimated), []
            read.files_in_index += planner.file_count
            for scan in wave:
                check_time()
                with stage("plan"):
                    plan = planner.plan(scan)
                if plan.scan:
                    left.append(plan.scan)
                if plan.from_index is not None:
                    read.spans_from_index += len(plan.from_index)
                    yield plan.from_index
            del planner
            read.files_scanned += len(left)
            found = scanned(self._scanner, self._snapshot, left) if left else ()
            for is_settled, some in groupby(found, lambda each: each[0].file in settled):
                for spans in _batched(some):
                    kept = spans if is_settled else repeats.first_copies(spans)
                    read.spans_from_scan += len(kept)
                    read.repeats_dropped += len(spans) - len(kept)
                    if len(kept):
                        yield kept if is_settled else kept.select(output.schema.names)

    def _stored_rows(
        self,
        ranks: Mapping[DataFile, int],
        where: Expression,
        output: Output,
        files: Sequence[DataFile],
    ) -> Iterator[pa.Table]:
        filters = self._filters(where, files, canaries=True)
        scans = [FileScan(file, ranks[file], left, output) for file, left in filters.items()]
        return _batched(scanned(self._scanner, self._snapshot, scans))


_UNINDEXED = Output(("trace_id",))


def batch_schema(columns: Sequence[str], attributes: Sequence[AttributeColumn] = ()) -> pa.Schema:
    """Of the batches that a `SpanReader` gives."""
    return _output(columns, attributes).schema


def _output(columns: Sequence[str], attributes: Sequence[AttributeColumn]) -> Output:
    return Output(tuple(dict.fromkeys(columns)), tuple(dict.fromkeys(attributes)))


def _waves(scans: Sequence[FileScan]) -> Iterator[Sequence[FileScan]]:
    rows = np.array([scan.file.rows or 0 for scan in scans], np.int64)
    return (scans[run.start : run.stop] for run in runs(rows, _WAVE_ROWS, _WAVE_FILES))


def _batched(found: Iterable[Found]) -> Iterator[pa.Table]:
    """Whoever takes a batch has a fixed cost for it, which small tables share."""
    held: list[pa.Table] = []
    rows = size = tasks = 0
    for _, tables in found:
        held += (spans for spans in tables if len(spans))
        rows, tasks = rows + sum(map(len, tables)), tasks + 1
        size += sum(spans.get_total_buffer_size() for spans in tables)
        if rows and (rows >= _BATCH_ROWS or size >= ranges.PIECE_BYTES or tasks >= _BATCH_TASKS):
            yield concatenated(held)
            held, rows, size, tasks = [], 0, 0, 0
    if held:
        yield concatenated(held)


def _noted(read: _Read) -> _Read:
    if profile := current_profile():
        reads = profile.notes.setdefault("span_reads", [])
        if len(reads) < _NOTED_READS:
            reads.append(vars(read))
    return read
