"""A trace as Jaeger's UI and v1 query API write it, to protobuf."""

import contextlib
from collections.abc import Callable
from typing import Any

from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from trace_platform.ingest.formats import fields, tagged
from trace_platform.ingest.formats.fields import FieldError, field
from trace_platform.ingest.formats.tagged import PlacedSpan, Tags, Value

_SAMPLED = 1
_TAG_TYPES: dict[str, Callable[[Any], Value]] = {
    "string": fields.any_text,
    "bool": fields.boolean,
    "int64": lambda value: fields.integer(value, fields.INT64),
    "float64": fields.double,
    "binary": fields.binary,
}


def is_trace(document: dict[str, Any]) -> bool:
    return "spans" in document and ("traceID" in document or "processes" in document)


def convert(trace: dict[str, Any]) -> bytes:
    """The serialized ExportTraceServiceRequest for one element of an export's `data`."""
    resources = field(trace, "processes", _resources, {})

    def read_span(source: dict[str, Any]) -> PlacedSpan:
        return _span(source, source.get("traceID", trace.get("traceID")), resources)

    return tagged.serialize(
        field(trace, "spans", lambda spans: tagged.read_spans(spans, read_span), [])
    )


def _resources(processes: Any) -> dict[str, bytes | str]:
    """Each process as a serialized Resource or, if it is flawed, as what is wrong with it."""
    resources: dict[str, bytes | str] = {}
    for key in fields.mapping(processes):
        try:
            resources[key] = field(processes, key, _resource, b"")
        except FieldError as error:
            resources[key] = str(error.under("processes"))
    return resources


def _resource(process: Any) -> bytes:
    tags: Tags = field(fields.mapping(process), "tags", _tags, [])
    if service := field(process, "serviceName", fields.text):
        tags = [("service.name", service)] + [
            ("jaeger.service.name" if key == "service.name" else key, value)
            for key, value in tags
            if (key, value) != ("service.name", service)
        ]
    return Resource(attributes=tagged.attributes(tags)).SerializeToString()


def _span(source: dict[str, Any], trace_id: Any, resources: dict[str, bytes | str]) -> PlacedSpan:
    if "spanID" not in source:
        raise FieldError("a Jaeger span has a spanID, and this has none")
    start = field(source, "startTime", tagged.instant, 0)
    flags = field(source, "flags", lambda value: fields.integer(value, fields.UINT32), 0)
    tags: Tags = field(source, "tags", _tags, [])
    span = Span(
        trace_id=fields.identifier(trace_id, fields.TRACE_ID_BYTES),
        span_id=fields.identifier(source["spanID"], fields.SPAN_ID_BYTES),
        name=field(source, "operationName", fields.text, ""),
        kind=tagged.take_choice(tags, "span.kind", tagged.KINDS),
        start_time_unix_nano=start,
        end_time_unix_nano=max(0, start + field(source, "duration", _duration, 0)),
        flags=flags & _SAMPLED,
        events=field(source, "logs", lambda logs: fields.each(logs, _event), []),
    )
    _set_references(span, source)
    if tagged.take_choice(tags, "error", {"true": True}):
        span.status.code = Status.STATUS_CODE_ERROR
    # Jaeger's other bits mean something else in W3C's flags.
    if flags & ~_SAMPLED:
        tags.append(("jaeger.flags", flags))
    if warnings := field(source, "warnings", fields.array):
        tags.append(("jaeger.warnings", [fields.any_text(warning) for warning in warnings]))

    resource = field(source, "process", _resource)
    if resource is None:
        resource = resources.get(field(source, "processID", fields.text), b"")
    if isinstance(resource, str):
        raise FieldError(resource)
    return tagged.place(span, tags, resource)


def _duration(value: Any) -> int:
    # Jaeger writes a negative duration as an unsigned number that has wrapped round.
    wrapped = type(value) is int and 2**63 <= value < 2**64
    return fields.microseconds_as_nanoseconds(value - 2**64 if wrapped else value)


def _set_references(span: Span, source: dict[str, Any]) -> None:
    """The parent is the first CHILD_OF within the trace, else the first FOLLOWS_FROM."""

    def read(reference: dict[str, Any]) -> tuple[str, bytes, bytes]:
        return (
            field(reference, "refType", fields.text, "child_of").lower(),
            fields.identifier(reference.get("traceID"), fields.TRACE_ID_BYTES) or span.trace_id,
            fields.identifier(reference.get("spanID"), fields.SPAN_ID_BYTES),
        )

    references = field(source, "references", lambda items: fields.each(items, read), [])
    stated = fields.identifier(source.get("parentSpanID"), fields.SPAN_ID_BYTES)
    if stated not in (b"", bytes(fields.SPAN_ID_BYTES)):
        span.parent_span_id = stated
    elif within := [reference for reference in references if reference[1] == span.trace_id]:
        span.parent_span_id = min(within, key=lambda reference: reference[0] != "child_of")[2]
    for kind, trace_id, span_id in references:
        if (kind, trace_id, span_id) != ("child_of", span.trace_id, span.parent_span_id):
            attributes = tagged.attributes([("opentracing.ref_type", kind)])
            span.links.add(trace_id=trace_id, span_id=span_id, attributes=attributes)


def _event(log: dict[str, Any]) -> Span.Event:
    tags: Tags = field(log, "fields", _tags, [])
    name = tagged.take(tags, "event")
    return Span.Event(
        time_unix_nano=field(log, "timestamp", tagged.instant, 0),
        name=name,
        attributes=tagged.attributes(tags),
    )


def _tags(items: Any) -> Tags:
    return fields.each(items, _tag)


def _tag(source: dict[str, Any]) -> tuple[str, Value]:
    key, value = field(source, "key", fields.text, ""), source.get("value")
    if value is None:
        return key, None
    if read := _TAG_TYPES.get(field(source, "type", fields.text, "").lower()):
        # A value that belies its stated type is kept as it was written.
        with contextlib.suppress(FieldError):
            return key, read(value)
    if isinstance(value, bool | float) or (isinstance(value, int) and value in fields.INT64):
        return key, value
    return key, fields.any_text(value)
