import io

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from trace_platform.ingest.decode import decode
from trace_platform.ingest.files import read_traces

START = 1_767_261_600_123_456_000
NOT_PRINTED = ["scope_name", "scope_version", "flags"]


def rows(payloads):
    spans = decode(payloads).spans.drop_columns(NOT_PRINTED).sort_by("span_name").to_pylist()
    for link in (link for span in spans for link in span["links"]):
        del link["flags"]
    return spans


@pytest.mark.parametrize("options", [{}, {"formatter": lambda span: span.to_json(None) + "\n"}])
def test_the_console_exporters_spans_are_stored_as_otlp_would_store_them(tmp_path, options):
    out = io.StringIO()
    provider = TracerProvider(resource=Resource({"service.name": "till"}, "https://schema/1"))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out, **options)))
    tracer = provider.get_tracer("tests")
    state = TraceState([("a", "1"), ("b", "it's")])
    remote = SpanContext(7, 8, is_remote=True, trace_flags=TraceFlags(1), trace_state=state)
    parent = set_span_in_context(NonRecordingSpan(remote))
    root = tracer.start_span("checkout", parent, SpanKind.SERVER, start_time=START)
    attributes = {"card": "café 😀", "n": 2**62, "share": 1.0, "ok": True, "tags": ["a", "b"]}
    links = [Link(SpanContext(5, 6, is_remote=False), {"why": "batch"})]
    child = tracer.start_span(
        "charge", set_span_in_context(root), attributes=attributes, links=links, start_time=START
    )
    child.add_event("retry", {"attempt": 2}, timestamp=START + 1000)
    child.set_status(StatusCode.ERROR, "declined")
    child.end(START + 5000)
    root.end(START + 9000)

    (tmp_path / "out.log").write_text(out.getvalue())
    imported = rows([record.payload for record in read_traces([str(tmp_path)])])
    assert [span["trace_state"] for span in imported] == ["a=1,b=it's"] * 2
    assert imported == rows([encode_spans([child, root]).SerializeToString()])
