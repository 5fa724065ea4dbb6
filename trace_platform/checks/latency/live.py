"""Questions for the live lake, about a sample of its traces and its newest hour."""

from trace_platform import times
from trace_platform.checks.latency.meter import Allowance, Scenario
from trace_platform.checks.sampling import sample_traces
from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.lake import Lake
from trace_platform.settings.kinds import MIB
from trace_platform.spans.canaries import users_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import HOUR, MINUTE
from trace_platform.workloads.questions import Question, stats_target


def live_scenario(lake: Lake, kind: str, table: str) -> Scenario:
    """The questions of one kind, which this table serves. The lake must have spans."""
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
    questions = [Question(target, lambda reply: reply.expect(200)) for target in targets]
    allowance = Allowance() if kind == "lookup" else _for_underived_spans(lake, table)
    return Scenario(f"live_{kind}", questions, allowance=allowance)


def _for_underived_spans(lake: Lake, table: str) -> Allowance:
    """A query also reads the spans that await deriving, and the rest of their traces.

    A healthy lake always has some. Those that are overdue earn nothing.
    """
    covered = covered_version(lake.catalog.snapshot(table))
    overdue_ms = times.micros(lake.clock() - lake.settings.gate_freshness) // 1000
    underived = users_files(newer_files(lake.catalog.snapshot(TRACE_SPANS), covered))
    if not (files := [file for file in underived if file.modified_ms >= overdue_ms]):
        return Allowance()
    size = sum(file.size for file in files)
    return Allowance(
        requests=16 + 4 * len(files) + size // MIB,
        bytes=16 * MIB + 4 * size,
        round_trips=6 + len(files) // 8,
        floors=10 + len(files) + 10 * size // MIB,
    )
