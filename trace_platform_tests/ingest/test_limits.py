"""Requests that are small on the wire and would be huge once decoded."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import batch, limits
from trace_platform.ingest.append import SpanAppender
from trace_platform.ingest.decode import IngestResult, decode
from trace_platform.ingest.files import Origin
from trace_platform.ingest.files.content import read_content
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.formats import json_size, otlp_json, zipkin
from trace_platform_tests.ingest.files import samples
from trace_platform_tests.ingest.files.mutations import fuzzing
from trace_platform_tests.ingest.files.test_reading import outcome


def request(*spans):
    spans = [{"trace_id": b"a" * 16, "span_id": b"1" * 8, **span} for span in spans]
    return TracesData(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString()


def array(*values):
    return {"array_value": {"values": values}}


def attribute(value):
    return {"attributes": [{"key": "k", "value": value}]}


def numbers(count, first=0):
    return array(*({"int_value": first + n} for n in range(count)))


@pytest.mark.parametrize(
    ("limit", "span_with"),
    [
        ("MAX_VALUES_PER_ATTRIBUTE", lambda n: attribute(numbers(n))),
        ("MAX_VALUES_PER_ATTRIBUTE", lambda n: attribute(array(numbers(9), numbers(n - 11)))),
        ("MAX_VALUES_PER_ATTRIBUTE", lambda n: attribute(array(*[{"string_value": "\n\n"}] * n))),
        ("MAX_VALUES_PER_ATTRIBUTE", lambda n: attribute({"kvlist_value": {"values": [{}] * n}})),
        ("MAX_VALUES_PER_ATTRIBUTE", lambda n: {"events": [attribute(numbers(n))]}),
        ("MAX_ATTRIBUTES_PER_OWNER", lambda n: {"attributes": [{}] * n}),
        ("MAX_ATTRIBUTES_PER_OWNER", lambda n: {"links": [{"attributes": [{}] * n}]}),
        ("MAX_EVENTS_AND_LINKS_PER_SPAN", lambda n: {"links": [{}] * n}),
        ("MAX_EVENTS_AND_LINKS_PER_SPAN", lambda n: {"links": [{}], "events": [{}] * (n - 1)}),
    ],
)
def test_a_span_past_a_limit_is_rejected_alone(monkeypatch, limit, span_with):
    monkeypatch.setattr(limits, limit, 100)
    decoded = decode([request({}), request({}, span_with(101), span_with(100))])
    first, second = decoded.results
    assert (first, second.accepted, second.rejected) == (IngestResult(1), 2, 1)
    assert " 100 " in second.reason
    assert decoded.spans.equals(decode([request({}, {}, span_with(100))]).spans)


@pytest.mark.parametrize(
    "span", [lambda n: attribute(numbers(19, first=n)), lambda _: {"attributes": [{}] * 20}]
)
def test_a_request_of_too_many_values_is_refused(monkeypatch, span):
    monkeypatch.setattr(limits, "MAX_VALUES_PER_REQUEST", 100)
    assert decode([request(*map(span, range(5)))]).results == [IngestResult(5)]
    with pytest.raises(InvalidInputError, match="100 attributes and values"):
        decode([request(*map(span, range(6)))])


def test_small_requests_of_empty_links_are_decoded_a_few_at_a_time(lake, monkeypatch):
    batch_size, sizes = 100_000, []
    monkeypatch.setattr(
        lake.appender,
        "settings",
        lake.settings.model_copy(update={"ingest_batch_size": batch_size}),
    )
    monkeypatch.setattr(SpanAppender, "append", lambda _, spans: sizes.append(spans.nbytes))
    requests = [request({"links": [{}] * 480})] * 100
    assert sum(map(len, requests)) < 1.01 * batch_size
    assert batch.ingest_batch(lake.appender, requests) == [IngestResult(1)] * 100
    assert max(sizes) < 5 * batch_size < sum(sizes)


def test_repairing_a_request_takes_bounded_work(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPAIRED_FIELDS", 100)
    assert decode([b"\n\x01\xff" * 100]).results[0].rejected == 100
    with pytest.raises(InvalidInputError, match="100 fields"):
        decode([b"\n\x01\xff" * 101])


def test_json_of_too_many_spans_is_refused_before_they_are_converted(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPANS_PER_REQUEST", 3)
    with pytest.raises(InvalidInputError, match="3 spans"):
        otlp_json.convert({"resourceSpans": [0, 0, {"scopeSpans": [{"spans": [0, 0]}]}]})
    with pytest.raises(InvalidInputError, match="3 spans"):
        zipkin.to_protobuf(b"[0, 0, 0, 0]")


def marks(value):
    if not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return max(len(value), 1) + sum(map(marks, items))


TRICKY = st.text('\\"{}[],é', max_size=6)


@settings(fuzzing, max_examples=60)
@given(
    st.lists(
        st.recursive(TRICKY, lambda x: st.lists(x) | st.dictionaries(TRICKY, x), max_leaves=6)
    ),
    st.integers(1, 5),
)
def test_marks_in_strings_and_in_later_documents_are_not_counted(document, step):
    text = json.dumps(document, ensure_ascii=False) + "[[],[]]"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_size, "_FIRST_STEP", step)
        patch.setattr(json_size, "_LARGEST_STEP", step)
        patch.setattr(limits, "MAX_JSON_MARKS", marks(document))
        json_size.check(text.encode())
        patch.setattr(limits, "MAX_JSON_MARKS", marks(document) - 1)
        with pytest.raises(json_size.TooManyValuesError):
            json_size.check(text.encode())


def test_json_of_too_many_values_is_refused_over_http_and_in_files(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_MARKS", 100)
    dense = {"scopeSpans": [{"spans": [{"links": [{}] * 60}]}]}
    for path, document in [("/v1/traces", {"resourceSpans": [dense]}), ("/api/v2/spans", [dense])]:
        answer = client.post(path, json=document)
        assert (answer.status_code, "100 objects, arrays and commas" in answer.text) == (400, True)
    lines = samples.dumps(samples.request(1), dense, samples.request(2)).encode()
    for data in (lines, samples.framed(*lines.splitlines())):
        names, [broken] = outcome(read_content(Stream([data]), Origin("dense")))
        assert (names, "100 objects, arrays and commas" in broken.cause) == (["1", "2"], True)
