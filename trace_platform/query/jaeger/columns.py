"""The JSON of Jaeger's v1 API, as `jaeger/traces.py` defines it, written a column at a time."""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.jaeger import traces
from trace_platform.query.json_text import (
    Texts,
    arrays,
    elements,
    joined,
    numbers,
    objects,
    only,
    strings,
    unless_default,
)
from trace_platform.query.render import WrittenArray
from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.otlp import Origin
from trace_platform.query.traces.otlp_columns import grouped
from trace_platform.query.traces.span_columns import (
    PLAIN_DECIMAL,
    PLAIN_INTEGER,
    Attributes,
    Columns,
    Nanoseconds,
    Template,
    owners,
    starts_and_ends,
    unnested,
    unsigned,
)
from trace_platform.query.traces.span_size import require_writable
from trace_platform.tables.attribute_values import BYTES, DOUBLE, INTEGER, STRING, Json
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.telemetry.profile import stage

_VALUES = {
    STRING: Template('"type":"string","value":"', '"'),
    BYTES: Template('"type":"binary","value":"', '"'),
    INTEGER: Template('"type":"int64","value":', "", PLAIN_INTEGER),
    DOUBLE: Template('"type":"float64","value":', "", PLAIN_DECIMAL),
}


def to_written_v1(trace: Trace) -> Json:
    """As `to_v1`, for `json_pieces` alone: the spans of a large trace are JSON already."""
    # Spans that share an id need the whole tree, to be given ids of their own.
    if not trace.is_large or len(trace.spans["span_id"].unique()) < len(trace.spans):
        return traces.to_v1(trace)
    processes = traces.Processes()

    def write(spans: Columns, origins: Sequence[Origin], numbered: NDArray[np.intp]) -> Texts:
        keys = pa.array([processes.add(origin.resource)[0] for origin in origins])
        return joined(",", _spans(spans, keys.take(numbered)))

    with stage("materialize"):
        require_writable(trace.spans)
        scopes = (scope for each in grouped(trace.spans, write) for scope in each["scopeSpans"])
        written = WrittenArray([piece for scope in scopes for piece in scope["spans"]])
    return traces.v1_document(trace, written, processes)


def _spans(spans: Columns, processes: Texts) -> Texts:
    starts, ends = starts_and_ends(spans)
    backward = ends < starts
    return objects(
        traceID=strings(spans["trace_id"]),
        spanID=strings(spans["span_id"]),
        flags=numbers(unsigned(spans["flags"]) & 1),
        operationName=strings(spans["span_name"].fill_null("")),
        references=_references(spans),
        startTime=numbers(starts // 1000),
        duration=numbers(np.where(backward, 0, ends - starts) // 1000),
        tags=_span_tags(spans),
        logs=_logs(spans, starts),
        processID=strings(processes),
        warnings=pc.if_else(backward, orjson.dumps([traces.ENDS_EARLY]).decode(), "null"),
    )


def _references(spans: Columns) -> Texts:
    offsets, links = unnested(spans["links"])
    owner, attributes = owners(offsets), Attributes.of(links)
    marked = pc.and_(
        pc.equal(attributes.keys, "opentracing.ref_type"), pc.equal(attributes.texts, "child_of")
    ).to_numpy(zero_copy_only=False) & attributes.having(STRING)
    is_child = np.isin(np.arange(len(owner)), owners(attributes.offsets)[marked])
    linked = joined(
        ',"traceID":',
        unless_default(links["trace_id"]).fill_null(f'"{"0" * 32}"'),
        ',"spanID":',
        unless_default(links["span_id"]).fill_null(f'"{"0" * 16}"'),
    )
    parent = joined(
        ',"traceID":',
        strings(spans["trace_id"]),
        ',"spanID":',
        unless_default(spans["parent_span_id"]),
    )
    kept = pc.not_equal(linked, parent.take(owner)).fill_null(True).to_numpy(zero_copy_only=False)
    kinds = pc.if_else(is_child, '"CHILD_OF"', '"FOLLOWS_FROM"')
    others = joined('{"refType":', kinds, linked, "}").filter(kept)
    kept_offsets = np.concatenate([[0], np.cumsum(kept)])[offsets].astype(np.int32)
    return arrays(joined('{"refType":"CHILD_OF"', parent, "}"), elements(kept_offsets, others))


def _span_tags(spans: Columns) -> Texts:
    has_scope = spans["scope_name"].is_valid()
    fields = {
        "span.kind": _named(spans["span_kind"], traces.KIND_NAMES),
        "otel.scope.name": spans["scope_name"],
        "otel.scope.version": only(spans["scope_version"], has_scope),
        "otel.status_code": _named(spans["status_code"], traces.STATUS_NAMES),
        "otel.status_description": spans["status_message"],
        "w3c.tracestate": spans["trace_state"],
    }
    added = {key: _text_tags(key, texts) for key, texts in fields.items()}
    failed = {STATUS_ERROR: '{"key":"error","type":"bool","value":true}'}
    added["error"] = _named(spans["status_code"], failed)
    sent = []
    for prefix in ("", "scope_"):
        attributes = Attributes.of(spans, prefix)
        tags = _tags(attributes)
        sent.append(elements(attributes.offsets, tags))
        # A tag that the span was sent with is not added again.
        rivals = pc.indices_nonzero(pc.is_in(attributes.keys, pa.array([*added]))).to_numpy()
        if len(rivals):
            rows = owners(attributes.offsets)[rivals]
            for key, ours in added.items():
                same = pc.equal(tags.take(rivals), ours.take(rows)).fill_null(False)
                repeated = rows[same.to_numpy(zero_copy_only=False)]
                added[key] = only(ours, ~np.isin(np.arange(len(ours)), repeated))
    return arrays(sent[0], only(sent[1], has_scope), *added.values())


def _logs(spans: Columns, starts: Nanoseconds) -> Texts:
    offsets, events = unnested(spans["events"])
    attributes = Attributes.of(events)
    fields = elements(attributes.offsets, _tags(attributes))
    logs = objects(
        timestamp=numbers((starts[owners(offsets)] + unsigned(events["offset_ns"])) // 1000),
        fields=arrays(_text_tags("event", events["name"]), fields),
    )
    return arrays(elements(offsets, logs))


def _tags(attributes: Attributes) -> Texts:
    return attributes.as_json(_VALUES, lambda value: traces.typed_value(value or {}))


def _text_tags(key: str, texts: Texts) -> Texts:
    return joined(f'{{"key":"{key}","type":"string","value":', unless_default(texts), "}")


def _named(codes: pa.Array, names: Mapping[int, str]) -> Texts:
    """Null for a code that has no name."""
    return pa.array([*names.values()]).take(pc.index_in(codes, pa.array([*names], codes.type)))
