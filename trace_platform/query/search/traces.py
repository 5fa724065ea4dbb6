"""Finding traces, newest or longest first, a page at a time."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.finder import TraceFinder
from trace_platform.query.search.matcher import TraceMatcher
from trace_platform.query.search.order import LISTED_AT, Order, Sort
from trace_platform.query.search.summaries import Belonging, WindowSummaries
from trace_platform.query.selection import Match, SelectingQuery
from trace_platform.settings import Settings
from trace_platform.spans.trace_ids import split_trace_ids
from trace_platform.storage.scan.expressions import Between
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.telemetry.profile import Workload
from trace_platform.times import END_OF_TIME

MAX_LIMIT = 10_000
MAX_TRACE_IDS = 1000
COLUMNS = (
    *("trace_id", "root_service", "root_name", "start_time", "duration_ns"),
    *("span_count", "error_count", "has_root", "services", "entity_ids"),
)
_NO_TRACES = pa.schema(
    [*map(SUMMARIES.table.file_schema.field, COLUMNS), (LISTED_AT, TIMESTAMP)]
).empty_table()


@dataclass(frozen=True, kw_only=True)
class Search(SelectingQuery):
    """The traces that match the selection, and that start within the window or whose root does."""

    workload: ClassVar[Workload] = "search"

    match: Match = "trace"
    trace_ids: tuple[str, ...] = ()
    """With these and no window, all time is searched."""
    by_span_time: bool = False
    """The window applies to the matching span, as in Jaeger, wherever its trace starts."""
    sort: Sort = "newest"
    limit: int = 50
    cursor: str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 1 <= self.limit <= MAX_LIMIT:
            raise InvalidInputError(f"limit must be from 1 to {MAX_LIMIT:,}; page with the cursor.")
        ids = [each for text in self.trace_ids for each in split_trace_ids(text)]
        if len(ids) > MAX_TRACE_IDS:
            raise InvalidInputError(f"A search may name {MAX_TRACE_IDS:,} traces at most.")
        query = replace(self, trace_ids=tuple(sorted(set(ids))))
        if self.trace_ids and not (self.start or self.end):
            return replace(query, start=times.from_micros(0), end=times.from_micros(END_OF_TIME))
        return super(Search, query).resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        table = DerivedTableReader(view, SUMMARIES, allow_stale=self.allow_stale)
        # Traces that began on earlier dates and go on into the window have their rows there.
        goes_on = Between("last_start_time", self.window[0], END_OF_TIME)
        earlier = prune_files(table.derived, [Between("start_time", 0, self.window[0]), goes_on])
        return table.data_version(*self.window), hash(frozenset(file.path for file in earlier))

    def run(self, view: QueryContext) -> Answer:
        order = Order.parse(self.sort, self.cursor)
        table = DerivedTableReader(view, SUMMARIES, allow_stale=self.allow_stale)
        found, count = [_NO_TRACES], 0
        for rows in self._matches(table, order):
            found.append(rows[: self.limit + 1].select(_NO_TRACES.column_names))
            if (count := count + len(rows)) > self.limit:
                break
        page = pa.concat_tables(rows.cast(_NO_TRACES.schema) for rows in found)[: self.limit]
        page = Order(self.sort).first(page)
        metadata = _cursors(page, order, more=count > self.limit) | _root_start_times(page)
        return Answer(page.select(COLUMNS), metadata | self.window_metadata() | table.metadata())

    def _matches(self, table: DerivedTableReader, order: Order) -> Iterator[pa.Table]:
        span_window = self.window if self.by_span_time else None
        matcher = TraceMatcher(table.view, self.selection, self.match, span_window)
        belonging: Belonging = "any_span" if self.by_span_time else "start_or_root"
        columns = {*COLUMNS, *matcher.condition.columns}
        summaries = WindowSummaries(table, self.window, belonging, columns)
        finder = TraceFinder(summaries, matcher)
        if not self.trace_ids:
            return finder.in_order(order, self.limit + 1)
        named = finder.among(summaries.of_traces(self.trace_ids), *summaries.listed)
        return iter([order.first(named)])


def _cursors(page: pa.Table, order: Order, *, more: bool) -> dict[str, Any]:
    has_next, has_previous = (more, bool(order.after)) if order.descending else (True, more)
    onward = Order(order.sort)
    return {
        "next_cursor": onward.past(page, -1).cursor if has_next and len(page) else None,
        "previous_cursor": (
            onward.reversed().past(page, 0).cursor if has_previous and len(page) else None
        ),
    }


def _root_start_times(page: pa.Table) -> dict[str, Any]:
    """For the traces that were found by their root's time, as an earlier span has a wrong clock."""
    rows = page.filter(pc.not_equal(page[LISTED_AT], page["start_time"])).to_pylist()
    starts = {row["trace_id"]: times.rfc3339(row[LISTED_AT]) for row in rows}
    return {"root_start_times": starts} if starts else {}
