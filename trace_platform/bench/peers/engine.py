"""What each peer can be asked. A peer lives in a worker, with its table open throughout."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

import pyarrow as pa

from trace_platform.bench.sampling import Timing, timed
from trace_platform.workloads.oracle import span_facts
from trace_platform.workloads.truth import Bucket, Dashboard, Probe, SpanFacts, Truth

PARALLEL_REQUESTS = 64
"""As many as the product keeps in flight. Most engines default to one for each core."""
LONGEST_QUERY_SECONDS = 60
"""A peer's query is then stopped."""


class PeerEngine(ABC):
    """The base of the other query engines that the product is measured against."""

    name: ClassVar[str]
    variables: ClassVar[Mapping[str, str]] = {}
    """Settings that only the environment can give."""

    @abstractmethod
    def open(self, place: str) -> None:
        """Use the table at this URL or path from now on."""

    @abstractmethod
    def trace(self, trace_id: str) -> pa.Table:
        """Every column of the trace's spans."""

    @abstractmethod
    def buckets(self, start: int, end: int, step: int, service: str | None) -> pa.Table:
        """`bucket` in microseconds, `spans` and `errors`, beside the mean and three percentiles."""

    def facts(self, spans: pa.Table) -> Iterable[SpanFacts]:
        return span_facts(spans)

    def time_lookup(self, probe: Probe) -> Timing:
        timing, spans = timed(lambda: self.trace(probe.trace_id))
        probe.check(self.facts(spans))
        return timing

    def time_dashboard(self, truth: Truth, dashboard: Dashboard) -> Timing:
        """Percentiles go unchecked: each engine may use its quickest kind, however rough."""
        window = (truth.start, truth.end, truth.step)
        timing, rows = timed(lambda: self.buckets(*window, dashboard.service))
        dashboard.check({r["bucket"]: Bucket(r["spans"], r["errors"]) for r in rows.to_pylist()})
        return timing
