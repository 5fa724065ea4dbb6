"""One flaw never costs the other spans."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.ingest.decode import IngestResult, decode
from trace_platform.ingest.formats import jaeger, otlp_json, zipkin
from trace_platform_tests.ingest.files import samples
from trace_platform_tests.ingest.files.mutations import damaged_document, fuzzing

TRACE = "ab" * 16
START = 1_767_261_600_001_000_007
GOOD = {"traceId": TRACE, "spanId": "1", "name": "good"}
MARK, CUT = b"caf@", b"caf\xc3"
TEXT = {"stringValue": "caf@"}
PAIRS = [{"key": "k", "value": TEXT}]


def request(span=(), scope=(), resource=()):
    """Two resources: one with a good span, and one with a span that has these changes."""
    changed = {"spans": [GOOD | {"spanId": "2", "name": "other"} | dict(span)], **dict(scope)}
    return {
        "resourceSpans": [
            {"scopeSpans": [changed], **dict(resource)},
            {"scopeSpans": [{"spans": [GOOD]}]},
        ]
    }


def as_json(document):
    return otlp_json.to_protobuf(json.dumps(document).encode())


def stored(payload):
    decoded = decode([payload])
    return decoded.spans.sort_by("span_id").to_pylist(), decoded.results[0]


def nest(number, content):
    """A length-delimited protobuf field."""
    return bytes([number << 3 | 2]) + Span(trace_id=content).SerializeToString()[1:]


GOOD_SPAN = Span(trace_id=b"a" * 16, span_id=b"1" * 8, name="good").SerializeToString()

PLACES_OF_TEXT = {
    "name": request({"name": "caf@"}),
    "status": request({"status": {"message": "caf@"}}),
    "value": request({"attributes": PAIRS}),
    "key": request({"attributes": [{"key": "caf@", "value": {}}]}),
    "array": request({"attributes": [{"key": "k", "value": {"arrayValue": {"values": [TEXT]}}}]}),
    "map": request({"attributes": [{"key": "k", "value": {"kvlistValue": {"values": PAIRS}}}]}),
    "event": request({"events": [{"name": "caf@", "attributes": PAIRS}]}),
    "link": request({"links": [{"traceState": "caf@", "attributes": PAIRS}]}),
    "scope": request(scope={"scope": {"name": "caf@", "attributes": PAIRS}}),
    "resource": request(resource={"resource": {"attributes": PAIRS}, "schemaUrl": "caf@"}),
    "entity": request(resource={"resource": {"entityRefs": [{"idKeys": ["caf@"]}]}}),
}


@pytest.mark.parametrize("place", PLACES_OF_TEXT)
def test_a_cut_character_becomes_a_replacement_character(place):
    body = json.dumps(PLACES_OF_TEXT[place]).encode()
    expected = stored(otlp_json.to_protobuf(body.replace(MARK, "caf\ufffd".encode())))
    assert expected[1] == IngestResult(2)
    assert "caf\ufffd" in repr(expected)
    assert stored(otlp_json.to_protobuf(body.replace(MARK, CUT))) == expected
    assert stored(otlp_json.to_protobuf(body).replace(MARK, CUT)) == expected


def value(written):
    return {"attributes": [{"key": "k", "value": written}]}


@pytest.mark.parametrize(
    ("flawed", "meant"),
    [
        (value({"intValue": 10**19}), value({"doubleValue": 1e19})),
        (value({"intValue": "-1e30"}), value({"doubleValue": -1e30})),
        (value({"intValue": 1.5}), value({"doubleValue": 1.5})),
        (value({"intValue": {"low": -2, "high": -1}}), value({"intValue": -2})),
        (value({"intValue": "many"}), value({"stringValue": "many"})),
        (value({"stringValue": True}), value({"stringValue": "true"})),
        (value({"bytesValue": "!"}), value({"stringValue": "!"})),
        (value("bare"), value({"stringValue": "bare"})),
        (
            value({"arrayValue": [{"intValue": 2**63}, 1]}),
            value({"arrayValue": {"values": [{"doubleValue": 2.0**63}, {"intValue": 1}]}}),
        ),
        ({"attributes": {"k": 1}}, value({"intValue": 1})),
        ({"droppedAttributesCount": -1}, {}),
        ({"droppedLinksCount": 2**40}, {"droppedLinksCount": 2**32 - 1}),
        ({"events": [{"droppedAttributesCount": "-1"}]}, {"events": [{}]}),
        *(
            ({"startTimeUnixNano": time}, {"startTimeUnixNano": START})
            for time in (
                {"low": START % 2**32, "high": START >> 32, "unsigned": True},
                {"low": START % 2**32 - 2**32 * (START >> 31 & 1), "high": START >> 32},
                list(divmod(START, 10**9)),
                f"{START}.25",
                "2026-01-01T11:00:00.001000007+01:00",
            )
        ),
    ],
    ids=str,
)
def test_a_value_whose_meaning_is_plain_is_repaired(flawed, meant):
    rows, result = stored(as_json(request(flawed)))
    assert (rows, result) == (stored(as_json(request(meant)))[0], IngestResult(2))


@pytest.mark.parametrize(
    ("document", "rejected", "reason"),
    [
        (request({"kind": "sideways"}), 1, "spans[0].kind: "),
        (request({"startTimeUnixNano": -1}), 1, "startTimeUnixNano: expected a number from 0"),
        (request({"endTimeUnixNano": "2026-01-01T10:00:00"}), 1, "endTimeUnixNano"),
        (request({"events": [{"timeUnixNano": "noon"}]}), 1, "events[0].timeUnixNano"),
        (request({"links": [3]}), 1, "links[0]: expected an object"),
        (request(scope={"spans": [None, 7]}), 2, "spans[1]: expected an object"),
        (request(scope={"spans": "none"}), 1, "spans: expected an array"),
        (request(scope={"scope": [], "spans": [GOOD] * 3}), 3, "scopeSpans[0].scope"),
        (request(scope={"spans": [GOOD] * 3}, resource={"resource": 1}), 3, "[0].resource"),
    ],
)
def test_any_other_flaw_in_json_rejects_only_the_spans_it_spoils(document, rejected, reason):
    rows, result = stored(as_json(document))
    assert ([row["span_name"] for row in rows], result.rejected) == (["good"], rejected)
    assert reason in result.reason
    assert "trace id" not in result.reason


@pytest.mark.parametrize(
    ("resource_spans", "rejected"),
    [
        (nest(2, nest(2, GOOD_SPAN[:-1])), 1),
        (nest(2, nest(2, GOOD_SPAN + nest(11, b"\xff"))), 1),
        (nest(2, nest(2, GOOD_SPAN + nest(9, b"\xff"))), 1),
        (nest(2, nest(1, b"\xff") + nest(2, GOOD_SPAN) * 2), 2),
        (nest(1, b"\xff") + nest(2, nest(2, GOOD_SPAN) * 3), 3),
        (nest(2, b"\xff"), 1),
        (b"\xff", 1),
    ],
)
def test_corrupt_protobuf_rejects_only_the_spans_it_spoils(resource_spans, rejected):
    rows, result = stored(nest(1, resource_spans) + nest(1, nest(2, nest(2, GOOD_SPAN))))
    assert (len(rows), result.rejected) == (1, rejected)
    assert "corrupt" in result.reason or "not valid protobuf" in result.reason


@settings(fuzzing, max_examples=50)
@given(st.binary(min_size=1, max_size=12), st.sampled_from([None, 5, 9, 11, 13, 15]))
def test_any_bytes_in_a_span_leave_its_neighbour_stored(noise, field):
    damaged = GOOD_SPAN + nest(5, b"other") + (nest(field, noise) if field else noise)
    rows, result = stored(nest(1, nest(2, nest(2, damaged) + nest(2, GOOD_SPAN))))
    assert "good" in [row["span_name"] for row in rows]
    assert result.accepted + result.rejected == 2


FULL = samples.request(2)["resourceSpans"][0] | {"resource": {"attributes": PAIRS}}
CONVERTERS = {
    "otlp": (FULL, lambda part: {"resourceSpans": [part, {"scopeSpans": [{"spans": [GOOD]}]}]}),
    "zipkin": (
        samples.zipkin_span(2),
        lambda part: [part, {"traceId": "1", "id": "1", "name": "good"}],
    ),
}


@pytest.mark.parametrize("reader", [otlp_json, zipkin], ids=list(CONVERTERS))
@settings(fuzzing, max_examples=50)
@given(st.data())
def test_any_wrong_value_in_json_leaves_the_other_span_stored(reader, data):
    part, wrap = CONVERTERS["zipkin" if reader is zipkin else "otlp"]
    body = json.dumps(wrap(data.draw(damaged_document([part])))).encode()
    assert "good" in [row["span_name"] for row in stored(reader.to_protobuf(body))[0]]


def test_a_flawed_jaeger_span_or_process_rejects_only_its_spans():
    trace = samples.jaeger_trace(1)
    [good] = trace["spans"]
    trace["processes"]["\x1b"] = False
    trace["spans"] += [good | {"logs": [{"timestamp": []}]}, good | {"processID": "\x1b"}]
    _, result = stored(jaeger.convert(trace))
    assert (result.accepted, result.rejected) == (1, 2)
    assert "spans[1].logs[0].timestamp" in result.reason
    assert r"processes['\x1b']: expected an object" in result.reason


def test_the_json_receivers_store_the_good_spans_and_count_the_rest(client):
    document = request({"name": "caf@"})
    document["resourceSpans"].append({"scopeSpans": [{"spans": [GOOD | {"kind": []}]}]})
    body = json.dumps(document).encode().replace(MARK, CUT)
    answer = client.post("/v1/traces", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert "caf\ufffd" in client.get(f"/v1/traces/{TRACE}").text

    spans = [samples.zipkin_span(1), samples.zipkin_span(2) | {"timestamp": "noon"}]
    answer = client.post("/api/v2/spans", json=spans)
    assert (answer.status_code, answer.json()["rejected"]) == (202, 1)
