import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import batch, decode, limits
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.decode import IngestResult
from trace_platform.workloads.recording import generated
from trace_platform_tests.spans import looked_up, payload, span, trace_id

A, B = trace_id("a"), trace_id("b")


def with_resource(trace, size, count):
    resource = {"large": "x" * size}
    return payload([span(trace, resource=resource) for _ in range(count)])


def test_a_small_request_that_stands_for_gigabytes_is_refused_alone(lake):
    outcomes = ingest_batch(lake.appender, [with_resource(A, 2_000_000, 1000), payload([span(B)])])
    assert (type(outcomes[0]), outcomes[1]) == (InvalidInputError, IngestResult(1))
    assert looked_up(lake, B)


def test_requests_too_large_together_get_commits_of_their_own(lake, monkeypatch):
    monkeypatch.setattr(decode, "MAX_COPIED_BYTES", 70_000)
    monkeypatch.setattr(batch, "_MOST_GROWTH", 20_000 / lake.settings.ingest_batch_size)
    requests = [with_resource(trace_id(n), 10_000, 3) for n in range(3)]
    assert ingest_batch(lake.appender, requests) == [IngestResult(3)] * 3
    assert lake.catalog.snapshot("trace_spans").version == 2


def test_damaged_requests_are_stored_or_refused_but_never_fail_their_batch(lake):
    attributes = {"s": "é", "n": 1, "d": 0.5, "y": b"\x00", "nested": [{"k": [None, True]}]}
    event = {"name": "e", "time_unix_nano": 5}
    good = payload([span(A, id=1, attributes=attributes, events=[event], links=[{"flags": 1}])])
    dice, requests = random.Random(0), []
    for _ in range(300):
        damaged = bytearray(good)
        damaged[dice.randrange(len(good))] = dice.choice([0, 1, 10, 18, 127, 128, 255])
        requests.append(bytes(damaged))
    assert {type(o) for o in ingest_batch(lake.appender, requests)} == {
        IngestResult,
        InvalidInputError,
    }
    assert looked_up(lake, A)


def test_copies_are_weighed_as_they_are_stored(monkeypatch):
    monkeypatch.setattr(decode, "MAX_COPIED_BYTES", 50_000)
    request = TracesData.FromString(payload([span(A) for _ in range(10)]))
    escaped = request.resource_spans[0].resource.attributes[0].value.array_value.values.add()
    escaped.string_value = "\x01" * 1000
    with pytest.raises(InvalidInputError, match="a copy for each span"):
        decode.decode([request.SerializeToString()])


@pytest.mark.parametrize(
    "resources",
    [
        [{}] * 101,
        [{"resource": {"entity_refs": [{}] * 101}}],
        [{"scope_spans": [{}] * 101}],
        [{"scope_spans": [{"spans": [{}] * 101}]}],
        [{"scope_spans": [{"spans": [{"events": [{}] * 50, "links": [{}] * 50}]}]}],
    ],
)
@pytest.mark.parametrize("uncounted", [1, 2**20], ids=["large", "small"])
def test_empty_parts_are_counted_before_they_are_decoded(resources, uncounted, monkeypatch):
    monkeypatch.setattr("trace_platform.ingest.wire._UNCOUNTED_BYTES", uncounted)
    monkeypatch.setattr(limits, "MAX_PARTS_PER_REQUEST", 100)
    with pytest.raises(InvalidInputError, match="100 resources, scopes"):
        decode.decode([payload(TracesData(resource_spans=resources))])


def test_the_limit_of_spans_is_for_each_request(lake, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPANS_PER_REQUEST", 3)
    outcomes = ingest_batch(lake.appender, [with_resource(A, 1, count) for count in (3, 3, 4)])
    assert [type(outcome) for outcome in outcomes] == [
        IngestResult,
        IngestResult,
        InvalidInputError,
    ]


def test_requests_decode_alike_however_they_are_parsed_in_runs(monkeypatch):
    requests = [*generated(0, 6, per_request=2), *generated(1, 30, per_request=30), b""]
    together = decode.decode(requests)
    monkeypatch.setattr("trace_platform.ingest.wire._UNCOUNTED_BYTES", len(requests[3]) - 1)
    assert decode.decode(requests) == together
