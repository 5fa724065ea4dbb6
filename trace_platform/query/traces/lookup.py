"""One trace, by its id."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa

from trace_platform import times
from trace_platform.derive.engine.seals import thinned_days
from trace_platform.errors import NotFoundError
from trace_platform.query.traces import otlp, otlp_columns
from trace_platform.query.traces.memory import reserve
from trace_platform.query.traces.span_size import is_over, require_writable
from trace_platform.spans import duplicates
from trace_platform.spans.reading import KEY, plan_traces
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import Location
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.budget import check_time
from trace_platform.tables.attribute_values import Json
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import note, stage

_ORDER = [("start_time", "ascending"), ("start_time_nanos", "ascending"), ("span_id", "ascending")]
# Up to these sizes, writing span by span is quicker than setting up the work on columns.
_FEW_SPANS = 300
_FEW_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Trace:
    """The answer to a lookup: the spans of one trace, and whether any may be missing."""

    trace_id: str
    spans: pa.Table
    """Rows of `trace_spans`, earliest first."""
    outcome: Literal["fast_path", "fallback"]
    partial: bool
    """Whether the trace has more spans than the limit, and these are only some."""
    searched_from: datetime | None
    """Set where spans older than this were not looked for. `deep` looks everywhere."""

    @property
    def is_large(self) -> bool:
        return len(self.spans) > _FEW_SPANS or is_over(self.spans, _FEW_BYTES)

    def to_otlp(self) -> Json:
        """OTLP/JSON as Python values."""
        return self._document(otlp.resource_spans)

    def to_written_otlp(self) -> Json:
        """The same for `json_pieces` alone: the spans of a large trace are JSON already."""
        return self._document(otlp_columns.resource_spans if self.is_large else otlp.resource_spans)

    def _document(self, resource_spans: Callable[[pa.Table], list[Json]]) -> Json:
        with stage("materialize"):
            require_writable(self.spans)
            document: Json = {"resourceSpans": resource_spans(self.spans)}
        if self.partial:
            document["partial"] = True
        if self.searched_from:
            document["searchedFrom"] = times.rfc3339(self.searched_from)
        return document


def find_trace(
    catalog: Catalog,
    source: SpanSource,
    trace_id: str,
    *,
    deep: bool = False,
    use_bounds: bool = True,
) -> Trace:
    """Without `use_bounds`, this is the fallback that serves while Postgres is down."""
    trace_id = parse_trace_id(trace_id)
    trace = catalog.retrying(
        lambda: _find(source, catalog.snapshot(TRACE_SPANS), trace_id, deep, use_bounds)
    )
    outcome = trace.outcome if len(trace.spans) else "miss"
    metrics.LOOKUPS.labels(outcome).inc()
    note(outcome=outcome)
    if outcome == "miss":
        hint = _retention_hint(catalog.snapshot(TRACE_SPANS))
        raise NotFoundError(f"There is no trace {trace_id}.{hint}")
    return trace


def _retention_hint(spans: Snapshot) -> str:
    if not (days := thinned_days(spans)):
        return ""
    last = times.from_day_number(max(days))
    return f" Up to {last}, retention has left only the traces that were kept."


def _find(
    source: SpanSource, snapshot: Snapshot, trace_id: str, deep: bool, use_bounds: bool
) -> Trace:
    note(version=snapshot.version)
    with stage("plan"):
        if use_bounds:
            location = source.time_index.locate(snapshot, [trace_id], deep=deep)
        else:
            location = Location(dict.fromkeys(snapshot.files(), (trace_id,)), fallback=True)
    spans, partial = _read(source, snapshot, trace_id, location)
    if not len(spans) and location.searched_from:
        # Those bounds belong to another trace with the same hash, or to a failed commit.
        return _find(source, snapshot, trace_id, True, use_bounds)
    searched_from = times.from_micros(location.searched_from) if location.searched_from else None
    outcome: Literal["fast_path", "fallback"] = "fallback" if location.fallback else "fast_path"
    return Trace(trace_id, spans, outcome, partial, searched_from)


def _read(
    source: SpanSource, snapshot: Snapshot, trace_id: str, at: Location
) -> tuple[pa.Table, bool]:
    limit, memory = source.settings.max_trace_spans, source.settings.max_query_memory
    pieces: list[pa.Table] = []
    count = size = 0
    partial = False
    plan = plan_traces(source.scanner, snapshot, [trace_id], at)
    reserve(min(plan.decoded_size(), memory))
    for piece in source.scanner.batches(plan):
        if count > limit or size > memory:
            pieces = [duplicates.distinct(pa.concat_tables(pieces), KEY)]
            count, size = len(pieces[0]), pieces[0].nbytes
            if partial := count > limit or size > memory:
                break
        pieces.append(piece)
        count, size = count + len(piece), size + piece.get_total_buffer_size()
    if not pieces:
        return pa.table({}), False
    reserve(size)
    with stage("execute"):
        spans = duplicates.distinct(pa.concat_tables(pieces), KEY)
        pieces.clear()
        check_time()
        spans = spans.sort_by(_ORDER)
    return spans.slice(0, limit), partial or len(spans) > limit
