import random
from collections import Counter

import pytest

from trace_platform.query import differences
from trace_platform_tests.spans import HOUR, MS, NOON, post, span, trace_id

WINDOW = {"start": "2025-03-10T12:00:00Z", "end": "2025-03-10T13:00:00Z"}


def ask(client, **query):
    return client.get("/v1/stats/differences", params=WINDOW | query)


def test_the_cause_comes_first_and_every_count_is_exact(client, monkeypatch):
    monkeypatch.setattr(differences, "_MERGE_AT_BYTES", 100)
    rng, spans, counts = random.Random(0), [], Counter()
    for n in range(600):
        pod, cache = rng.choice("abcde"), rng.random() < 0.5
        failed = rng.random() < (0.8 if pod == "c" else 0.02)
        missed, name = not cache or failed, rng.choice(["get", "put"])
        # A key that is sent twice, an id, and a prompt that only the failed spans have.
        attributes = [("miss", missed), ("miss", missed), ("id", n), ("prompt", "x" * 300 * failed)]
        options = {"attributes": attributes if n % 9 else None, "resource": {"pod": pod}}
        spans.append(span(trace_id(n), name=name, error=failed, **options))
        values = [("resource", "pod", pod), ("field", "operation", name), None]
        values += [("span", "miss", str(missed).lower())] if n % 9 else []
        counts.update((failed, value) for value in values)
    outside = [
        span(trace_id("late"), start=NOON + HOUR, error=True),
        span(trace_id("other"), service="mail", error=True),
    ]
    for batch in (spans[:400], spans[300:], outside):  # A hundred are sent twice.
        post(client, batch)

    answer = ask(client, service="shop").json()
    assert (answer["selected"], answer["others"]) == (counts[True, None], counts[False, None])
    found = {(row["scope"], row["key"], row["value"]): row for row in answer["differences"]}
    assert list(found) == [("resource", "pod", "c"), ("span", "miss", "true")]
    for value, row in found.items():
        assert (row["selected"], row["others"]) == (counts[True, value], counts[False, value])


def test_the_score_is_newcombes_and_a_side_may_be_empty(client):
    # 56 of 70 against 48 of 80, whose 95% interval is from 0.0524 to 0.3339.
    sides = [(900 * MS, n < 56) for n in range(70)] + [(MS, n < 48) for n in range(80)]
    post(client, [span(trace_id(1), duration=d, attributes={"cold": c}) for d, c in sides])
    [row] = ask(client, select="@duration > 100ms").json()["differences"]
    assert (row["value"], row["score"]) == ("true", pytest.approx(0.0524, abs=1e-4))

    for select, selected in (("@duration > 1h", 0), ("cold", 150)):
        answer = ask(client, select=select).json()
        assert (answer["differences"], answer["selected"]) == ([], selected)
    assert "expected a value" in ask(client, select="cold =").json()["detail"]
    assert "limit must be from 1" in ask(client, limit=0).json()["detail"]
