"""Sends the demo's traffic to a server, as an application would: some history, then live."""

import logging
import random
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform import times
from trace_platform.errors import UnavailableError
from trace_platform.local.demo import samples
from trace_platform.workloads.traffic.generator import Traffic

HISTORY = 3 * times.HOUR
_TRACES_A_SECOND = 0.5
_GENAI_SHARE = 0.1
_HISTORY_STEP = 10 * times.MINUTE
_LIVE_STEP_SECONDS = 3
_PROTOBUF = {"Content-Type": "application/x-protobuf"}
_log = logging.getLogger(__name__)


class Feeder:
    """Keeps a server supplied with demo traces: some history first, and then live traffic.

    `progress` holds the time that traffic has reached, so that a restart only fills the gap.
    """

    def __init__(self, client: httpx.Client, progress: Path, clock: times.Clock = times.now):
        self._client, self._progress, self._clock = client, progress, clock
        # Each start has its own seed, or it would send the last one's trace ids again.
        seed = times.micros(clock())
        self._traffic, self._rng = Traffic(seed, _GENAI_SHARE), random.Random(seed)
        self._reached = 0
        with suppress(OSError, ValueError):
            self._reached = min(int(progress.read_text()), seed)

    def begin(self) -> str:
        """Sends a few traces and the samples. Gives the id of the trace with the most spans."""
        now = times.micros(self._clock())
        request = self._traffic.request((now - times.MINUTE) * 1000, now * 1000, traces=30)
        self._send(request)
        sizes = Counter(
            span.trace_id.hex()
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        )
        try:
            samples.save_ratings(self._client, list(sizes))
            samples.save_scenarios(self._client)
        except httpx.HTTPError as error:  # The traces are worth showing without them.
            _log.warning("Could not save the demo's samples", extra={"cause": str(error)})
        return sizes.most_common(1)[0][0]

    def catch_up(self, stop: threading.Event) -> None:
        """Send the traffic of the time since the last, or of the last few hours."""
        now = times.micros(self._clock())
        for start in range(max(self._reached, now - HISTORY), now, _HISTORY_STEP):
            if stop.is_set():
                return
            end = min(start + _HISTORY_STEP, now)
            traces = int((end - start) / times.SECOND * _TRACES_A_SECOND + self._rng.random())
            if traces:
                self._send(self._traffic.request(start * 1000, end * 1000, traces=traces))
            self._reached = end
            self._progress.write_text(str(end))

    def run(self, stop: threading.Event) -> None:
        """Until `stop`. What the server could not take is made up for in the next step."""
        complaint = None
        while not stop.is_set():
            try:
                self.catch_up(stop)
                complaint = None
            except (UnavailableError, OSError) as error:
                if str(error) != complaint and not stop.is_set():
                    _log.warning("The demo's traffic is held up", extra={"cause": str(error)})
                complaint = str(error)
            stop.wait(_LIVE_STEP_SECONDS)

    def _send(self, request: ExportTraceServiceRequest) -> None:
        body = request.SerializeToString()
        try:
            self._client.post("/v1/traces", content=body, headers=_PROTOBUF).raise_for_status()
        except httpx.HTTPError as error:
            raise UnavailableError(f"The server did not take the demo's traces: {error}") from error
