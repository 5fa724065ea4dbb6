"""Questions for the live lake, about a sample of its traces and its newest hour."""

from trace_platform import times
from trace_platform.checks.latency.meter import Scenario
from trace_platform.checks.sampling import sample_traces
from trace_platform.lake import Lake
from trace_platform.spans.canaries import users_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import HOUR, MINUTE
from trace_platform.workloads.questions import Question, stats_target


def live_scenario(lake: Lake, kind: str) -> Scenario:
    """The lake must have spans."""
    ends = [
        file.time_span(TRACE_SPANS)[1]
        for file in users_files(lake.catalog.snapshot(TRACE_SPANS).files())
    ]
    now = times.micros(lake.clock())
    newest = max((end for end in ends if end <= now + HOUR), default=min(ends))
    end = (newest // MINUTE + 1) * MINUTE
    if kind == "lookup":
        targets = [f"/v1/traces/{trace.trace_id}" for trace in sample_traces(lake)]
    elif kind == "search":
        first, last = (times.rfc3339(times.from_micros(moment)) for moment in (end - HOUR, end))
        targets = [f"/v1/traces?start={first}&end={last}&limit=20"]
    else:
        targets = [stats_target(end - HOUR, end, MINUTE, None)]
    return Scenario(f"live_{kind}", [Question(t, lambda reply: reply.expect(200)) for t in targets])
