"""Many whole traces at once, by their ids."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from trace_platform.query.context import QueryContext
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer, Query
from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.memory import reserve
from trace_platform.spans import duplicates
from trace_platform.spans.reading import KEY, plan_traces, read_distinct
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

_ORDER = ("trace_id", "start_time", "start_time_nanos", "span_id")


@dataclass(frozen=True, kw_only=True)
class _SpansOfTraces(Query):
    workload = "search"

    ids: tuple[str, ...]
    columns: tuple[str, ...]

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].version

    def run(self, view: QueryContext) -> Answer:
        snapshot = view[TRACE_SPANS]
        with stage("plan"):
            location = view.source.time_index.locate(snapshot, self.ids, deep=True)
        plan = plan_traces(view.scanner, snapshot, self.ids, location)
        reserve(plan.decoded_size(self.columns or None))
        if self.columns:
            spans = read_distinct(view.scanner, plan, [*dict.fromkeys(_ORDER + self.columns)])
        else:
            spans = duplicates.distinct(view.scanner.read(plan), KEY)
        with stage("execute"):
            spans = spans.sort_by([(name, "ascending") for name in _ORDER])
        return Answer(spans, {"fallback": location.fallback})


def find_traces(engine: Engine, ids: Sequence[str], columns: Sequence[str] = ()) -> list[Trace]:
    """Those that exist, in the order asked for, with every column or at least those given."""
    wanted = [*dict.fromkeys(map(parse_trace_id, ids))]
    if not wanted:
        return []
    answer = engine.run(_SpansOfTraces(ids=tuple(sorted(wanted)), columns=tuple(columns)))
    reserve(answer.rows.get_total_buffer_size())
    runs = pc.run_end_encode(answer.rows["trace_id"].combine_chunks())
    ends = runs.run_ends.to_pylist()
    spans = {
        trace_id: answer.rows.slice(first, end - first)
        for trace_id, first, end in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False)
    }
    fallback = answer.metadata["fallback"]
    return [
        Trace(trace_id, spans[trace_id], "fallback" if fallback else "fast_path", False, None)
        for trace_id in wanted
        if trace_id in spans
    ]
