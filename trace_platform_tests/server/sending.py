"""Sending with the real SDK, and counting what arrived."""

import json

from deltalake import DeltaTable
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

from trace_platform_tests.processes import eventually

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def sdk_trace(exporter):
    """The id of a trace of two spans, once the exporter has flushed it."""
    provider = TracerProvider(resource=Resource.create({"service.name": "till"}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("tests")
    with (
        tracer.start_as_current_span("checkout", kind=SpanKind.SERVER) as root,
        tracer.start_as_current_span("charge", attributes={"card": "visa"}) as child,
    ):
        child.set_status(StatusCode.ERROR, "declined")
    provider.shutdown()
    return f"{root.get_span_context().trace_id:032x}"


def spans_of(document):
    return [
        span
        for resource in document["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]


def assert_sdk_trace_arrived(client, trace):
    document = client.get(f"/v1/traces/{trace}").raise_for_status().json()
    child, root = sorted(spans_of(document), key=lambda span: span["name"])
    assert (root["name"], root["kind"], child["parentSpanId"]) == ("checkout", 2, root["spanId"])
    assert child["status"] == {"code": 2, "message": "declined"}
    assert {"key": "card", "value": {"stringValue": "visa"}} in child["attributes"]
    service = {"key": "service.name", "value": {"stringValue": "till"}}
    assert service in document["resourceSpans"][0]["resource"]["attributes"]


def stored_rows(client):
    """Repeats included, as another tool counts them."""
    return DeltaTable(f"{client.platform.settings.lake}/trace_spans").count()


def log_lines(server):
    return [json.loads(line) for line in server.log.read_text().splitlines()]


def grpc_port(server):
    def serving():
        assert server.process.poll() is None, server.log.read_text()
        return [line for line in log_lines(server) if line["message"] == "Serving"]

    return eventually(serving, 120)[0]["grpc_port"]
