import random

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import batch, decode
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.decode import Receipt
from trace_platform_tests.spans import looked_up, payload, span, trace_id

A, B = trace_id("a"), trace_id("b")


def with_resource(trace, size, count):
    resource = {"large": "x" * size}
    return payload([span(trace, resource=resource) for _ in range(count)])


def test_a_small_request_that_stands_for_gigabytes_is_refused_alone(lake):
    outcomes = ingest_batch(lake, [with_resource(A, 2_000_000, 1000), payload([span(B)])])
    assert (type(outcomes[0]), outcomes[1]) == (InvalidInputError, Receipt(1))
    assert looked_up(lake, B)


def test_requests_too_large_together_get_commits_of_their_own(lake, monkeypatch):
    monkeypatch.setattr(decode, "MAX_COPIED_BYTES", 70_000)
    monkeypatch.setattr(batch, "_MOST_HELD_BYTES", 20_000)
    requests = [with_resource(trace_id(n), 10_000, 3) for n in range(3)]
    assert ingest_batch(lake, requests) == [Receipt(3)] * 3
    assert lake.snapshot("trace_spans").version == 2


def test_damaged_requests_are_stored_or_refused_but_never_fail_their_batch(lake):
    attributes = {"s": "é", "n": 1, "d": 0.5, "y": b"\x00", "nested": [{"k": [None, True]}]}
    event = {"name": "e", "time_unix_nano": 5}
    good = payload([span(A, id=1, attributes=attributes, events=[event], links=[{"flags": 1}])])
    dice, requests = random.Random(0), []
    for _ in range(300):
        damaged = bytearray(good)
        damaged[dice.randrange(len(good))] = dice.choice([0, 1, 10, 18, 127, 128, 255])
        requests.append(bytes(damaged))
    assert {type(o) for o in ingest_batch(lake, requests)} == {Receipt, InvalidInputError}
    assert looked_up(lake, A)
