"""A trace's OTLP/JSON as a frame."""

from typing import Any

import polars as pl

from trace_platform.client.connection import Json
from trace_platform.client.frames import INTEGER, TEXT, frame

_COLUMNS = {
    **dict.fromkeys(("trace_id", "span_id", "parent_span_id", "service_name", "span_name"), TEXT),
    **dict.fromkeys(("span_kind", "start_time", "duration_ns", "status_code"), INTEGER),
    **dict.fromkeys(("status_message", "attributes", "resource_attributes"), TEXT),
    **dict.fromkeys(("events", "links"), TEXT),
}
_INT64 = range(-(2**63), 2**63)


def span_frame(document: Json) -> pl.DataFrame:
    rows = []
    for group in document["resourceSpans"]:
        resource = attributes_of(group.get("resource", {}))
        rows += [_row(span, resource) for scope in group["scopeSpans"] for span in scope["spans"]]
    spans = frame(rows, _COLUMNS).sort("start_time", "span_id", nulls_last=True)
    return spans.cast({"start_time": pl.Datetime("ns", "UTC")})


def _row(span: Json, resource: Json) -> Json:
    start, end = (int(span.get(f"{edge}TimeUnixNano", 0)) for edge in ("start", "end"))
    service, status = resource.get("service.name"), span.get("status", {})
    return {
        "trace_id": span["traceId"],
        "span_id": span["spanId"],
        "parent_span_id": span.get("parentSpanId"),
        "service_name": None if service is None else str(service),
        "span_name": span.get("name", ""),
        "span_kind": span.get("kind", 0),
        "start_time": start if start and start in _INT64 else None,
        "duration_ns": end - start if start and end and end - start in _INT64 else None,
        "status_code": status.get("code", 0),
        "status_message": status.get("message"),
        "attributes": attributes_of(span),
        "resource_attributes": resource,
        **{
            name: [each | {"attributes": attributes_of(each)} for each in span.get(name, ())]
            for name in ("events", "links")
        },
    }


def attributes_of(owner: Json, field: str = "attributes") -> Json:
    return {pair.get("key", ""): _plain(pair.get("value", {})) for pair in owner.get(field, ())}


def _plain(value: Json) -> Any:
    match value:
        case {"intValue": digits}:
            return int(digits)
        case {"arrayValue": array}:
            return [_plain(each) for each in array.get("values", ())]
        case {"kvlistValue": pairs}:
            return attributes_of(pairs, "values")
    return next(iter(value.values()), None)
