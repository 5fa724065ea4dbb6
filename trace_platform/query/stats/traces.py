"""Counts, errors and latency of whole traces."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.rollups import roll_up
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.finder import TraceFinder
from trace_platform.query.search.matcher import TraceMatcher
from trace_platform.query.search.summaries import WindowSummaries
from trace_platform.query.selection import Match
from trace_platform.query.stats.series import SeriesQuery
from trace_platform.telemetry.profile import stage

_GROUPS = dict.fromkeys(("service", "service_name", "root_service"), "root_service")
_GROUPS |= dict.fromkeys(("operation", "span_name", "root_name"), "root_name")


@dataclass(frozen=True, kw_only=True)
class TraceStats(SeriesQuery):
    """Over the matching traces that start in the window, grouped by their roots."""

    match: Match = "trace"

    def data_version(self, view: QueryContext) -> Hashable:
        return DerivedTableReader(view, SUMMARIES, allow_stale=self.allow_stale).data_version(
            *self.window
        )

    def run(self, view: QueryContext) -> Answer:
        if unknown := [name for name in self.group_by if name not in _GROUPS]:
            raise InvalidInputError(
                f"Traces cannot be grouped by {unknown[0]!r}; use service or operation."
            )
        derived_table = DerivedTableReader(view, SUMMARIES, allow_stale=self.allow_stale)
        groups = pa.schema((name, pa.string()) for name in self.group_by)
        names = [name for name in self.group_by if _GROUPS[name] == "root_name"]
        rows = self.finish(self._partials(view, derived_table), groups, names, view.settings)
        return self.answer(rows, derived_table.metadata())

    def _partials(
        self, view: QueryContext, derived_table: DerivedTableReader
    ) -> Iterator[pa.Table]:
        matcher = TraceMatcher(view, self.selection, self.match)
        groups = map(_GROUPS.__getitem__, self.group_by)
        columns = {"duration_ns", "error_count", *matcher.condition.columns, *groups}
        summaries = WindowSummaries(derived_table, self.window, "start", columns)
        for rows in filter(len, TraceFinder(summaries, matcher).everything()):
            with stage("execute"):
                keys = {name: rows[_GROUPS[name]] for name in self.group_by}
                keyed = pa.table({"time": self.buckets(rows["start_time"]), **keys})
                partial = roll_up(keyed, rows["duration_ns"], pc.greater(rows["error_count"], 0))
            yield partial
