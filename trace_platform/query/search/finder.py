"""Plans and runs a search: where its candidate traces come from, and in what order.

There are two sources. Summaries are read in the order asked for, in growing steps, which is quick
when a page soon fills. Or the spans that pass one test name their traces, which is quick when that
test is rare: the attribute index or the files' statistics then lead straight to those spans.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.query.search.condition import LOCATING
from trace_platform.query.search.matcher import LONG_TRACE, TraceMatcher, starting_within
from trace_platform.query.search.order import Order
from trace_platform.query.search.summaries import WindowSummaries
from trace_platform.query.search.walk import GROWTH, LARGEST_STEP, steps
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.evaluation import filtered, matches
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    Between,
    Compare,
    Expression,
    OneOf,
    all_of,
    any_of,
    describe,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import note, stage
from trace_platform.time_ranges import Range
from trace_platform.times import END_OF_TIME

# A first step has as many traces as cost little more to test than a few do.
_TESTED_BY_SPANS, _TESTED_BY_SUMMARIES = 2000, 8000
FEW_SPANS = 20_000
"""Reading so many for their trace ids costs no more than the first step through summaries."""
_SOME_SPANS = 4_000_000
"""One pass over so many costs less than further steps, which read some of their files twice."""
_MUCH_OF_A_WINDOW = 1 / 3
_MOST_CANDIDATES = 5000
_MOST_CANDIDATES_FROM_SPANS = 500
"""Where summaries are not stored, each candidate costs a lookup."""


class TraceFinder:
    """Gives one query the summaries of the traces that match, from the cheaper source."""

    def __init__(self, summaries: WindowSummaries, matcher: TraceMatcher) -> None:
        self._summaries, self._matcher, self._condition = summaries, matcher, matcher.condition
        self._spans = summaries.table.view.spans
        self._plan: list[dict[str, Any]] = []
        self._worth_reading = _SOME_SPANS if self._condition.reads_spans else FEW_SPANS
        """The spans that a test may have for it to be a better source than many steps."""

    def in_order(self, order: Order, page: int) -> Iterator[pa.Table]:
        """Lazily, so that a caller with a full page stops the reading."""
        by_time = order.sort == "newest"
        return self._by_time(order, page) if by_time else self._by_duration(order, page)

    def everything(self) -> Iterator[pa.Table]:
        """In bounded batches and no order."""
        start, end = self._summaries.listed
        if (found := self._from_spans(start, end, self._worth_reading)) is not None:
            return iter([found])
        return map(self._matcher.keep, self._possible())

    def among(
        self, summaries: pa.Table, start: int, end: int, passed: Expression | None = None
    ) -> pa.Table:
        """Those of some traces that match and are listed within a range."""
        rows = filtered(summaries, [self._summaries.may_be_listed(start, end)])
        return self._summaries.listed_within(self._matcher.keep(rows, passed), start, end)

    def _by_time(self, order: Order, page: int) -> Iterator[pa.Table]:
        start, end = order.remaining(*self._summaries.listed)
        for index, step in enumerate(self._steps(start, end, page, backward=order.descending)):
            # The first step is fetched while the sources are compared, so that costs no time.
            parts, most = None, None
            if index == 0:
                parts = self._read(*step)
                most = self._worth_reading_first(step, is_all=step == (start, end))
            elif index == 1:
                most = self._worth_reading
            if most is not None and (found := self._from_spans(start, end, most)) is not None:
                yield order.first(found)
                return
            parts = parts or self._read(*step)
            for within, pieces in reversed(parts) if order.descending else parts:
                yield from self._sorted(self._summaries.gathered(pieces), within, order)
            start, end = (start, step[0]) if order.descending else (step[1], end)

    def _steps(self, start: int, end: int, page: int, *, backward: bool) -> Iterator[Range]:
        first = 4 * page
        if self._condition.expression != ALWAYS:
            reads_spans = self._condition.reads_spans
            first = max(first, _TESTED_BY_SPANS if reads_spans else _TESTED_BY_SUMMARIES)
        opens = self._summaries.window[0]
        earlier = [(start, min(opens, end))] if start < min(opens, end) else []
        if not backward:
            yield from earlier
        yield from steps(self._summaries.table, max(start, opens), end, first, backward=backward)
        if backward:
            yield from earlier

    def _worth_reading_first(self, step: Range, *, is_all: bool) -> int | None:
        """The spans that a test may have for it to be a better source than the first step."""
        if self._condition.reads_spans:
            return 0 if is_all else _SOME_SPANS if self._scans_much(step) else FEW_SPANS
        within = Between("start_time", *step)
        tests = (all_of([test, within]) for test in self._condition.required)
        return None if all(self._spans.estimate(test, enough=0) for test in tests) else 0

    def _scans_much(self, step: Range) -> bool:
        """Whether a step would scan so much of the window that one pass over it all is better."""
        snapshot = self._summaries.table.view[TRACE_SPANS]
        near = prune_files(snapshot, [Between("start_time", *step)])
        if not (scanned := sum(f.rows or 0 for f in near if not self._spans.index.covers(f))):
            return False
        files = prune_files(snapshot, [Between("start_time", *self._summaries.window)])
        return scanned >= _MUCH_OF_A_WINDOW * sum(file.rows or 0 for file in files)

    def _sorted(self, rows: pa.Table, within: Range, order: Order) -> Iterator[pa.Table]:
        """A step's matches. Roots' times cost a read, so what comes before any of them is first."""
        if budget := current_budget():
            budget.pass_ids(len(rows))
        rows = self._matcher.keep(rows)
        earlier = filtered(rows, [self._summaries.may_have_root(within[0])])
        if len(earlier) and order.descending:
            latest = pc.max(earlier["last_start_time"]).value
            later = matches(rows, Compare("start_time", ">", latest))
            yield order.first(self._summaries.listed_within(rows.filter(later), *within))
            rows = rows.filter(pc.invert(later))
        yield order.first(self._summaries.listed_within(rows, *within))

    def _by_duration(self, order: Order, page: int) -> Iterator[pa.Table]:
        """Each round takes the next longest traces of the whole window, and tests those."""
        reads_spans = self._condition.reads_spans
        wanted, limits = (4 * page, [FEW_SPANS, _SOME_SPANS]) if reads_spans else (page, [])
        while True:
            found = self._from_spans(*self._summaries.listed, limits.pop(0)) if limits else None
            if found is not None:
                yield order.first(found)
                return
            longest = None
            for rows in self._possible():
                with stage("execute"):
                    both = rows if longest is None else pa.concat_tables([longest, rows])
                    longest = order.first(both, wanted)
            if longest is None:
                return
            yield self._matcher.keep(longest)
            if len(longest) < wanted:
                return
            order, wanted = order.past(longest, -1), min(wanted * GROWTH, LARGEST_STEP)

    def _possible(self) -> Iterator[pa.Table]:
        """All the window's traces that their summaries do not rule out."""
        for within, pieces in self._read(*self._summaries.listed):
            for rows in pieces:
                yield self._summaries.listed_within(self._matcher.possible(rows), *within)

    def _read(self, start: int, end: int) -> list[tuple[Range, Iterator[pa.Table]]]:
        self._note("summaries", start, end)
        return self._summaries.read(start, end, self._condition.scan_filter)

    def _from_spans(self, start: int, end: int, most_spans: int) -> pa.Table | None:
        """Every match that is listed in a range, or None if no required test is rare enough."""
        if not self._condition.required:
            return None
        opens, closes = self._summaries.window
        if are_stored := self._summaries.are_stored(start, end):
            # Spans are sought near the range. Summaries tell of the few traces that reach further.
            near, most_traces = (opens - LONG_TRACE, end + LONG_TRACE), _MOST_CANDIDATES
        elif most_spans:
            near, most_traces = (0, END_OF_TIME), _MOST_CANDIDATES_FROM_SPANS
        else:
            return None
        test, spans = self._rarest(starting_within(*near), most_spans)
        if spans > most_spans:
            return None
        where = all_of([test, starting_within(*near)])
        most_traces = min(most_traces, self._summaries.table.view.settings.max_query_ids)
        if (ids := self._traces_with(where, most_traces) if spans else []) is None:
            return None
        self._note("spans", start, end, test=describe(test), estimate=spans, traces=len(ids))
        summaries = self._summaries.with_columns(LOCATING)
        if are_stored:
            found = self._named_or_long(summaries, (start, end), ids, near, test)
            return pa.concat_tables(found, promote_options="default")
        return self.among(summaries.of_traces(ids, (max(start, opens), closes)), start, end, test)

    def _rarest(self, within: Expression, most_spans: int) -> tuple[Expression, int]:
        """The required test that the fewest spans may pass, and their count up to `most_spans`."""
        estimates: dict[Expression, int] = {}
        for test in self._condition.required:
            estimates[test] = self._spans.estimate(all_of([test, within]), most_spans)
            if estimates[test] <= _MOST_CANDIDATES_FROM_SPANS:
                break  # Another estimate may cost a round trip, and could save little.
        return min(estimates.items(), key=lambda each: each[1])

    def _named_or_long(
        self,
        summaries: WindowSummaries,
        listed: Range,
        ids: list[str],
        near: Range,
        test: Expression,
    ) -> Iterator[pa.Table]:
        """The matches among the traces that passed a test near the range, and longer ones."""
        wanted: list[Expression] = [
            Compare("start_time", "<", near[0]),
            Compare("last_start_time", ">=", near[1]),
            *([OneOf("trace_id", ids)] if ids else []),
        ]
        yield self.among(summaries.gathered([]), *listed)
        for within, pieces in summaries.read(*listed, any_of(wanted), self._condition.scan_filter):
            rows = summaries.gathered(pieces)
            is_named = pc.is_in(rows["trace_id"], pa.array(ids, pa.string()))
            yield self.among(rows.filter(is_named), *within, test)
            yield self.among(rows.filter(pc.invert(is_named)), *within)

    def _traces_with(self, where: Expression, most: int) -> list[str] | None:
        ids: set[str] = set()
        for spans in self._spans.matching(where, ["trace_id"], distinct=False):
            ids.update(spans["trace_id"].unique()[: most + 1].to_pylist())
            if len(ids) > most:
                return None
        return sorted(ids)

    def _note(self, source: str, start: int, end: int, **facts: object) -> None:
        """Add a step of the plan to what `explain` shows."""
        first, last = (times.rfc3339(times.from_micros(moment)) for moment in (start, end))
        self._plan.append({"candidates_from": source, "start": first, "end": last, **facts})
        tests = [describe(test) for test in self._condition.span_flags.values()]
        note(plan={"steps": self._plan, "tested_on_spans": tests})
