"""Zipkin v2 JSON to protobuf.

Ids are never rewritten: the two halves of a shared span may arrive in different requests, so only
a reader of the whole trace can tell them apart (see tree.py).
"""

from collections.abc import Sequence
from typing import Any

from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from trace_platform.ingest.formats import fields, json_text, tagged
from trace_platform.ingest.formats.fields import FieldError, field
from trace_platform.ingest.formats.tagged import PlacedSpan, Tags


def to_protobuf(body: bytes) -> bytes:
    """The serialized ExportTraceServiceRequest for a JSON array of Zipkin spans."""
    if not body or body.isspace():
        return b""
    return serialize(tagged.read_spans(json_text.parse(body), read_span))


def is_span(document: dict[str, Any]) -> bool:
    return "traceId" in document and "id" in document


def serialize(spans: Sequence[PlacedSpan]) -> bytes:
    """A span with no time borrows one from its nearest relative here, or else stays at zero."""
    starts: dict[tuple[bytes, bytes | None], int] = {}
    untimed = []
    for span in (placed.span for placed in spans):
        if start := span.start_time_unix_nano:
            for key in ((span.trace_id, span.span_id), (span.trace_id, None)):
                starts[key] = min(start, starts.get(key, start))
        else:
            untimed.append(span)
    for span in untimed:
        relatives = (span.span_id, span.parent_span_id, None)
        start = next(filter(None, (starts.get((span.trace_id, id_)) for id_ in relatives)), 0)
        span.start_time_unix_nano = start
        span.end_time_unix_nano += start
    return tagged.serialize(spans)


def read_span(source: dict[str, Any]) -> PlacedSpan:
    if "binaryAnnotations" in source:
        raise FieldError("this is a Zipkin v1 span, and only v2 is read")
    if not is_span(source):
        raise FieldError("a Zipkin span has a traceId and an id, and this lacks one")
    span = Span(
        trace_id=fields.identifier(source.get("traceId"), fields.TRACE_ID_BYTES),
        span_id=fields.identifier(source.get("id"), fields.SPAN_ID_BYTES),
        parent_span_id=fields.identifier(source.get("parentId"), fields.SPAN_ID_BYTES),
        name=field(source, "name", fields.text, ""),
        events=field(source, "annotations", lambda items: fields.each(items, _event), []),
    )
    tags: Tags = field(source, "tags", _tags, [])
    _set_error(span, tags)
    _set_kind(span, source, tags)
    _set_times(span, source, tags)
    if field(source, "debug", fields.boolean):
        tags.append(("zipkin.debug", True))

    local = field(source, "localEndpoint", _endpoint, {})
    service = local.pop("serviceName", None)
    _add_endpoint(tags, local, "localEndpoint", "network.local")
    remote = field(source, "remoteEndpoint", _endpoint, {})
    _add_endpoint(tags, remote, "remoteEndpoint", "network.peer")
    resource = Resource(
        attributes=tagged.attributes([("service.name", service)] if service else [])
    )
    return tagged.place(span, tags, resource.SerializeToString())


def _tags(source: Any) -> Tags:
    # Sorted, because a JSON object has no order and a resend must be an exact repeat.
    return [
        (key, None if value is None else fields.any_text(value))
        for key, value in sorted(fields.mapping(source).items())
    ]


def _event(source: dict[str, Any]) -> Span.Event:
    return Span.Event(
        time_unix_nano=field(source, "timestamp", tagged.instant, 0),
        name=field(source, "value", fields.any_text, ""),
    )


def _set_error(span: Span, tags: Tags) -> None:
    """Zipkin marks a failure by the presence of the tag, whose value may be a message."""
    error = dict(tags).get("error")
    if isinstance(error, str) and error.lower() != "false":
        span.status.code = Status.STATUS_CODE_ERROR
        span.status.message = "" if error.lower() == "true" else error


def _set_kind(span: Span, source: dict[str, Any], tags: Tags) -> None:
    kind = field(source, "kind", fields.text, "")
    if field(source, "shared", fields.boolean):
        tags.append(("zipkin.shared", True))
        kind = kind or "server"
    if kind.lower() in tagged.KINDS:
        span.kind = tagged.KINDS[kind.lower()]
    elif kind:
        tags.append(("zipkin.kind", kind))


def _set_times(span: Span, source: dict[str, Any], tags: Tags) -> None:
    start = field(source, "timestamp", tagged.instant)
    duration = field(source, "duration", fields.microseconds_as_nanoseconds)
    if not start:
        tags.append(("zipkin.timestamp_absent", True))
        start = min(filter(None, (event.time_unix_nano for event in span.events)), default=0)
    if duration is None:
        tags.append(("zipkin.duration_absent", True))
    span.start_time_unix_nano = start
    span.end_time_unix_nano = max(0, start + (duration or 0))


def _endpoint(source: Any) -> dict[str, str | int]:
    holder = fields.mapping(source)
    parts = {key: field(holder, key, fields.text) for key in ("serviceName", "ipv4", "ipv6")}
    parts["port"] = field(holder, "port", lambda port: fields.integer(port, fields.INT32))
    return {key: value for key, value in parts.items() if value}


def _add_endpoint(tags: Tags, endpoint: dict[str, str | int], side: str, prefix: str) -> None:
    """Each part goes under OpenTelemetry's name or, where that is taken, under Zipkin's."""
    for part, value in endpoint.items():
        key = {"serviceName": "peer.service", "port": f"{prefix}.port"}.get(
            part, f"{prefix}.address"
        )
        existing = dict(tags)
        if key not in existing:
            tags.append((key, value))
        elif existing[key] != str(value):
            tags.append((f"zipkin.{side}.{part}", value))
