"""A trace as OTLP's protobuf."""

from trace_platform.ingest.formats import otlp_json
from trace_platform.query.lookup import Trace
from trace_platform.query.otlp import resource_spans
from trace_platform.query.render import Piece
from trace_platform.query.span_columns import pieces
from trace_platform.query.span_size import require_writable
from trace_platform.telemetry.profile import stage

_SPANS_AT_ONCE = 1024


def traces_data(trace: Trace) -> list[Piece]:
    """The pieces of one message: messages that lie end to end are read as their union."""
    with stage("materialize"):
        require_writable(trace.spans)
        some = pieces(trace.spans, _SPANS_AT_ONCE) if trace.is_large else [trace.spans]
        return [otlp_json.convert({"resourceSpans": resource_spans(spans)}) for spans in some]
