"""Which services call which."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.rollups import MEASURES, negated, statistics
from trace_platform.derive.tables.service_edges import EDGES, calls, roll_up_calls, unlinked
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, WindowQuery
from trace_platform.query.planner.derived import DerivedTableReader, Reason, unlinked_facts
from trace_platform.query.planner.grains import GrainCover
from trace_platform.query.stats.series import add_all, require_few_rows
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Committed, any_of
from trace_platform.tables.service_edges import UNLINKED
from trace_platform.telemetry.profile import stage
from trace_platform.time_ranges import Range, without
from trace_platform.times import DAY

_KEYS = pa.schema([("source", pa.string()), ("target", pa.string())])


@dataclass(frozen=True, kw_only=True)
class ServiceGraph(WindowQuery):
    """The calls whose called span starts within the window."""

    allow_stale: bool = False

    def data_version(self, view: QueryContext) -> Hashable:
        return DerivedTableReader(view, EDGES, allow_stale=self.allow_stale).data_version(
            *self.window
        )

    def run(self, view: QueryContext) -> Answer:
        derived_table = DerivedTableReader(view, EDGES, allow_stale=self.allow_stale)
        rows = add_all(self._partials(derived_table), _KEYS)
        lost = pc.sum(rows["count"].filter(rows["source"].is_null())).as_py()
        rows = rows.filter(rows["source"].is_valid())
        require_few_rows(len(rows), view.settings)
        edges = statistics(rows.sort_by([(name, "ascending") for name in _KEYS.names]))
        metadata = derived_table.metadata() | self.window_metadata() | unlinked_facts(lost or 0)
        return Answer(edges.rename_columns({"count": "calls"}), metadata)

    def _partials(self, derived_table: DerivedTableReader) -> Iterator[pa.Table]:
        start, end = self.window
        pending = derived_table.pending(start, end)
        if pending and derived_table.is_cheaper_from_spans(pending, start, end):
            yield from _from_spans(derived_table, [(start, end)], "not_derived")
            return
        erased = derived_table.erased(start, end)
        cover = GrainCover.of(without([(start, end)], erased))
        stored = derived_table.stored(
            *cover.filters("", UNLINKED), columns=[*_KEYS.names, *MEASURES.names]
        )
        if pending and cover.rolled_up:
            derived_table.fall_back("not_derived")
            yield from _difference(pending, cover.rolled_up)
        yield from _from_spans(derived_table, erased, "erased")
        yield from _from_spans(derived_table, cover.ragged, "ragged_edge")
        yield from stored


def _from_spans(
    derived_table: DerivedTableReader, ranges: Sequence[Range], reason: Reason
) -> Iterator[pa.Table]:
    for start, end in ranges:
        for spans in derived_table.everything(start, end, reason).touched_traces(EDGES.columns):
            yield from _edges(spans, [(start, end)])


def _difference(pending: NewSpans, ranges: Sequence[Range]) -> Iterator[pa.Table]:
    """What the traces that pending spans touch count now, less what they counted before."""
    for spans in pending.touched_traces(EDGES.columns):
        yield from _edges(spans, ranges)
        before = filtered(spans, [Committed(-1, pending.versions.after)], spans.column_names)
        yield from map(negated, _edges(before, ranges))


def _edges(spans: pa.Table, ranges: Sequence[Range]) -> list[pa.Table]:
    if not len(spans):
        return []
    with stage("execute"):
        called = pa.concat_tables([calls(spans), unlinked(spans)])
        within = any_of(Between("start_time", start, end) for start, end in ranges)
        called = filtered(called, [within], called.column_names)
        return [roll_up_calls(called, DAY)] if len(called) else []
