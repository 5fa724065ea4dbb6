"""The benchmark's reads on a small fixed lake, for the deployment gate."""

from collections.abc import Mapping
from datetime import timedelta

from trace_platform.bench.options import Options
from trace_platform.bench.prepare import Tell
from trace_platform.bench.results import Report
from trace_platform.bench.run import run
from trace_platform.bench.scales import Effort, Scale, Shape

READS = ("lookup_warm", "lookup_miss", "dashboard_service", "dashboard_all", "search")
_SCALE = Scale(
    "gate",
    Shape(spans=60_000, duration=timedelta(hours=26)),
    # No row may stop early: on a busy machine that would change its mean of requests and bytes.
    Effort(pool_traces=400, lookups=30, queries=9, row_seconds=600),
)


def measure_reads(
    *,
    latency_ms: float = 30,
    settings: Mapping[str, str] | None = None,
    tell: Tell = lambda step: None,
) -> Report:
    """The same traces and questions every time, so requests and bytes compare across releases.

    Times move by whole days, which changes bytes a little. `settings` are for the server.
    """
    options = Options(
        scale=_SCALE, scenarios=READS, peers=False, latency_ms=latency_ms, settings=settings or {}
    )
    return run(options, tell)
