"""Rows of `trace_spans` back to OTLP/JSON."""

from itertools import pairwise
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from trace_platform.storage.scan.budget import check_time
from trace_platform.tables.attribute_values import STRING, Json, to_otlp_json

_UINT64 = 2**64
_ROWS_AT_ONCE = 1024


class Origin(NamedTuple):
    """Where a span came from: its entries of OTLP's `resourceSpans` and `scopeSpans`."""

    resource: Json
    scope: Json


class Origins:
    """Collects the distinct resources and scopes of some spans, in the order they are met."""

    def __init__(self) -> None:
        self._resources: dict[Any, tuple[Json, dict[Any, Origin]]] = {}

    def of(self, row: Json) -> Origin:
        other = row["other_fields"]
        resource_key = (*row["resource_attributes"], row["resource_attribute_types"])
        resource_key += (_others(other, "resource_"),)
        if resource_key not in self._resources:
            self._resources[resource_key] = (_resource(row, other), {})
        resource, scopes = self._resources[resource_key]
        scope_key = (row["scope_name"], row["scope_version"], *row["scope_attributes"])
        scope_key += (row["scope_attribute_types"], _others(other, "scope_"))
        if scope_key not in scopes:
            scopes[scope_key] = Origin(resource, _scope(row, other))
        return scopes[scope_key]

    def resource_spans(self) -> list[Json]:
        return [
            resource | {"scopeSpans": [origin.scope for origin in scopes.values()]}
            for resource, scopes in self._resources.values()
        ]


def resource_spans(spans: pa.Table) -> list[Json]:
    """Spans grouped under their resources and scopes, each group in the order of the rows."""
    origins = Origins()
    for first in range(0, len(spans), _ROWS_AT_ONCE):
        check_time()
        for row in python_rows(spans.slice(first, _ROWS_AT_ONCE)):
            origins.of(row).scope["spans"].append(_span(row, row["other_fields"]))
    return origins.resource_spans()


def python_rows(spans: pa.Table) -> list[Json]:
    """Each span as a dictionary, with `other_fields` parsed."""
    columns = [_values(spans[name].combine_chunks()) for name in spans.column_names]
    names = spans.column_names
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    for row in rows:
        row["other_fields"] = orjson.loads(row["other_fields"]) if row["other_fields"] else {}
    return rows


def _values(array: pa.Array) -> list[Any]:
    """Like `to_pylist`, which is slow on nested types."""
    if pa.types.is_timestamp(array.type):
        return _values(array.cast(pa.int64()))
    if pa.types.is_struct(array.type):
        names, fields = array.type.names, map(_values, array.flatten())
        return [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=True)]
    if not pa.types.is_nested(array.type):
        return list(array.to_pylist())
    offsets = array.offsets.to_numpy().tolist()
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if not len(items):
        return [[]] * len(array)
    if pa.types.is_map(array.type):
        flat = list(zip(*(field.to_pylist() for field in items.flatten()), strict=True))
    else:
        flat = _values(items)
    return [flat[a - offsets[0] : b - offsets[0]] for a, b in pairwise(offsets)]


def _others(other: Json, prefix: str) -> str:
    return str([item for item in other.items() if item[0].startswith(prefix)]) if other else "[]"


def _attributes(pairs: list[tuple[str, str | None]], letters: str | None) -> list[Json]:
    if len(letters or "") != len(pairs):  # Another tool wrote the row.
        letters = STRING * len(pairs)
    return [
        {"key": key, "value": value}
        if (value := to_otlp_json(text or "", letter)) is not None
        else {"key": key}
        for (key, text), letter in zip(pairs, letters or "", strict=True)
    ]


def _set(**fields: Any) -> Json:
    """OTLP/JSON leaves out fields that have their default value."""
    return {name: value for name, value in fields.items() if value}


def _resource(row: Json, other: Json) -> Json:
    head = _set(schemaUrl=other.get("resource_schema_url"))
    if row["resource_attribute_types"] is not None or row["resource_attributes"]:
        head["resource"] = _set(
            attributes=_attributes(row["resource_attributes"], row["resource_attribute_types"]),
            droppedAttributesCount=other.get("resource_dropped_attributes"),
            entityRefs=[
                _set(
                    schemaUrl=entity["schema_url"],
                    type=entity["type"],
                    idKeys=entity["id_keys"],
                    descriptionKeys=entity["description_keys"],
                )
                for entity in other.get("resource_entity_refs", ())
            ],
        )
    return head


def _scope(row: Json, other: Json) -> Json:
    head = _set(schemaUrl=other.get("scope_schema_url"))
    if row["scope_name"] is not None:
        head["scope"] = _set(
            name=row["scope_name"],
            version=row["scope_version"],
            attributes=_attributes(row["scope_attributes"], row["scope_attribute_types"]),
            droppedAttributesCount=other.get("scope_dropped_attributes"),
        )
    return head | {"spans": []}


def _span(row: Json, other: Json) -> Json:
    start = row["start_time"] * 1000 + (row["start_time_nanos"] or 0)
    span = {
        "traceId": row["trace_id"],
        "spanId": row["span_id"],
        "name": row["span_name"] or "",
        "kind": row["span_kind"] or 0,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str((start + (row["duration_ns"] or 0)) % _UINT64),
    } | _set(
        parentSpanId=row["parent_span_id"],
        traceState=row["trace_state"],
        flags=row["flags"],
        attributes=_attributes(row["attributes"], row["attribute_types"]),
        events=[_event(event, start) for event in row["events"]],
        links=[_link(link) for link in row["links"]],
        droppedAttributesCount=other.get("dropped_attributes"),
        droppedEventsCount=other.get("dropped_events"),
        droppedLinksCount=other.get("dropped_links"),
    )
    if row["status_message"] is not None or row["status_code"]:
        span["status"] = _set(code=row["status_code"], message=row["status_message"])
    return span


def _event(event: Json, start: int) -> Json:
    return {"timeUnixNano": str((start + (event["offset_ns"] or 0)) % _UINT64)} | _set(
        name=event["name"],
        attributes=_attributes(event["attributes"], event["attribute_types"]),
        droppedAttributesCount=event["dropped_attributes"],
    )


def _link(link: Json) -> Json:
    return _set(
        traceId=link["trace_id"],
        spanId=link["span_id"],
        traceState=link["trace_state"],
        flags=link["flags"],
        attributes=_attributes(link["attributes"], link["attribute_types"]),
        droppedAttributesCount=link["dropped_attributes"],
    )
