"""Asking a server questions, and recording what each costs the object store."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from trace_platform.checks.context import open_check_context
from trace_platform.runtime import Platform
from trace_platform.settings import Settings
from trace_platform.storage.store import StoreRequest
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.store_requests import FLOOR_BYTES, TimedRequest, serial_round_trips

Get = Callable[[str], Reply]
Serve = Callable[[Platform], AbstractContextManager[Get]]
"""Gives a way to ask the HTTP API of a platform, in this process."""

LEAST_REQUEST_SECONDS = 0.03
_SPIN_SECONDS = 0.01
_UNDISTURBED = {
    **dict.fromkeys(("ingest_tokens", "read_tokens", "admin_tokens"), ()),
    **dict.fromkeys(("result_cache_size", "range_cache_size"), 0),
    **dict.fromkeys(("warmup_window", "warmup_derived_window"), timedelta(0)),
    "server_role": "all",
}


@dataclass(frozen=True)
class Allowance:
    """What a question may cost on top of its budget and baseline."""

    requests: float = 0
    bytes: int = 0
    round_trips: int = 0
    floors: float = 0


@dataclass(frozen=True)
class Scenario:
    """Questions of one kind, which are measured together."""

    name: str
    questions: Sequence[Question]
    cold: bool = False
    """No footer is cached, so each file that a question considers costs a request."""
    allowance: Allowance = field(default_factory=Allowance)


@dataclass(frozen=True)
class Sample:
    """What asking one question once took."""

    ms: float
    requests: Sequence[TimedRequest]


@dataclass
class Readings:
    """A scenario's samples. Noise only adds time, so each question is judged by its best one."""

    samples: list[list[Sample]]
    """Of each question."""
    floors_ms: list[float] = field(default_factory=list)
    slowdowns: list[float] = field(default_factory=list)
    refreshes: int = 0
    """Requests to a Delta log."""

    @property
    def requests(self) -> float:
        return statistics.mean(len(some[-1].requests) for some in self.samples)

    @property
    def bytes(self) -> float:
        return statistics.mean(sum(r.bytes for r in some[-1].requests) for some in self.samples)

    @property
    def round_trips(self) -> int:
        return max(min(serial_round_trips(s.requests) for s in some) for some in self.samples)

    @property
    def ms(self) -> float:
        return statistics.median(min(sample.ms for sample in some) for some in self.samples)

    @property
    def floor_ms(self) -> float:
        return min(self.floors_ms)

    @property
    def slowdown(self) -> float:
        """How many times longer than its CPU time some plain computing took."""
        return max(1.0, statistics.mean(self.slowdowns))


class Meter:
    """Asks a server the questions of a scenario, and records their times and requests."""

    def __init__(self, platform: Platform, get: Get) -> None:
        self.platform, self._get = platform, get
        self._requests: list[TimedRequest] = []
        self._least_seconds = 0.0
        platform.lake.store.observers.append(self._observe)

    def begin(self, scenario: Scenario) -> Readings:
        """Ask each question once, untimed: that loads code and footers."""
        readings = Readings([[] for _ in scenario.questions])
        self._least_seconds = 0
        for question in scenario.questions:
            self._ask(scenario, question, readings)
        return readings

    def take_round(self, scenario: Scenario, readings: Readings) -> None:
        """One more sample of each question, and of the floor and the machine beside them."""
        self._least_seconds = LEAST_REQUEST_SECONDS
        file, began = (
            next(self.platform.lake.catalog.snapshot(TRACE_SPANS).files()),
            time.monotonic(),
        )
        self.platform.lake.store.get_range(file.key, 0, min(file.size, FLOOR_BYTES))
        readings.floors_ms.append((time.monotonic() - began) * 1000)
        for question, samples in zip(scenario.questions, readings.samples, strict=True):
            readings.slowdowns.append(_slowdown())
            samples.append(self._ask(scenario, question, readings))

    def _observe(self, request: StoreRequest) -> None:
        # A fast store is slowed to a bucket's pace, so that requests sent together overlap.
        time.sleep(max(0, request.began + self._least_seconds - time.monotonic()))
        times = request.began, time.monotonic()
        self._requests.append(
            TimedRequest(request.operation, request.key, *times, bytes=request.bytes)
        )

    def _ask(self, scenario: Scenario, question: Question, readings: Readings) -> Sample:
        if scenario.cold:
            self.platform.lake.scanner.footer_cache.clear()
        self._requests = []
        began = time.monotonic()
        reply = self._get(question.target)
        sample = Sample((time.monotonic() - began) * 1000, tuple(self._requests))
        question.check(reply)
        readings.refreshes += sum("/_delta_log" in request.key for request in sample.requests)
        return sample


@contextmanager
def open_meter(settings: Settings, serve: Serve) -> Iterator[Meter]:
    """Its server has no cache of answers or data, and does nothing in the background."""
    settings = settings.model_copy(update=_UNDISTURBED)
    with open_check_context(settings, datasets=False) as context, serve(context.platform) as get:
        yield Meter(context.platform, get)


def _slowdown() -> float:
    began, computed = time.monotonic(), time.thread_time()
    while (used := time.thread_time() - computed) < _SPIN_SECONDS:
        pass
    return (time.monotonic() - began) / used
