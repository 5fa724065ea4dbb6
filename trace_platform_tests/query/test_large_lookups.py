"""Large traces are written a column at a time, and must read as small ones do."""

import itertools
import json
import math
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.errors import QueryLimitError
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.jaeger.columns import to_written_v1
from trace_platform.query.jaeger.traces import to_v1
from trace_platform.query.render import json_bytes, json_pieces
from trace_platform.query.traces import lookup, span_columns, span_size
from trace_platform.query.traces.lookup import find_trace
from trace_platform.query.traces.otlp_protobuf import traces_data
from trace_platform_tests.query.test_lookup import few, resources
from trace_platform_tests.spans import (
    by_trace,
    fetched,
    ingest,
    key_values,
    payload,
    span,
    trace_id,
)

A = trace_id("a")


@pytest.fixture
def every_trace_is_large(monkeypatch):
    monkeypatch.setattr(lookup, "_FEW_SPANS", 0)


def exactly(document):
    """As text, which tells 1 from 1.0 and 0.0 from -0.0."""
    return json.dumps(json.loads(b"".join(json_pieces(document))))


def assert_written_alike(trace):
    assert exactly(trace.to_written_otlp()) == exactly(trace.to_otlp())
    assert exactly(to_written_v1(trace)) == exactly(to_v1(trace))
    by_spans = lookup.otlp.resource_spans(trace.spans)
    expected = otlp_json.to_protobuf(json_bytes({"resourceSpans": by_spans}))
    assert by_trace(b"".join(traces_data(trace))) == by_trace(expected)


def test_every_field_is_written_alike(lake, every_trace_is_large):
    count = itertools.count(1)

    @settings(max_examples=25)
    @given(few(resources))
    def check(generated):
        request, trace = TracesData(resource_spans=generated), trace_id(next(count))
        for resource in request.resource_spans:
            for scope in resource.scope_spans:
                for each in scope.spans:
                    each.trace_id, each.span_id = bytes.fromhex(trace), next(count).to_bytes(8)
        ingest(lake, request)
        assert_written_alike(find_trace(lake.catalog, lake.spans, trace))

    check()


@pytest.mark.parametrize("piece_bytes", [2**23, 3000])
def test_awkward_spans_are_written_alike(lake, every_trace_is_large, monkeypatch, piece_bytes):
    monkeypatch.setattr(span_columns, "_PIECE_BYTES", piece_bytes)
    values = [
        *(math.nan, -math.inf, -0.0, 1e300, 5e-324, 0.1, 3.0, 0, -(2**63), 2**53, 2**53 - 1),
        *("", "".join(map(chr, range(128))), '\\"\\n', "💥", b"", b"\xff", True, False, None),
        *([], {}, [1, 1.0, '"', None, {"k": [2]}], [math.nan, b"\x01"]),
    ]
    parent = {"trace_id": bytes.fromhex(A), "span_id": (7).to_bytes(8)}
    child_of = {"attributes": key_values({"opentracing.ref_type": "child_of"})}
    spans = [
        span(A, attributes={'k"\n': value}, events=[{"attributes": key_values({"e": value})}])
        for value in values
    ]
    spans += [
        span(A, parent=7, links=[parent, {}, child_of], duration=-5, dropped_links_count=2),
        span(A, kind=2, error=True, attributes={"span.kind": "server", "error": True}),
        span(A, kind=3, error=True, attributes={"span.kind": "server", "error": "true"}),
        # The same bytes, cut in other places.
        *(span(A, resource=each) for each in ({"a": "bc", "d": ""}, {"a": "b", "d": "c"})),
        *(span(A, resource=each) for each in ({"n": 1}, {"n": "1"}, {})),
    ]
    spans[0].span.attributes.add(key="no value")
    ingest(lake, spans)
    assert_written_alike(trace := find_trace(lake.catalog, lake.spans, A))

    # Another tool leaves out what it does not know.
    rows = trace.spans
    for name in set(rows.column_names) - {"trace_id", "span_id", "start_time", "attributes"}:
        nulls = pa.nulls(len(rows), rows[name].type)
        rows = rows.set_column(rows.schema.get_field_index(name), name, nulls)
    assert_written_alike(replace(trace, spans=rows))


def test_a_large_trace_comes_whole_by_every_route(client):
    spans = [span(A, service=f"s{n % 3}", attributes={"text": f"{n}" * 300}) for n in range(2500)]
    ingest(client.platform.lake, spans)
    sent = by_trace(payload(spans))
    assert fetched(client, A) == sent
    assert by_trace(otlp_json.to_protobuf(client.get(f"/v1/traces/{A}").content)) == sent
    assert by_trace(otlp_json.convert(client.get(f"/api/v3/traces/{A}").json()["result"])) == sent
    for path in (f"/api/traces/{A}", f"/api/traces?traceID={A}"):
        assert len(client.get(path).json()["data"][0]["spans"]) == len(spans)


@pytest.mark.parametrize(
    "fields",
    [
        {"links": [{}] * 1001},
        {"events": [{"attributes": key_values({"k": 1})}] * 501},
        {"attributes": {"k": [1] * 1100}},
    ],
)
def test_a_span_with_too_many_items_is_refused_by_name(lake, monkeypatch, fields):
    monkeypatch.setattr(span_size, "MAX_SPAN_ITEMS", 1000)
    ingest(lake, [span(A, attributes={"commas in text do not count": ["," * 2000]})])
    find_trace(lake.catalog, lake.spans, A).to_written_otlp()
    ingest(lake, [span(A, id=255, **fields)])
    for write in (lookup.Trace.to_written_otlp, to_written_v1, traces_data):
        with pytest.raises(QueryLimitError, match="Span 00000000000000ff of trace"):
            write(find_trace(lake.catalog, lake.spans, A))
