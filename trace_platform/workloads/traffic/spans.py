"""Plays out a trace on a simulated clock, so that a scenario reads like instrumented code."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from trace_platform.ingest.formats import tagged
from trace_platform.workloads.traffic.fleet import Fleet, Pod, Service

Attributes = Mapping[str, tagged.Value]

_SPREAD = 0.45
# A few steps meet a pause or a cold cache, which gives the tail that a log-normal alone lacks.
_SLOW_SHARE = 0.004
_SLOW_FACTORS = (4, 20)
_SAMPLED = 1


class SimulatedError(Exception):
    """Fails a simulated call. Each span that it passes through is marked as failed."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(message)
        self.type_name = type_name


@dataclass(frozen=True)
class Recorded:
    """A span, with the pod and instrumentation scope under which it is exported."""

    pod: Pod
    scope: str
    span: Span


@dataclass(frozen=True)
class Trace:
    """Collects the spans of one trace while it is played."""

    trace_id: bytes
    start_ns: int
    fleet: Fleet
    rng: random.Random
    spans: list[Recorded] = field(default_factory=list)

    def root(
        self, service: Service, scope: str, name: str, kind: Span.SpanKind.ValueType
    ) -> "Step":
        return Step(self, None, self.fleet.pick(service, self.rng), scope, name, kind)


class Step:
    """An open span. Its clock advances with its work, and with each child that it waits for."""

    def __init__(
        self,
        trace: Trace,
        parent: "Step | None",
        pod: Pod,
        scope: str,
        name: str,
        kind: Span.SpanKind.ValueType,
    ) -> None:
        self.rng = trace.rng
        self.now: int = parent.now if parent else trace.start_ns
        self.span: Span = Span(
            trace_id=trace.trace_id,
            span_id=self.rng.randbytes(8),
            parent_span_id=parent.span.span_id if parent else b"",
            name=name,
            kind=kind,
            flags=_SAMPLED,
            start_time_unix_nano=self.now,
        )
        self._trace = trace
        self._parent = parent
        self._pod = pod
        trace.spans.append(Recorded(pod, scope, self.span))

    def child(
        self,
        scope: str,
        name: str,
        kind: Span.SpanKind.ValueType = Span.SPAN_KIND_INTERNAL,
        service: Service | None = None,
    ) -> "Step":
        """A span in the same pod, or in a pod of `service`."""
        self.work(0.05)
        pod = self._trace.fleet.pick(service, self.rng) if service else self._pod
        return Step(self._trace, self, pod, scope, name, kind)

    def set(self, attributes: Attributes) -> None:
        self.span.attributes.extend(tagged.attributes(attributes.items()))

    def event(self, name: str, attributes: Attributes) -> None:
        self.span.events.add(
            name=name, time_unix_nano=self.now, attributes=tagged.attributes(attributes.items())
        )

    def work(self, median_ms: float) -> None:
        milliseconds = median_ms * self.rng.lognormvariate(0, _SPREAD)
        if self.rng.random() < _SLOW_SHARE:
            milliseconds *= self.rng.uniform(*_SLOW_FACTORS)
        self.now += round(milliseconds * 1e6)

    def may_fail(self, probability: float, type_name: str, message: str) -> None:
        if self.rng.random() >= probability:
            return
        service = self._pod.service.name
        stack = f"{type_name}: {message}\n  at {service}.handle\n  at {service}.serve"
        self.event(
            "exception",
            {
                "exception.type": type_name,
                "exception.message": message,
                "exception.stacktrace": stack,
            },
        )
        raise SimulatedError(type_name, message)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, SimulatedError):
            self.span.status.CopyFrom(Status(code=Status.STATUS_CODE_ERROR, message=str(error)))
            self.set({"error.type": error.type_name})
        self.work(0.03)
        self.span.end_time_unix_nano = self.now
        # Nobody waits for the consumer of a message.
        if self._parent and self.span.kind != Span.SPAN_KIND_CONSUMER:
            self._parent.now = max(self._parent.now, self.now)
