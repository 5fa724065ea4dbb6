"""Counts, errors and latency of whole traces."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.current import Current
from trace_platform.derive.rollups import roll_up
from trace_platform.derive.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.lake.view import View
from trace_platform.query.model import Answer
from trace_platform.query.selection import Match
from trace_platform.query.series import SeriesQuery
from trace_platform.query.sieve import Sieve
from trace_platform.telemetry.profile import stage

_GROUPS = dict.fromkeys(("service", "service_name", "root_service"), "root_service")
_GROUPS |= dict.fromkeys(("operation", "span_name", "root_name"), "root_name")


@dataclass(frozen=True, kw_only=True)
class TraceStats(SeriesQuery):
    """Over the traces that the same search finds. Groups are by the root's service and name."""

    match: Match = "trace"

    def marker(self, view: View) -> Hashable:
        return Current(view, SUMMARIES, allow_stale=self.allow_stale).marker(*self.window)

    def run(self, view: View) -> Answer:
        if unknown := [name for name in self.group_by if name not in _GROUPS]:
            raise InvalidInputError(
                f"Traces cannot be grouped by {unknown[0]!r}; use service or operation."
            )
        current = Current(view, SUMMARIES, allow_stale=self.allow_stale)
        groups = pa.schema((name, pa.string()) for name in self.group_by)
        names = [name for name in self.group_by if _GROUPS[name] == "root_name"]
        rows = self.finish(self._partials(view, current), groups, names, view.settings)
        return self.answer(rows, current.facts())

    def _partials(self, view: View, current: Current) -> Iterator[pa.Table]:
        sieve = Sieve(view, self.selection, self.match)
        columns = {
            "start_time",
            "error_count",
            *sieve.columns,
            *map(_GROUPS.__getitem__, self.group_by),
        }
        for summaries in current.batches(*self.window, columns=[*columns]):
            if len(rows := sieve.keep(summaries)):
                with stage("execute"):
                    keys = {name: rows[_GROUPS[name]] for name in self.group_by}
                    keyed = pa.table({"time": self.buckets(rows["start_time"]), **keys})
                    partial = roll_up(
                        keyed, rows["duration_ns"], pc.greater(rows["error_count"], 0)
                    )
                yield partial
