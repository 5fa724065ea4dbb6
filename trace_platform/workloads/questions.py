"""The benchmark's questions in the HTTP API's terms, each with the check of its answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

import orjson

from trace_platform import times
from trace_platform.workloads.truth import (
    PAGE,
    QUANTILES,
    Bucket,
    Dashboard,
    ExpectedSearch,
    Probe,
    SpanFacts,
    Truth,
    WrongAnswerError,
)


@dataclass(frozen=True)
class Reply:
    """An HTTP answer, kept so that it can be checked after the timing has ended."""

    target: str
    status: int
    body: bytes

    def expect(self, status: int) -> None:
        if self.status != status:
            raise WrongAnswerError(
                f"{self.target} was answered with {self.status}, not {status}: {self.body[:400]!r}"
            )

    def json(self) -> Any:
        self.expect(200)
        return orjson.loads(self.body)


@dataclass(frozen=True)
class Question:
    """A GET request to time, with the check of its answer."""

    target: str
    check: Callable[[Reply], None]


def lookup(probe: Probe, fact: Callable[[Any], str] = itemgetter("key")) -> Question:
    """`fact` gives what the probe's digest holds of an attribute in OTLP/JSON."""
    target = f"/v1/traces/{probe.trace_id}"
    return Question(target, lambda reply: probe.check(spans_in(reply.json(), fact)))


def miss(trace_id: str) -> Question:
    return Question(f"/v1/traces/{trace_id}", lambda reply: reply.expect(404))


def dashboard(truth: Truth, true: Dashboard) -> Question:
    target = stats_target(truth.start, truth.end, truth.step, true.service)
    return Question(target, lambda reply: true.check(buckets(reply)))


def search(truth: Truth, true: ExpectedSearch) -> Question:
    attribute = {"where": f'{true.key} = "{true.value}"'}
    conditions = {
        "newest": {},
        "service": {"service": true.value},
        "absent_service": {"service": true.value},
        "errors": {"errors": "true"},
        "substring": {"where": f'span:{true.key} ~ "{true.value}"'},
        "comparison": {"where": f"span:{true.key} > {true.value}"},
        "long_span": {"where": f"@duration > {true.value}s", "match": "span"},
    }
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


def window(start: int, end: int) -> dict[str, str]:
    first, last = (times.rfc3339(times.from_micros(moment)) for moment in (start, end))
    return {"start": first, "end": last}


def spans_in(document: Any, fact: Callable[[Any], str]) -> Iterator[SpanFacts]:
    """Of a trace in OTLP/JSON."""
    for resource in document.get("resourceSpans", ()):
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            start, end = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
            facts = [fact({"key": ""} | attribute) for attribute in span.get("attributes", ())]
            yield span["spanId"], start, end - start, span.get("name", ""), facts
