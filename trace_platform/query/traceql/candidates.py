"""Finding the traces that may match a query, without reading any trace whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.segments import Raw
from trace_platform.query.search.walk import steps
from trace_platform.query.traceql.pushdown import Requirements
from trace_platform.query.traceql.summaries import SummaryFilter
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    Attribute,
    Between,
    Expression,
    OneOf,
    all_of,
    any_of,
    conjuncts,
    describe,
    leaves,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import note
from trace_platform.time_ranges import Range
from trace_platform.times import END_OF_TIME

_SCHEMA = pa.schema([("trace_id", pa.string()), ("start", pa.int64())])
_TIMELESS = Between("start_time", 0, 1)
"""Spans sent without a time. They may belong to a trace of any time."""
_SPANS_A_TRACE = 5
"""A guess at how many of a trace's spans pass the anchor, if one does."""
_RARE_SPANS = 200
_UNKNOWN_SHARE = 0.9
_SUMMARIES_AT_ONCE = 4000
"""A read of fewer costs the same, since it is one row group."""
_SLOWEST_GROWTH, _FASTEST_GROWTH = 4, 64
_WIDENED_SLICE, _LARGEST_SLICE = 500_000, 2_000_000
"""In spans that may pass."""
_FAR_FEWER = 4
_GROUP_SPANS = TRACE_SPANS.profile.row_group_rows


@dataclass(frozen=True)
class Lot:
    """The next candidates of a search, in its order."""

    traces: pa.Table
    """`trace_id`, and as `start` the earliest place in that order at which the trace can start."""
    rest: int
    """That place for every trace of the later lots."""


class Candidates:
    """The traces of a window that meet a query's requirements, and perhaps some that do not.

    Of the conditions that must each hold on some span, it reads the one that fewest spans pass:
    the anchor. Where summaries can stand in for that, it reads those instead.
    """

    def __init__(self, summaries: DerivedTableReader, needs: Requirements, window: Range) -> None:
        self._summaries, self._needs, (self._start, self._end) = summaries, needs, window
        self._reader, self._snapshot = summaries.view.spans, summaries.view[TRACE_SPANS]
        self._filter = SummaryFilter(needs, spans_have_times=not self._has_spans(0, 1))
        self._columns = ["trace_id", "start_time", "last_start_time", *self._filter.columns]

    def named(self) -> Sequence[str] | None:
        """The only traces that can match, if the query gives their ids."""
        for condition in (self._needs.result, *self._needs.others):
            for each in conjuncts(condition):
                if isinstance(each, OneOf) and each.column == "trace_id":
                    return each.values
        return None

    def lots(self, wanted: int, *, newest_first: bool) -> Iterator[Lot]:
        """Of the traces that start in the window. The first has about as many as are wanted."""
        if newest_first and not self._prefers_summaries:
            yield from self._lots_from_spans(wanted)
            return
        note(candidates="summaries")
        first = max(4 * wanted, _SUMMARIES_AT_ONCE if self._filter.columns else 0)
        walk = steps(self._summaries, self._start, self._end, first, backward=newest_first)
        for start, end in walk:
            found = self._sifted(self._summaries.rows(start, end, columns=self._columns), wanted)
            yield Lot(_ordered(found, newest_first), start - 1 if newest_first else end)

    def begun_earlier(self) -> pa.Table:
        """Of the traces that start before the window and go on into it, newest first."""
        if not self._has_spans(1, self._start):
            return _SCHEMA.empty_table()
        reaches = Between("last_start_time", self._start, END_OF_TIME)
        rows = self._summaries.begun_before(self._start, self._end, reaches, columns=self._columns)
        return _ordered(self._sifted(rows), newest_first=True)

    def with_spans_in_window(self) -> pa.Array:
        """The ids of the traces that may have a resulting span in the window, in no order."""
        if (named := self.named()) is not None:
            return pa.array(named, pa.string())
        if self._filter.columns and self._prefers_summaries:
            batches = self._summaries.batches(self._start, self._end, columns=self._columns)
            parts = [*map(self._sifted, batches), self.begun_earlier()]
        elif self._estimates[self._anchor] * _FAR_FEWER >= self._estimates[self._needs.result]:
            parts = [self._traces_with(self._needs.result, Between("start_time", *self._window))]
        else:
            # The anchor's span may lie outside the window, if its trace crosses an edge.
            inside = any_of([Between("start_time", *self._window), _TIMELESS])
            parts = [
                self._traces_with(self._anchor, inside),
                self.begun_earlier(),
                self._ending_later(),
            ]
        return pa.concat_tables(parts)["trace_id"].unique()

    @property
    def _window(self) -> Range:
        return self._start, self._end

    @cached_property
    def _estimates(self) -> dict[Expression, int]:
        within = Between("start_time", *self._window)
        conditions = dict.fromkeys([self._needs.result, *self._needs.others])
        return {each: self._reader.estimate(all_of([each, within])) for each in conditions}

    @cached_property
    def _anchor(self) -> Expression:
        """Where estimates cannot tell, more conditions are likely to leave fewer spans."""
        anchor = min(self._estimates, key=lambda e: (self._estimates[e], -len([*conjuncts(e)])))
        note(anchor=describe(anchor))
        return anchor

    @property
    def _prefers_summaries(self) -> bool:
        if self._anchor == ALWAYS:
            return True
        helpful = bool(self._needs.of_trace) or self._filter.knows(self._anchor)
        if not helpful or self._estimates[self._anchor] <= _RARE_SPANS:
            return False
        # Summaries that are not stored would be made from every span.
        segments = self._summaries.segments(*self._window)
        return not all(isinstance(segment, Raw) for segment in segments)

    def _lots_from_spans(self, wanted: int) -> Iterator[Lot]:
        """A trace starts no later than its anchor span, so slices of time go from the newest back.

        Each slice is sized by what the one before it gave.
        """
        note(candidates="spans")
        timeline = _Timeline(self._summaries, self._start, self._end)
        share = max(self._estimates[self._anchor], 1) / max(timeline.spans, 1)
        end, spans, earlier = self._end, _SPANS_A_TRACE * wanted / share, [self._ending_later()]
        # The index counts the spans that pass tests of attributes. Other estimates are far above.
        should_fill_page = all(isinstance(leaf, Attribute) for leaf in leaves(self._anchor))
        while end > self._start:
            start = timeline.back_from(end, spans)
            whole = timeline.start_of_files(start)
            some, many = (share * timeline.between(each, end) for each in (start, whole))
            # A slice's spans lie all over their files, so a thinner slice often reads no less.
            in_most_groups = some * _FAR_FEWER * _GROUP_SPANS >= many / share
            is_worth_it = in_most_groups and many <= _WIDENED_SLICE and not should_fill_page
            if share > _UNKNOWN_SHARE or is_worth_it:
                start = whole
            times = [Between("start_time", start, end), *([_TIMELESS] if earlier else [])]
            found = pa.concat_tables([self._traces_with(self._anchor, any_of(times)), *earlier])
            yield Lot(_ordered(found, newest_first=True), start - 1)
            growth = min(max(2 * wanted / max(len(found), 1), _SLOWEST_GROWTH), _FASTEST_GROWTH)
            spans = min(timeline.between(start, end) * growth + 1, _LARGEST_SLICE / share)
            end, earlier, should_fill_page = start, [], False

    def _ending_later(self) -> pa.Table:
        """Of the traces that start in the window and have a span after it."""
        if not self._has_spans(self._end, END_OF_TIME):
            return _SCHEMA.empty_table()
        later = Between("last_start_time", self._end, END_OF_TIME)
        return self._sifted(self._summaries.rows(*self._window, later, columns=self._columns))

    def _has_spans(self, start: int, end: int) -> bool:
        return start < end and bool(
            prune_files(self._snapshot, [Between("start_time", start, end)])
        )

    def _sifted(self, summaries: pa.Table, few: int = 0) -> pa.Table:
        """The candidates among these traces. A few are sooner read whole than sifted by spans."""
        summaries = self._filter.keep(summaries)
        starts = summaries["start_time"].cast(pa.int64())
        found = pa.table([summaries["trace_id"], starts], schema=_SCHEMA)
        if len(found) <= few or self._filter.knows(self._anchor):
            return found
        last = pc.max(summaries["last_start_time"]).value
        times = any_of([Between("start_time", pc.min(starts).as_py(), last + 1), _TIMELESS])
        these = OneOf("trace_id", found["trace_id"].to_pylist())
        passing = self._traces_with(all_of([self._anchor, these]), times)["trace_id"]
        return found.filter(pc.is_in(found["trace_id"], passing.combine_chunks()))

    def _traces_with(self, condition: Expression, times: Expression) -> pa.Table:
        """Each with the start of its earliest such span."""
        where = all_of([condition, times])
        batches = self._reader.matching(where, ["trace_id", "start_time"], distinct=False)
        return _earliest(gather(_starts_of(batches), _SCHEMA))


class _Timeline:
    """How a window's spans are spread over time, supposing that each file's are spread evenly."""

    def __init__(self, summaries: DerivedTableReader, start: int, end: int) -> None:
        files = prune_files(summaries.view[TRACE_SPANS], [Between("start_time", start, end)])
        spread = [(*file.time_span(TRACE_SPANS), file.rows or 1) for file in files]
        lows, highs, rows = np.array(spread or [(start, end, 0)], np.float64).T
        moments = np.concatenate([lows, highs + 1])
        order = np.argsort(moments)
        rates = np.cumsum(
            np.concatenate([rows, -rows])[order] / np.tile(highs + 1 - lows, 2)[order]
        )
        self._start, self._moments = start, moments[order]
        self._before = np.append(0, np.cumsum(np.maximum(rates[:-1], 0) * np.diff(self._moments)))
        self._files = lows, highs
        self.spans = self.between(start, end)

    def between(self, start: int, end: int) -> float:
        return self._spans_before(end) - self._spans_before(start)

    def back_from(self, end: int, spans: float) -> int:
        """The start of a slice with about so many spans. It takes a small remainder along."""
        before = self._spans_before(end) - spans
        if before - self._spans_before(self._start) < spans:
            return self._start
        start = min(int(np.interp(before, self._before, self._moments)), end - 1)
        return max(start, self._start)

    def start_of_files(self, moment: int) -> int:
        """Of those that have spans on both sides of a moment, but not before the window."""
        lows, highs = self._files
        return max(int(lows[(lows <= moment) & (highs >= moment)].min(initial=moment)), self._start)

    def _spans_before(self, moment: int) -> float:
        return float(np.interp(moment, self._moments, self._before))


def _starts_of(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for spans in batches:
        starts = spans["start_time"].cast(pa.int64())
        starts = pc.if_else(pc.equal(starts, 0), END_OF_TIME, starts)
        yield _earliest(pa.table([spans["trace_id"], starts], schema=_SCHEMA))


def _earliest(traces: pa.Table) -> pa.Table:
    found = traces.group_by("trace_id", use_threads=False).aggregate([("start", "min")])
    if budget := current_budget():
        budget.pass_ids(len(found))
    return pa.table([found["trace_id"], found["start_min"]], schema=_SCHEMA)


def _ordered(traces: pa.Table, newest_first: bool) -> pa.Table:
    return _earliest(traces).sort_by([("start", "descending" if newest_first else "ascending")])
