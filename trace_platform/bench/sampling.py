"""Timing calls, and matching them with what the proxy saw."""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeVar

from trace_platform.bench.proxy import Proxy, TimedRequest, serial_round_trips
from trace_platform.bench.results import Measurement
from trace_platform.bench.server import Client, Server
from trace_platform.bench.services import BUCKET
from trace_platform.bench.usage import cpu_seconds, peak_memory
from trace_platform.workloads.questions import Question
from trace_platform.workloads.store_requests import FLOOR_BYTES

T = TypeVar("T")

_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Timing:
    """When one sample began and ended, by `time.monotonic()`, which all processes share."""

    start: float
    end: float


def timed(call: Callable[[], T]) -> tuple[Timing, T]:
    start = time.monotonic()
    result = call()
    return Timing(start, time.monotonic()), result


def elapsed(timings: Sequence[Timing]) -> float:
    """Seconds from the first start to the last end."""
    return max(each.end for each in timings) - min(each.start for each in timings)


def ask(server: Server, question: Question) -> Timing:
    """From before the request's first byte until the answer's last. The check is not timed."""
    timing, reply = timed(lambda: server.get(question.target))
    question.check(reply)
    return timing


def ask_together(server: Server, questions: Sequence[Question], clients: int) -> list[Timing]:
    """Answers are checked at the end, so that checking one does not delay another."""
    with ThreadPoolExecutor(clients) as pool:
        answers = list(pool.map(lambda each: timed(lambda: server.get(each.target)), questions))
    for question, (_, reply) in zip(questions, answers, strict=True):
        question.check(reply)
    return [timing for timing, _ in answers]


def within(seconds: float, items: Iterable[T], *, fewest: int = _FEWEST_SAMPLES) -> Iterator[T]:
    deadline = time.monotonic() + seconds
    for index, item in enumerate(items):
        if index >= fewest and time.monotonic() > deadline:
            return
        yield item


def summarize(
    name: str, timings: Sequence[Timing], requests: Sequence[TimedRequest], *, alone: bool = True
) -> Measurement:
    """With `alone`, nothing else used the proxy during a sample, so its requests are known."""
    round_trips = None
    if alone:
        ordered = sorted(requests, key=lambda request: request.start)
        starts = [request.start for request in ordered]
        own = [ordered[bisect_left(starts, t.start) : bisect_left(starts, t.end)] for t in timings]
        round_trips = max(map(serial_round_trips, own))
        requests = [request for some in own for request in some]
    millis, count = sorted((each.end - each.start) * 1000 for each in timings), len(timings)
    p50, p95, p99 = (round(millis[math.ceil(count * p / 100) - 1], 3) for p in (50, 95, 99))
    kinds = Counter[str](request.kind for request in requests)
    return Measurement(
        name=name,
        samples=count,
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        requests=round(len(requests) / count, 3),
        requests_by_kind={kind: round(kinds[kind] / count, 3) for kind in sorted(kinds)},
        round_trips=round_trips,
        bytes=round(sum(request.bytes for request in requests) / count),
    )


class Meter:
    """Takes the samples of one row, on one server or on several in turn."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self.timings: list[Timing] = []
        self.cpu_seconds = 0.0
        """Of the servers, over all the samples."""
        self._requests: list[TimedRequest] = []
        self._counted = Counter[tuple[str, ...]]()
        self._memory = 0

    def watch(self, server: Server, sample: Callable[[], Iterable[Timing]]) -> "Meter":
        before = server.metrics()
        self._proxy.reset()
        idle = cpu_seconds(server.pid)
        self.timings += sample()
        self.cpu_seconds += cpu_seconds(server.pid) - idle
        self._requests += self._proxy.requests()
        self._counted += server.metrics() - before
        self._memory = max(self._memory, peak_memory(server.pid))
        return self

    def ask(self, server: Server, questions: Iterable[Question]) -> "Meter":
        return self.watch(server, lambda: [ask(server, question) for question in questions])

    def row(self, name: str, *, alone: bool = True) -> Measurement:
        counted, rates = self._counted, {}
        for cache in sorted({key[1] for key in counted if key[0] == "cache_events"}):
            hits, *misses = (
                counted["cache_events", cache, e] for e in ("hit", "miss", "stale_miss")
            )
            if asked := hits + sum(misses):
                rates[cache] = round(hits / asked, 4)
        return replace(
            summarize(name, self.timings, self._requests, alone=alone),
            cache_hit_rates=rates,
            outcomes={key[1]: count for key, count in counted.items() if key[0] == "lookups"},
            request_refreshes=counted["snapshot_refreshes", "request"],
            peak_memory_bytes=self._memory,
        )


def measure_floor(proxy: Proxy, samples: int) -> Measurement:
    """One small GET on an open connection. Signing it is not timed."""
    target, body, store = f"/{BUCKET}/floor", bytes(FLOOR_BYTES), proxy.front
    with closing(Client(store.port)) as client:
        client.request("PUT", target, body, store.signed_headers("PUT", target, body)).expect(200)
        headers = store.signed_headers("GET", target)
        proxy.reset()
        gets = [timed(lambda: client.request("GET", target, None, headers)) for _ in range(samples)]
    for _, reply in gets:
        reply.expect(200)
    return summarize("floor", [timing for timing, _ in gets], proxy.requests())
