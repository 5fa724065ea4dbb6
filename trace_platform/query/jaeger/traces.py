"""Traces in the two shapes that are Jaeger's own: v1's JSON, and v3's summary."""

from collections import Counter
from typing import Any

import orjson
import pyarrow as pa

from trace_platform import times
from trace_platform.ingest.formats import tagged
from trace_platform.query.render import WrittenArray
from trace_platform.query.traces.lookup import Trace
from trace_platform.spans.tree import TreeSpan, arrange
from trace_platform.storage.scan.budget import check_time
from trace_platform.tables.attribute_values import Json
from trace_platform.tables.trace_spans import STATUS_ERROR, UNKNOWN_SERVICE
from trace_platform.telemetry.profile import stage

KIND_NAMES: dict[int, str] = {number: name for name, number in tagged.KINDS.items()}
SUMMARY_COLUMNS = ("parent_span_id", "service_name", "span_name", "duration_ns", "status_code")

STATUS_NAMES = {1: "OK", STATUS_ERROR: "ERROR"}
ENDS_EARLY = "The span ends before it starts."

_EXACT_IN_JAVASCRIPT = 2**53


class Processes:
    """Gives the resources of one trace the keys, such as `p1`, by which its spans name them."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[str, Json]] = {}

    def add(self, resource_spans: Json) -> tuple[str, Json]:
        """The key and the process for an entry of OTLP's `resourceSpans`."""
        process = _process(resource_spans.get("resource", {}))
        return self._known.setdefault(orjson.dumps(process), (f"p{len(self._known) + 1}", process))

    def by_key(self) -> dict[str, Json]:
        return dict(self._known.values())


def to_v1(trace: Trace) -> Json:
    processes = Processes()
    spans, places = [], []
    document = trace.to_otlp()
    with stage("materialize"):
        for resource in document["resourceSpans"]:
            key, process = processes.add(resource)
            for scope in resource["scopeSpans"]:
                for span in scope["spans"]:
                    check_time()
                    spans.append(_span(span, scope.get("scope", {}), key))
                    ids, start = (span["spanId"], span.get("parentSpanId")), spans[-1]["startTime"]
                    places.append(TreeSpan(*ids, span["kind"], start, process["serviceName"]))
        if len({span["spanID"] for span in spans}) < len(spans):
            _separate_shared_ids(spans, places)
    return v1_document(trace, spans, processes)


def v1_document(trace: Trace, spans: list[Json] | WrittenArray, processes: Processes) -> Json:
    warnings = []
    if trace.partial:
        warnings.append("The trace is larger than the limit; these are only some of its spans.")
    if trace.searched_from:
        warnings.append(f"Spans before {times.rfc3339(trace.searched_from)} were not looked for.")
    return {
        "traceID": trace.trace_id,
        "spans": spans,
        "processes": processes.by_key(),
        "warnings": warnings or None,
    }


def to_summary(trace: Trace) -> Json:
    """The trace must have `SUMMARY_COLUMNS`."""
    spans = trace.spans
    parents, services, names, lengths, codes = (spans[name].to_pylist() for name in SUMMARY_COLUMNS)
    micros, nanos = spans["start_time"].cast(pa.int64()).to_pylist(), spans["start_time_nanos"]
    starts = [us * 1000 + (ns or 0) for us, ns in zip(micros, nanos.to_pylist(), strict=True)]
    ends = (start + max(length or 0, 0) for start, length in zip(starts, lengths, strict=True))
    errors = Counter(s for s, code in zip(services, codes, strict=True) if code == STATUS_ERROR)
    root = parents.index(None) if None in parents else 0
    known = {None, *spans["span_id"].to_pylist()}
    return {
        "traceId": trace.trace_id,
        "rootServiceName": services[root],
        "rootOperationName": names[root],
        "minStartTimeUnixNano": str(starts[0]),
        "maxEndTimeUnixNano": str(max(ends)),
        "spanCount": len(spans),
        "errorSpanCount": errors.total(),
        "orphanSpanCount": sum(parent not in known for parent in parents),
        "services": [
            {"name": name, "spanCount": count, "errorSpanCount": errors[name]}
            for name, count in sorted(Counter(services).items())
        ],
    }


def _process(resource: Json) -> Json:
    attributes = resource.get("attributes", [])
    names = [_tag(pair)["value"] for pair in attributes if pair["key"] == "service.name"]
    return {
        "serviceName": str(names[0]) if names else UNKNOWN_SERVICE,
        "tags": [_tag(pair) for pair in attributes if pair["key"] != "service.name"],
    }


def _span(span: Json, scope: Json, process: str) -> Json:
    start, end = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
    parent = span.get("parentSpanId")
    references = [_reference("CHILD_OF", span["traceId"], parent)] if parent else []
    for link in span.get("links", ()):
        kind = {"key": "opentracing.ref_type", "value": {"stringValue": "child_of"}}
        reference = _reference(
            "CHILD_OF" if kind in link.get("attributes", ()) else "FOLLOWS_FROM",
            link.get("traceId", "0" * 32),
            link.get("spanId", "0" * 16),
        )
        if (reference["traceID"], reference["spanID"]) != (span["traceId"], parent):
            references.append(reference)
    return {
        "traceID": span["traceId"],
        "spanID": span["spanId"],
        "flags": span.get("flags", 0) & 1,
        "operationName": span["name"],
        "references": references,
        "startTime": start // 1000,
        "duration": max(end - start, 0) // 1000,
        "tags": _span_tags(span, scope),
        "logs": [_log(event) for event in span.get("events", ())],
        "processID": process,
        "warnings": [ENDS_EARLY] if end < start else None,
    }


def _reference(kind: str, trace_id: str, span_id: str) -> Json:
    return {"refType": kind, "traceID": trace_id, "spanID": span_id}


def _span_tags(span: Json, scope: Json) -> list[Json]:
    tags = [_tag(pair) for pair in (*span.get("attributes", ()), *scope.get("attributes", ()))]
    status = span.get("status", {})
    fields = {
        "span.kind": KIND_NAMES.get(span["kind"]),
        "otel.scope.name": scope.get("name"),
        "otel.scope.version": scope.get("version"),
        "otel.status_code": STATUS_NAMES.get(status.get("code")),
        "otel.status_description": status.get("message"),
        "w3c.tracestate": span.get("traceState"),
    }
    added = [_typed(key, "string", text) for key, text in fields.items() if text]
    if status.get("code") == STATUS_ERROR:
        added.append(_typed("error", "bool", True))
    return tags + [tag for tag in added if tag not in tags]


def _log(event: Json) -> Json:
    named = [_typed("event", "string", event["name"])] if "name" in event else []
    fields = named + [_tag(pair) for pair in event.get("attributes", ())]
    return {"timestamp": int(event["timeUnixNano"]) // 1000, "fields": fields}


def _tag(pair: Json) -> Json:
    return {"key": pair["key"], **typed_value(pair.get("value", {}))}


def typed_value(value: Json) -> Json:
    """A tag's `type` and `value`, for an AnyValue of OTLP/JSON."""
    match _plain(value):
        case str(text):  # NaN and the infinities too, for which JSON has no number.
            return {"type": "binary" if "bytesValue" in value else "string", "value": text}
        case bool(flag):
            return {"type": "bool", "value": flag}
        case int(whole):
            is_exact = abs(whole) < _EXACT_IN_JAVASCRIPT
            return {"type": "int64", "value": whole if is_exact else str(whole)}
        case float(number):
            return {"type": "float64", "value": number}
        case nested:
            return {
                "type": "string",
                "value": "" if nested is None else orjson.dumps(nested).decode(),
            }


def _typed(key: str, kind: str, value: object) -> Json:
    return {"key": key, "type": kind, "value": value}


def _plain(value: Json) -> Any:
    match next(iter(value.items()), (None, None)):
        case "intValue", digits:
            return int(digits)
        case "arrayValue", array:
            return [_plain(item) for item in array["values"]]
        case "kvlistValue", mapping:
            return {pair["key"]: _plain(pair.get("value", {})) for pair in mapping["values"]}
        case _, scalar:
            return scalar


def _separate_shared_ids(spans: list[Json], places: list[TreeSpan]) -> None:
    """Jaeger's clients draw a tree by ids alone, but Zipkin's client and server spans share one."""
    taken = {id_ for place in places for id_ in (place.span_id, place.parent_id)}
    numbers = (f"{number:016x}" for number in range(1, 4 * len(spans)))
    unused = (id_ for id_ in numbers if id_ not in taken)
    seen = set()
    for row in arrange(places):  # Parents come first, so their ids are final.
        span, sent = spans[row.index], places[row.index]
        if sent.span_id in seen:
            span["spanID"] = next(unused)
            note = f"This span was sent with the id {sent.span_id}, which another also has."
            span["warnings"] = [*(span["warnings"] or ()), note]
        seen.add(sent.span_id)
        if row.parent is not None:
            parent = _reference("CHILD_OF", span["traceID"], spans[row.parent]["spanID"])
            span["references"] = [parent, *span["references"][bool(sent.parent_id) :]]
