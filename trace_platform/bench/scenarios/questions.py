"""The benchmark's questions in the HTTP API's terms, each with the check of its answer."""

from collections.abc import Callable, Iterator
from datetime import datetime
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

from trace_platform import times
from trace_platform.bench.data.truth import (
    PAGE,
    QUANTILES,
    Bucket,
    Dashboard,
    Probe,
    Search,
    SpanFacts,
    Truth,
)
from trace_platform.bench.sampling import Question
from trace_platform.bench.server import Reply, Server


def lookup(probe: Probe, fact: Callable[[Any], str] = itemgetter("key")) -> Question:
    """`fact` gives what the probe's digest holds of an attribute in OTLP/JSON."""
    target = f"/v1/traces/{probe.trace_id}"
    return Question(target, lambda reply: probe.check(_spans(reply.json(), fact)))


def miss(trace_id: str) -> Question:
    return Question(f"/v1/traces/{trace_id}", lambda reply: reply.expect(404))


def dashboard(truth: Truth, true: Dashboard) -> Question:
    target = stats_target(truth.start, truth.end, truth.step, true.service)
    return Question(target, lambda reply: true.check(buckets(reply)))


def search(truth: Truth, true: Search) -> Question:
    attribute = {"where": f'{true.key} = "{true.value}"'}
    conditions = {"newest": {}, "service": {"service": true.value}, "errors": {"errors": "true"}}
    query = window(truth.start, truth.end) | conditions.get(true.kind, attribute)
    return Question(
        f"/v1/traces?{urlencode(query)}&limit={PAGE}",
        lambda reply: true.check([trace["trace_id"] for trace in reply.json()["traces"]]),
    )


def stats_target(start: int, end: int, step: int | None, service: str | None) -> str:
    query = window(start, end)
    if step:
        query["step"] = f"{step // times.MINUTE}m"
    if service is not None:
        query["service"] = service
    return f"/v1/stats/spans?{urlencode(query)}"


def buckets(reply: Reply) -> dict[int, Bucket]:
    return {
        times.micros(datetime.fromisoformat(row["time"])): Bucket(
            row["count"], row["errors"], tuple(row[f"p{percent}_ns"] for percent in QUANTILES)
        )
        for row in reply.json()["rows"]
        if row["count"]
    }


def stored_spans(server: Server, service: str | None = None) -> int:
    """Distinct spans of any time."""
    reply = server.get(stats_target(0, times.END_OF_TIME, None, service))
    return sum(row["count"] for row in reply.json()["rows"])


def window(start: int, end: int) -> dict[str, str]:
    first, last = (times.rfc3339(times.from_micros(moment)) for moment in (start, end))
    return {"start": first, "end": last}


def _spans(document: Any, fact: Callable[[Any], str]) -> Iterator[SpanFacts]:
    for resource in document["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            start, end = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
            facts = [fact({"key": ""} | attribute) for attribute in span.get("attributes", ())]
            yield span["spanId"], start, end - start, span.get("name", ""), facts
