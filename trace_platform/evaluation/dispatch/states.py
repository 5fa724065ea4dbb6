"""Where some traces stand with each of their entities."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.tables.trace_dispatch import DISPATCH
from trace_platform.errors import NotFoundError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query
from trace_platform.settings import Settings
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.time_index import Location
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

_PAIR = ["entity_id", "trace_id"]


def quiet_since(now: datetime, settings: Settings) -> int:
    """Traces that ended by this time are quiet. In whole seconds, so that polls share an answer."""
    moment = times.micros(now) - times.micros(settings.dispatch_quiet_period)
    return moment // times.SECOND * times.SECOND


def is_quiet(candidates: pa.Table, since: int) -> pa.ChunkedArray:
    return pc.less_equal(candidates["end_time"].cast(pa.int64()), since)


def with_acknowledged(view: QueryContext, candidates: pa.Table) -> pa.Table:
    """Adds `acknowledged`: whether the pair was, when its trace had at least as many spans."""
    if not len(candidates):
        return candidates.append_column("acknowledged", pa.array([], pa.bool_()))
    first, last = pc.min_max(candidates["last_start_time"].cast(pa.int64())).as_py().values()
    acks = view.scanner.scan(
        view[DISPATCH_ACKS],
        Between("last_start_time", first, last + 1),
        OneOf("entity_id", candidates["entity_id"].unique().to_pylist()),
        OneOf("trace_id", candidates["trace_id"].unique().to_pylist()),
        columns=[*_PAIR, "last_start_time", "span_count"],
    )
    with stage("execute"):
        key = [*_PAIR, "last_start_time"]
        most = acks.group_by(key, use_threads=False).aggregate([("span_count", "max")])
        rows = candidates.join(most, key, use_threads=False)
        done = pc.greater_equal(rows["span_count_max"], rows["span_count"]).fill_null(False)
        return rows.select(candidates.column_names).append_column("acknowledged", done)


@dataclass(frozen=True, kw_only=True)
class DispatchState(Query):
    """The candidates of some traces, with `acknowledged`. From the spans, like a lookup."""

    workload = "search"

    trace_ids: tuple[str, ...]

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].version, view[DISPATCH_ACKS].version

    def run(self, view: QueryContext) -> Answer:
        return Answer(_standing(view, self.trace_ids, _locate(view, self.trace_ids)))


@dataclass(frozen=True, kw_only=True)
class TraceEntities(Query):
    """The entities that a trace belongs to, each `waiting`, `pending` or `acknowledged`."""

    workload = "search"

    trace_id: str
    entity: str | None = None
    """Ask about this one alone."""
    quiet_since: int = 0
    """Filled in from the clock, so that it is part of the cache's key."""

    def resolved(self, now: datetime, settings: Settings) -> Self:
        trace_id = parse_trace_id(self.trace_id)
        return replace(self, trace_id=trace_id, quiet_since=quiet_since(now, settings))

    def data_version(self, view: QueryContext) -> Hashable:
        return DispatchState(trace_ids=(self.trace_id,)).data_version(view)

    def run(self, view: QueryContext) -> Answer:
        ids = [self.trace_id]
        rows = _standing(view, ids, location := _locate(view, ids)).sort_by("entity_id")
        if not len(rows) and not _has_spans(view, ids, location):
            raise NotFoundError(f"There is no trace {self.trace_id}.")
        metadata: dict[str, Any] = {"trace_id": self.trace_id}
        if self.entity is not None:
            rows = rows.filter(pc.equal(rows["entity_id"], self.entity))
            metadata["belongs"] = len(rows) > 0
        open_state = pc.if_else(is_quiet(rows, self.quiet_since), "pending", "waiting")
        state = pc.if_else(rows["acknowledged"], "acknowledged", open_state)
        rows = rows.select(["entity_id", "span_count", "end_time"])
        return Answer(rows.append_column("state", state), metadata)


def _locate(view: QueryContext, ids: Sequence[str]) -> Location:
    with stage("plan"):
        return view.source.time_index.locate(view[TRACE_SPANS], ids, deep=True)


def _has_spans(view: QueryContext, ids: Sequence[str], location: Location) -> bool:
    plan = plan_traces(view.scanner, view[TRACE_SPANS], ids, location)
    return any(len(rows) for rows in view.scanner.batches(plan, ["trace_id"]))


def _standing(view: QueryContext, ids: Sequence[str], location: Location) -> pa.Table:
    deriver = Deriver(view.source, DISPATCH, view[DISPATCH.table])
    return with_acknowledged(view, deriver.rows_of(view[TRACE_SPANS], ids, location))
