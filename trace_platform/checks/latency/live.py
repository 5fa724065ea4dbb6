"""Questions for the live lake, about a sample of its traces and its newest hour."""

from trace_platform import times
from trace_platform.bench.sampling import Question
from trace_platform.bench.scenarios.questions import stats_target
from trace_platform.checks.latency.meter import Scenario
from trace_platform.checks.sampling import sample_traces, users_files
from trace_platform.lake.lake import Lake
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import HOUR, MINUTE


def live_scenario(lake: Lake, kind: str) -> Scenario:
    """The lake must have spans."""
    ends = [file.time_span(TRACE_SPANS)[1] for file in users_files(lake.snapshot(TRACE_SPANS))]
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
