"""Deciding which traces match: from their summaries where those tell, and else from their spans."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.derive.rollups import with_columns
from trace_platform.query.context import QueryContext
from trace_platform.query.search.condition import TraceCondition
from trace_platform.query.selection import Match, Selection
from trace_platform.storage.scan.evaluation import filtered, matches
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    Between,
    Expression,
    OneOf,
    all_of,
    any_of,
    columns_of,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage
from trace_platform.time_ranges import Range
from trace_platform.times import HOUR

LONG_TRACE = HOUR
"""Few traces have spans that start further apart, and most of those have a wrong clock."""
_MOST_NAMED_TRACES = 5000
"""More ids than this rule out no row group, so a scan is not given them."""
_TIMELESS = Between("start_time", 0, 1)

Mask = NDArray[np.bool_]


def starting_within(start: int, end: int) -> Expression:
    """The spans of these times, and those sent without a time, which may belong to any trace."""
    return any_of([Between("start_time", start, end), _TIMELESS])


class TraceMatcher:
    """Applies a selection to rows of `trace_summaries`, reading spans only for the undecided."""

    def __init__(
        self,
        view: QueryContext,
        selection: Selection,
        match: Match,
        span_window: Range | None = None,
    ) -> None:
        self._view = view
        all_timed = not prune_files(view[TRACE_SPANS], [_TIMELESS])
        keys = view.settings.entity_attributes
        self.condition = TraceCondition(selection, match, keys, span_window, all_timed=all_timed)

    def possible(self, summaries: pa.Table) -> pa.Table:
        """The traces that their summaries do not rule out."""
        with stage("execute"):
            rows = self._with_list_flags(summaries)
            return filtered(rows, [self.condition.possible], summaries.column_names)

    def keep(self, summaries: pa.Table, passed: Expression | None = None) -> pa.Table:
        """The traces that match, in the order given. Each is known to have `passed` a test."""
        condition = self.condition
        if not len(summaries) or condition.expression == ALWAYS:
            return summaries
        rows = self.possible(summaries)
        if not len(rows) or not condition.span_flags:
            return rows
        rows = self._with_list_flags(rows)
        undecided = rows.filter(pc.invert(matches(rows, condition.certain)))
        tests = {flag: test for flag, test in condition.span_flags.items() if test != passed}
        flags = dict.fromkeys(condition.span_flags, np.ones(len(rows), bool))
        flags |= zip(tests, self._have_spans(rows, undecided, [*tests.values()]), strict=True)
        return filtered(with_columns(rows, **flags), [condition.expression], summaries.column_names)

    def _with_list_flags(self, summaries: pa.Table) -> pa.Table:
        for flag, (column, text) in self.condition.list_flags.items():
            lists, has = summaries[column].combine_chunks(), np.zeros(len(summaries), bool)
            owners = pc.list_parent_indices(lists).filter(pc.equal(lists.flatten(), text))
            has[owners.to_numpy()] = True
            summaries = summaries.append_column(flag, pa.array(has))
        return summaries

    def _have_spans(
        self, traces: pa.Table, undecided: pa.Table, tests: Sequence[Expression]
    ) -> list[Mask]:
        """For each test, which traces have a span that passes. Only the undecided are read."""
        passed = [list[pa.Array]() for _ in tests]
        # One test needs no column but the id. Several share a read, and are told apart here.
        columns = ["trace_id", *(columns_of(*tests) if len(tests) > 1 else ())]
        for spans in self._spans_of(undecided, any_of(tests), columns) if tests else ():
            with stage("execute"):
                for test, ids in zip(tests, passed, strict=True):
                    passing = spans.select(["trace_id"])
                    if len(tests) > 1:
                        passing = passing.filter(matches(spans, test))
                    ids.append(passing["trace_id"].unique())
        return [
            pc.is_in(traces["trace_id"], pa.chunked_array(ids, pa.string())).to_numpy()
            for ids in passed
        ]

    def _spans_of(
        self, traces: pa.Table, test: Expression, columns: Sequence[str]
    ) -> Iterator[pa.Table]:
        """At least these traces' spans that pass. Neighbours are scanned, and others looked up."""
        if not len(traces):
            return
        reader, columns = self._view.spans, [*dict.fromkeys(columns)]
        first, last = (
            traces[name].cast(pa.int64()).to_numpy() for name in ("start_time", "last_start_time")
        )
        scanned = last - first <= LONG_TRACE
        if scanned.any():
            times = starting_within(int(first[scanned].min()), int(last[scanned].max()) + 1)
            files = prune_files(self._view[TRACE_SPANS], [times])
            groups = sum(file.rows or 0 for file in files) // TRACE_SPANS.profile.row_group_rows
            if scanned.sum() > groups:
                ids = traces["trace_id"].filter(scanned)
                few = len(ids) <= _MOST_NAMED_TRACES
                where = all_of([test, times, OneOf("trace_id", ids.to_pylist()) if few else ALWAYS])
                yield from reader.matching(where, columns, distinct=False, among=files)
            else:
                scanned[:] = False
        if not scanned.all():
            others = traces["trace_id"].filter(~scanned).to_pylist()
            near = int(first[~scanned].min()), int(last[~scanned].max())
            yield from reader.of_traces(others, columns, where=test, near=near)
