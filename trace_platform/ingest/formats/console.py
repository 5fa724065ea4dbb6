"""A span as the Python SDK's ConsoleSpanExporter prints it, to protobuf."""

import re
from typing import Any

from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.ingest.formats import fields, otlp_json
from trace_platform.ingest.formats.fields import field
from trace_platform.ingest.formats.tagged import PlacedSpan

# The exporter prints a trace state as "['{key=vendor, value=1}']".
_TRACE_STATE_ENTRY = re.compile(r"\{key=([^,]*), value=([^,]*)\}")
_ESCAPED = re.compile(r"\\(.)")


def is_span(document: dict[str, Any]) -> bool:
    return "context" in document and "start_time" in document and "name" in document


def read_span(source: dict[str, Any]) -> PlacedSpan:
    """The exporter prints no scope, flags or dropped counts, and times to the microsecond."""
    status = field(source, "status", fields.mapping, {})
    as_otlp = field(source, "context", _context, {}) | {
        "parent_span_id": source.get("parent_id"),
        "name": source.get("name"),
        "kind": field(source, "kind", fields.text, "0").removeprefix("SpanKind."),
        "start_time_unix_nano": source.get("start_time"),
        "end_time_unix_nano": source.get("end_time") or source.get("start_time"),
        "status": {"code": status.get("status_code"), "message": status.get("description")},
        "attributes": source.get("attributes"),
        "events": field(source, "events", lambda items: fields.each(items, _event)),
        "links": field(source, "links", lambda items: fields.each(items, _link)),
    }
    span, resource = Span(), Resource()
    otlp_json.fill(span, as_otlp)
    printed = field(source, "resource", fields.mapping, {})
    # Early versions of the SDK printed a resource as its attributes alone.
    otlp_json.fill(resource, {"attributes": printed.get("attributes", printed)})
    schema_url = field(printed, "schema_url", fields.text, "")
    return PlacedSpan(span, resource.SerializeToString(), ("", ""), schema_url)


def _context(source: Any) -> dict[str, Any]:
    context = fields.mapping(source)
    entries = _TRACE_STATE_ENTRY.findall(field(context, "trace_state", fields.text, ""))
    return {
        "trace_id": context.get("trace_id"),
        "span_id": context.get("span_id"),
        "trace_state": _ESCAPED.sub(r"\1", ",".join(map("=".join, entries))),
    }


def _event(source: dict[str, Any]) -> dict[str, Any]:
    return source | {"time_unix_nano": source.get("timestamp")}


def _link(source: dict[str, Any]) -> dict[str, Any]:
    return {**field(source, "context", _context, {}), "attributes": source.get("attributes")}
