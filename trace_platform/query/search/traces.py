"""Finding traces, newest first, a page at a time."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar, Self

import pyarrow as pa

from trace_platform import times
from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.cursors import Cursor
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.matcher import TraceMatcher, traces_with
from trace_platform.query.search.walk import steps
from trace_platform.query.selection import Match, SelectingQuery
from trace_platform.settings import Settings
from trace_platform.spans.trace_ids import split_trace_ids
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Compare
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import Workload, note, stage
from trace_platform.times import END_OF_TIME

MAX_LIMIT = 10_000
MAX_TRACE_IDS = 1000
COLUMNS = (
    *("trace_id", "root_service", "root_name", "start_time", "duration_ns"),
    *("span_count", "error_count", "has_root", "services", "entity_ids"),
)
_RARE_ROWS = 400_000
_RARE_TRACES = 500


@dataclass(frozen=True, kw_only=True)
class Search(SelectingQuery):
    """The traces that start within the window and match the selection."""

    workload: ClassVar[Workload] = "search"

    match: Match = "trace"
    trace_ids: tuple[str, ...] = ()
    """With these and no window, all time is searched."""
    by_span_time: bool = False
    """The window applies to the matching span, as in Jaeger, wherever its trace starts."""
    limit: int = 50
    cursor: str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 1 <= self.limit <= MAX_LIMIT:
            raise InvalidInputError(f"limit must be from 1 to {MAX_LIMIT:,}; page with the cursor.")
        ids = [each for text in self.trace_ids for each in split_trace_ids(text)]
        if len(ids) > MAX_TRACE_IDS:
            raise InvalidInputError(f"A search may name {MAX_TRACE_IDS:,} traces at most.")
        if self.by_span_time and self.match != "span":
            raise InvalidInputError("A window on span times needs match=span.")
        query = replace(self, trace_ids=tuple(sorted(set(ids))))
        if self.trace_ids and not (self.start or self.end):
            return replace(query, start=times.from_micros(0), end=times.from_micros(END_OF_TIME))
        return super(Search, query).resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        derived_table = DerivedTableReader(view, SUMMARIES, allow_stale=self.allow_stale)
        earlier = derived_table.derived.data_version(0, self.window[1]) if self.by_span_time else ()
        return derived_table.data_version(*self.window), earlier

    def run(self, view: QueryContext) -> Answer:
        cursor = Cursor.parse(self.cursor) if self.cursor else None
        run = _Run(self, view, cursor)
        found, count = [SUMMARIES.table.file_schema.empty_table().select(COLUMNS)], 0
        for rows in run.matches():
            found.append(rows.slice(0, self.limit + 1).select(COLUMNS))
            if (count := count + len(rows)) > self.limit:
                break
        page, more = pa.concat_tables(found).slice(0, self.limit), count > self.limit
        page = _ordered(page, backward=True)
        older, newer = (more, bool(cursor)) if run.backward else (True, more)
        metadata = {
            "next_cursor": str(Cursor.at(page, -1, older=True)) if older and count else None,
            "previous_cursor": str(Cursor.at(page, 0, older=False)) if newer and count else None,
        }
        return Answer(page, metadata | self.window_metadata() | run.derived_table.metadata())


class _Run:
    def __init__(self, query: Search, view: QueryContext, cursor: Cursor | None) -> None:
        self._query, self._view, self._cursor = query, view, cursor
        self.backward = cursor is None or cursor.older
        self.derived_table = DerivedTableReader(view, SUMMARIES, allow_stale=query.allow_stale)
        start, end = query.window
        in_window = (Compare("start_time", ">=", start), Compare("start_time", "<", end))
        self._matcher = TraceMatcher(
            view, query.selection, query.match, *in_window * query.by_span_time
        )
        self._columns = [*{*COLUMNS, *self._matcher.columns}]
        self._start, self._end = (0 if query.by_span_time else start), end
        """The start times that are still to be searched."""
        if cursor and cursor.older:
            self._end = min(self._end, cursor.start + 1)
        elif cursor:
            self._start = max(self._start, cursor.start)

    def matches(self) -> Iterator[pa.Table]:
        """In the order of the walk."""
        query, window_start = self._query, self._query.window[0]
        if query.trace_ids:
            yield from self._sifted(self._summaries_of(query.trace_ids))
            return
        if self._start < window_start and not self.backward:
            yield from self._sifted(self._overlapping())
        first = max(4 * query.limit, self._matcher.worth_trying)
        walk = steps(
            self.derived_table,
            max(self._start, window_start),
            self._end,
            first,
            backward=self.backward,
        )
        for index, (start, end) in enumerate(walk):
            # The first step left the page short, so what is sought may be rare.
            if index == 1 and (ids := self._rare_traces()) is not None:
                note(strategy="bloom")
                yield from self._sifted(self._summaries_of(ids))
                return
            yield from self._sifted(self.derived_table.rows(start, end, columns=self._columns))
            self._start, self._end = (self._start, start) if self.backward else (end, self._end)
        if self._start < window_start and self.backward:
            yield from self._sifted(self._overlapping())

    def _sifted(self, summaries: pa.Table) -> Iterator[pa.Table]:
        with stage("execute"):
            rows = filtered(
                summaries, [Between("start_time", self._start, self._end)], self._columns
            )
            rows = _ordered(self._cursor.beyond(rows) if self._cursor else rows, self.backward)
        if budget := current_budget():
            budget.pass_ids(len(rows))
        yield self._matcher.keep(rows)

    def _summaries_of(self, ids: Sequence[str]) -> pa.Table:
        """Straight from the spans, which is as quick as a lookup."""
        view, locator = self._view, self._view.source.time_index
        if self._query.trace_ids:
            location = locator.locate(view[TRACE_SPANS], ids, deep=True)
        else:
            first = max(self._start, self._query.window[0])
            location = locator.locate_near(view[TRACE_SPANS], ids, first, self._last_span())
        return self.derived_table.deriver(self._columns).rows_of(view[TRACE_SPANS], ids, location)

    def _rare_traces(self) -> Sequence[str] | None:
        """Every trace that could still match, if the blooms narrow them down to a few."""
        start = max(self._start, self._query.window[0])
        for probe in self._matcher.probes():
            ids = traces_with(self._view, probe, start, self._last_span() + 1, _RARE_ROWS)
            if ids is not None and len(ids) <= _RARE_TRACES:
                return ids
        return None

    def _last_span(self) -> int:
        """No span of a trace that starts in the window starts later than this."""
        derived_table, end = self.derived_table, self._query.window[1]
        if self._query.by_span_time:
            return end
        if derived_table.erased(self._start, self._end) or newer_files(
            derived_table.spans, derived_table.covered
        ):
            return END_OF_TIME
        partitions = derived_table.derived.between(self._start, self._end).values()
        files = (file for partition in partitions for file in partition.files.values())
        derived = (int(f.min_max.get("last_start_time", (0, END_OF_TIME))[1]) for f in files)
        return max([end, *derived])

    def _overlapping(self) -> pa.Table:
        """Traces that start before the window and may have a span within it."""
        start, end = self._query.window
        derived_table, reaches = self.derived_table, Between("last_start_time", start, END_OF_TIME)
        return derived_table.begun_before(start, end, reaches, columns=self._columns)


def _ordered(rows: pa.Table, backward: bool) -> pa.Table:
    order = "descending" if backward else "ascending"
    return rows.sort_by([("start_time", order), ("trace_id", order)])
