"""Finding traces by a TraceQL query, newest first, a page at a time."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.tables.entities import ENTITY_COLUMNS
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.cursors import Cursor
from trace_platform.query.model import Answer
from trace_platform.query.paging import require_limit
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.matcher import TraceMatcher
from trace_platform.query.search.traces import COLUMNS, MAX_LIMIT, MAX_TRACE_IDS
from trace_platform.query.selection import Match, SelectingQuery, Selection
from trace_platform.query.traceql import results
from trace_platform.query.traceql.candidates import Candidates, Lot
from trace_platform.query.traceql.evaluation.batch import TIME_COLUMNS, Projection, SpanBatch
from trace_platform.query.traceql.evaluation.span_sets import span_sets, structure_columns
from trace_platform.query.traceql.language.parser import parse
from trace_platform.query.traceql.language.syntax import Stage, fields_of
from trace_platform.query.traceql.pushdown import requirements
from trace_platform.settings import Settings
from trace_platform.spans.trace_ids import split_trace_ids
from trace_platform.storage.scan.budget import current_budget
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import Workload, stage
from trace_platform.times import END_OF_TIME

MAX_SPANS_PER_SET = 10_000
_MARGIN = 1.2
_LONG_ODDS = 3
_LARGEST_CHUNK = 100_000


@dataclass(frozen=True, kw_only=True)
class TraceQLSearch(SelectingQuery):
    """The traces of which a query leaves some spans, and which or whose root starts in the window.

    A row is the trace's summary, as in any search, and the columns of `results.SCHEMA`. The
    selection, `match` and `trace_ids` narrow the traces further, as they do without a query.
    """

    workload: ClassVar[Workload] = "search"

    q: str
    spans_per_set: int = 3
    """How many of each set's spans to return. All of them are counted."""
    match: Match = "trace"
    trace_ids: tuple[str, ...] = ()
    overlapping: bool = False
    """Also finds any trace that starts before the window and goes on into it, as Tempo does."""
    with_entities: bool = True
    """Without them `entity_ids` is empty, and far less of each span is decoded."""
    limit: int = 50
    cursor: str | None = None

    @property
    def stage(self) -> Stage:
        body = parse(self.q).body
        if not isinstance(body, Stage):
            raise InvalidInputError("This query gives time series, so it cannot search for traces.")
        return body

    def resolved(self, now: datetime, settings: Settings) -> Self:
        fields_of(self.stage)
        require_limit(self.limit, MAX_LIMIT)
        if not 0 <= self.spans_per_set <= MAX_SPANS_PER_SET:
            raise InvalidInputError(f"Spans per set must be from 0 to {MAX_SPANS_PER_SET:,}.")
        ids = {each for text in self.trace_ids for each in split_trace_ids(text)}
        if len(ids) > MAX_TRACE_IDS:
            raise InvalidInputError(f"A search may name {MAX_TRACE_IDS:,} traces at most.")
        query = replace(self, trace_ids=tuple(sorted(ids)))
        if ids and not (self.start or self.end):
            return replace(query, start=times.from_micros(0), end=times.from_micros(END_OF_TIME))
        return super(TraceQLSearch, query).resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        """A trace's other spans may be of any date."""
        return view[TRACE_SPANS].version, self.allow_stale and view[SUMMARIES.table].version

    def run(self, view: QueryContext) -> Answer:
        cursor = Cursor.parse(self.cursor) if self.cursor else None
        run = _Run(self, view, cursor)
        found = run.page()
        page = _ordered(found.slice(0, self.limit), newest_first=True)
        more = len(found) > self.limit
        older, newer = (more, bool(cursor)) if run.newest_first else (True, more)
        cursors = {
            name: str(Cursor.at(page, index, older=index < 0)) if exists and len(page) else None
            for name, index, exists in (("next_cursor", -1, older), ("previous_cursor", 0, newer))
        }
        # Summaries may choose the candidates, but every row comes from spans.
        sources = run.summaries.metadata() | {"source": "raw"}
        return Answer(page, cursors | self.window_metadata() | sources)


class _Run:
    """Reads candidates in the page's order, until none that is left can come before its last."""

    def __init__(self, query: TraceQLSearch, view: QueryContext, cursor: Cursor | None) -> None:
        self._query, self._view, self._cursor, self._stage = query, view, cursor, query.stage
        self.newest_first = cursor is None or cursor.older
        self.summaries = DerivedTableReader(view, SUMMARIES, allow_stale=query.allow_stale)
        self._wanted, self._tried, self._matched = query.limit + 1, 0, 0
        self._narrowed = query.selection != Selection()
        schema = SUMMARIES.table.file_schema
        self._page = pa.schema([*map(schema.field, COLUMNS), *results.SCHEMA]).empty_table()
        self._start, self._end = query.window
        if cursor and cursor.older:
            self._end = min(self._end, cursor.start + 1)
        elif cursor:
            self._start = max(self._start, cursor.start)

    def page(self) -> pa.Table:
        """With one row more than the limit, if there are more."""
        seen = pa.array([], pa.string())
        for lot in self._lots():
            waiting = lot.traces.filter(pc.invert(pc.is_in(lot.traces["trace_id"], seen)))
            seen = pa.concat_arrays([seen, waiting["trace_id"].combine_chunks()])
            self._take_from(waiting, are_matches=False)
            if not len(self._that_can_enter(pa.table({"start": [lot.rest]}))):
                break
        return self._page

    def _lots(self) -> Iterator[Lot]:
        needs = requirements(self._stage)
        candidates = Candidates(self.summaries, needs, (self._start, self._end))
        first = END_OF_TIME if self.newest_first else 0
        if (named := self._query.trace_ids or candidates.named()) is not None:
            yield Lot(pa.table({"trace_id": named, "start": [first] * len(named)}), first)
            return
        earlier = Candidates(self.summaries, needs, self._query.window).begun_earlier
        if not self.newest_first and self._start == self._query.window[0]:
            yield Lot(earlier().sort_by("start"), self._start)
        if self._start < self._end:
            yield from candidates.lots(self._wanted, newest_first=self.newest_first)
        if self.newest_first:
            yield Lot(earlier(), 0)

    def _that_can_enter(self, candidates: pa.Table) -> pa.Table:
        if len(self._page) < self._wanted:
            return candidates
        no_later = pc.greater_equal if self.newest_first else pc.less_equal
        return candidates.filter(no_later(candidates["start"], self._page["start_time"][-1].value))

    def _take_from(self, candidates: pa.Table, *, are_matches: bool) -> None:
        """Reads as many at a time as should fill the page, going by how many have matched so far.

        Where few do, the matches are first found from only the columns that the query needs.
        """
        while len(candidates := self._that_can_enter(candidates)):
            odds = (self._tried + 1) / (self._matched + 1)
            missing = max(self._wanted - len(self._page), self._wanted // 2)
            certain = are_matches and not self._narrowed
            size = min(int(missing * _MARGIN * (1 if certain else odds)) + 1, _LARGEST_CHUNK)
            chunk, candidates = candidates[:size], candidates[size:]
            self._tried += 0 if are_matches else len(chunk)
            if not are_matches and odds > _LONG_ODDS and len(chunk) > self._wanted:
                self._take_from(self._matches(chunk), are_matches=True)
                continue
            for rows in self._rows(chunk):
                self._matched += len(rows)
                rows = pa.concat_tables([self._page, rows.cast(self._page.schema)])
                self._page = _ordered(rows, self.newest_first)[: self._wanted]
                if budget := current_budget():
                    budget.hold(self._page.nbytes)

    def _matches(self, candidates: pa.Table) -> pa.Table:
        found = [pa.schema([("trace_id", pa.string()), ("start", pa.int64())]).empty_table()]
        for spans in self._traces(candidates, TIME_COLUMNS[:3]):
            with stage("execute"):
                rows = np.flatnonzero(span_sets(self._stage, spans).kept)
                rows = rows[np.unique(spans.traces[rows], return_index=True)[1]]
                starts = spans.trace_starts[spans.traces[rows]]
                within = starts < self._end
                columns = [spans.column("trace_id").take(rows[within]), starts[within]]
                found.append(pa.table(columns, schema=found[0].schema))
        order = "descending" if self.newest_first else "ascending"
        return pa.concat_tables(found).sort_by([("start", order)])

    def _rows(self, candidates: pa.Table) -> Iterator[pa.Table]:
        query, view = self._query, self._view
        skipped = () if query.with_entities or self._narrowed else ENTITY_COLUMNS
        columns = [name for name in SUMMARIES.columns if name not in skipped]
        for spans in self._traces(candidates, [*columns, *results.SPAN_COLUMNS]):
            with stage("execute"):
                sets, fields = span_sets(self._stage, spans), results.shown_fields(self._stage)
                if not sets.kept.any():
                    continue
                found = results.span_set_rows(spans, sets, fields, query.spans_per_set)
                table = spans.table.select(columns)
                table = table.filter(
                    pc.is_in(table["trace_id"], found["trace_id"].combine_chunks())
                )
                for name in skipped:
                    kind = TRACE_SPANS.schema.field(name).type
                    table = table.append_column(name, pa.nulls(len(table), kind))
                summaries = self._within_window(SUMMARIES.outline(table, view.settings), spans)
            if self._narrowed:
                summaries = TraceMatcher(view, query.selection, query.match).keep(summaries)
            found = found.take(
                pc.index_in(summaries["trace_id"], found["trace_id"].combine_chunks())
            )
            columns_found = [*summaries.select(COLUMNS).columns, *found.columns[1:]]
            yield pa.table(columns_found, self._page.column_names)

    def _within_window(self, summaries: pa.Table, spans: SpanBatch) -> pa.Table:
        start, end = self._query.window
        last = summaries["last_start_time" if self._query.overlapping else "start_time"]
        # A child with a wrong clock must not hide a trace from the time of its root.
        roots = spans.roots[spans.roots >= 0]
        roots = roots[(spans.start_micros[roots] >= start) & (spans.start_micros[roots] < end)]
        by_root = pc.is_in(summaries["trace_id"], spans.column("trace_id").take(roots))
        within = pc.and_(
            pc.or_(pc.greater_equal(last.cast(pa.int64()), start), by_root),
            pc.less(summaries["start_time"].cast(pa.int64()), end),
        )
        summaries = summaries.filter(within)
        return self._cursor.beyond(summaries) if self._cursor else summaries

    def _traces(self, candidates: pa.Table, columns: Sequence[str]) -> Iterator[SpanBatch]:
        needed = Projection.of(fields_of(self._stage), *structure_columns(self._stage), *columns)
        ids, starts = candidates["trace_id"].to_pylist(), candidates["start"].to_numpy()
        first, last = int(starts.min()), int(starts.max())
        # A candidate's `start` is the time of one of its spans, unless it is not known.
        near = (first, last + 1) if first > 0 and last < END_OF_TIME else None
        return map(
            SpanBatch, self._view.spans.of_traces(ids, needed.columns, needed.attributes, near=near)
        )


def _ordered(rows: pa.Table, newest_first: bool) -> pa.Table:
    order = "descending" if newest_first else "ascending"
    return rows.sort_by([("start_time", order), ("trace_id", order)])
