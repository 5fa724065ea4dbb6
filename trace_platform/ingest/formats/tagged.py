"""What Zipkin and Jaeger share: spans whose scope and status travel as tags."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from trace_platform.ingest import limits
from trace_platform.ingest.formats import fields
from trace_platform.ingest.formats.fields import FieldError
from trace_platform.ingest.rejection import stand_in

Value = str | bool | int | float | bytes | Sequence[str] | None
Tags = list[tuple[str, Value]]

KINDS = {
    "internal": Span.SPAN_KIND_INTERNAL,
    "server": Span.SPAN_KIND_SERVER,
    "client": Span.SPAN_KIND_CLIENT,
    "producer": Span.SPAN_KIND_PRODUCER,
    "consumer": Span.SPAN_KIND_CONSUMER,
}
_STATUS_CODES = {
    "unset": Status.STATUS_CODE_UNSET,
    "ok": Status.STATUS_CODE_OK,
    "error": Status.STATUS_CODE_ERROR,
}


@dataclass(frozen=True, slots=True)
class PlacedSpan:
    """A span with its serialized Resource and its scope's name and version."""

    span: Span
    resource: bytes
    scope: tuple[str, str]
    resource_schema_url: str = ""


def rejected(error: FieldError) -> PlacedSpan:
    """The stand-in for a span that could not be read."""
    return PlacedSpan(stand_in(error), b"", ("", ""))


def read_spans(items: Any, read: Callable[[dict[str, Any]], PlacedSpan]) -> list[PlacedSpan]:
    """Every span of a JSON array. A flawed one is rejected alone."""
    if len(fields.array(items)) > limits.MAX_SPANS_PER_REQUEST:
        raise FieldError(f"a request may hold {limits.MAX_SPANS_PER_REQUEST:,} spans at most")
    spans = []
    for index, item in enumerate(items):
        try:
            spans.append(read(fields.mapping(item)))
        except FieldError as error:
            spans.append(rejected(error.under(index).under("spans")))
    return spans


def place(span: Span, tags: Tags, resource: bytes) -> PlacedSpan:
    """Moves OpenTelemetry's own tags back to their fields, and makes attributes of the rest."""
    name = take(tags, "otel.scope.name", "otel.library.name")
    version = take(tags, "otel.scope.version", "otel.library.version")
    span.trace_state = take(tags, "w3c.tracestate")
    if message := take(tags, "otel.status_description"):
        span.status.message = message
    if (code := take_choice(tags, "otel.status_code", _STATUS_CODES)) and not span.status.code:
        span.status.code = code
    span.attributes.extend(attributes(tags))
    return PlacedSpan(span, resource, (name, version))


def take(tags: Tags, *synonyms: str) -> str:
    """Removes and returns the first text under these keys. A synonym that disagrees stays."""
    for key in synonyms:
        for tag, value in tags:
            if tag == key and isinstance(value, str):
                tags[:] = [pair for pair in tags if pair[0] not in synonyms or pair[1] != value]
                return value
    return ""


def take_choice(tags: Tags, key: str, choices: dict[str, Any]) -> Any:
    """Removes a tag and returns its meaning, provided that it has one."""
    for index, (tag, value) in enumerate(tags):
        if tag == key and (word := str(value).lower()) in choices:
            del tags[index]
            return choices[word]
    return None


def attributes(tags: Iterable[tuple[str, Value]]) -> list[KeyValue]:
    """Pairs of a key and a Python value as OTLP attributes."""
    return [KeyValue(key=key, value=_any_value(value)) for key, value in tags]


def _any_value(value: Value) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case list() | tuple():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    return AnyValue()


def instant(microseconds: Any) -> int:
    nanoseconds = fields.microseconds_as_nanoseconds(microseconds)
    if nanoseconds < 0:
        raise fields.unexpected("microseconds since 1970", microseconds)
    return nanoseconds


def serialize(spans: Iterable[PlacedSpan]) -> bytes:
    """One request, with spans grouped by resource and scope in order of first appearance."""
    request = ExportTraceServiceRequest()
    resources: dict[tuple[bytes, str], ResourceSpans] = {}
    scopes: dict[tuple[tuple[bytes, str], tuple[str, str]], ScopeSpans] = {}
    for placed in spans:
        resource = (placed.resource, placed.resource_schema_url)
        if resource not in resources:
            resources[resource] = request.resource_spans.add(schema_url=placed.resource_schema_url)
            resources[resource].resource.MergeFromString(placed.resource)
        key = (resource, placed.scope)
        if key not in scopes:
            scopes[key] = resources[resource].scope_spans.add()
            scopes[key].scope.name, scopes[key].scope.version = placed.scope
        scopes[key].spans.append(placed.span)
    return request.SerializeToString()
