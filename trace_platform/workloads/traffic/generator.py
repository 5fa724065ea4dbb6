"""Seeded traffic from an imaginary shop and its AI assistant, as OTLP requests."""

import random
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.errors import InvalidInputError
from trace_platform.workloads.traffic.agents import Assistant
from trace_platform.workloads.traffic.fleet import PRODUCTION, STAGING, Fleet, Pod
from trace_platform.workloads.traffic.shop import Shop
from trace_platform.workloads.traffic.spans import Recorded, SimulatedError, Trace

_STAGING_SHARE = 0.05


class Traffic:
    """Generates OTLP requests of the shop's and the assistant's traces.

    The same seed and the same calls give the same bytes, ids included. `genai_share` is the share
    of traces that are a turn of the assistant.
    """

    def __init__(self, seed: int = 0, genai_share: float = 0.05) -> None:
        if not 0 <= genai_share <= 1:
            raise InvalidInputError(f"The GenAI share must be from 0 to 1, not {genai_share}.")
        self._rng = random.Random(seed)
        self._genai_share = genai_share
        self._production = _Environment(PRODUCTION)
        self._staging = _Environment(STAGING)

    def request(self, start_ns: int, end_ns: int, *, traces: int) -> ExportTraceServiceRequest:
        """Whole traces whose roots start in `[start_ns, end_ns)`. The last may end after it."""
        if not 0 <= start_ns < end_ns:
            raise InvalidInputError(f"No trace can start from {start_ns} to {end_ns} ns.")
        starts = sorted(self._rng.randrange(start_ns, end_ns) for _ in range(traces))
        return _export(span for start in starts for span in self._play(start))

    def _play(self, start_ns: int) -> list[Recorded]:
        rng = self._rng
        environment = self._staging if rng.random() < _STAGING_SHARE else self._production
        actor = environment.assistant if rng.random() < self._genai_share else environment.shop
        trace = Trace(rng.randbytes(16), start_ns, environment.fleet, rng)
        with suppress(SimulatedError):
            actor.play(trace)
        return trace.spans


class _Environment:
    def __init__(self, name: str) -> None:
        # Not the traffic's seed: traffic from several seeds should come from the same pods.
        self.fleet = Fleet(name, random.Random(name))
        self.shop = Shop()
        self.assistant = Assistant()


def _export(spans: Iterable[Recorded]) -> ExportTraceServiceRequest:
    grouped: dict[Pod, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for recorded in spans:
        grouped[recorded.pod][recorded.scope].append(recorded.span)
    request = ExportTraceServiceRequest()
    for pod, scopes in grouped.items():
        resource_spans = request.resource_spans.add(resource=pod.resource)
        for name, members in scopes.items():
            scope = InstrumentationScope(name=f"shop.instrumentation.{name}", version="1.4.0")
            resource_spans.scope_spans.add(scope=scope, spans=members)
    return request
