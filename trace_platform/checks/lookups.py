"""Whether bounds lead a lookup to every span of its trace."""

import heapq
from collections import Counter

import pyarrow as pa

from trace_platform import times
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.checks.sampling import SampledTrace, sample_traces
from trace_platform.errors import NotFoundError
from trace_platform.lake import Lake
from trace_platform.query.traces.lookup import find_trace
from trace_platform.runtime import Platform
from trace_platform.spans.reading import read_distinct
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.storage.scan.pruning import file_may_match
from trace_platform.tables.trace_spans import TRACE_SPANS

_COLUMNS = ("span_id", "start_time", "start_time_nanos", "duration_ns", "service_name", "span_name")


def check_fast_path(platform: Platform) -> Verdict:
    if not (traces := sample_traces(platform.lake)):
        return skipped("the lake has no spans")
    violations = [
        Violation(t.trace_id, fault) for t in traces if (fault := _fault(platform.lake, t))
    ]
    figures = {
        "sample_size": len(traces),
        "traces": len(traces),
        "offending_traces": len(violations),
    }
    if not violations:
        detail = f"{len(traces)} sampled traces are the same by fast path and by fallback."
        return Verdict(passed=True, detail=detail, figures=figures)
    detail = (
        f"{len(violations)} of {len(traces)} sampled traces come back wrong: {violations[0]}. "
        "Run `trace-platform rebuild` to record the bounds again."
    )
    return Verdict(passed=False, detail=detail, figures=figures, violations=violations)


def _fault(lake: Lake, sampled: SampledTrace) -> str | None:
    try:
        fast = find_trace(lake.catalog, lake.spans, sampled.trace_id)
    except NotFoundError:
        return "is stored, but a lookup does not find it"
    if fast.partial:
        return None
    found = _counted(fast.spans)
    if lake.catalog.snapshot(TRACE_SPANS).file_count <= lake.settings.gate_sample_files:
        scanned, whole = (
            find_trace(lake.catalog, lake.spans, sampled.trace_id, use_bounds=False).spans,
            True,
        )
    else:
        scanned, whole = _scan_nearby(lake, sampled), False
    if fast.searched_from:
        searched = Between("start_time", times.micros(fast.searched_from), times.END_OF_TIME)
        scanned, whole = filtered(scanned, [searched], _COLUMNS), False
    expected = _counted(scanned)
    if expected - found or (whole and found - expected):
        return f"has {found.total():,} spans by fast path and {expected.total():,} by fallback"
    return None


def _scan_nearby(lake: Lake, sampled: SampledTrace) -> pa.Table:
    """The fallback, over only the files nearest in time: it would read every footer."""
    snapshot, at = lake.catalog.snapshot(TRACE_SPANS), sampled.seen_at
    probe = OneOf("trace_id", [sampled.trace_id])
    nearest = heapq.nsmallest(
        lake.settings.gate_sample_files,
        (file for file in snapshot.files() if file_may_match(probe, file)),
        key=lambda file: max((span := file.time_span(TRACE_SPANS))[0] - at, at - span[1]),
    )
    return read_distinct(lake.scanner, lake.scanner.plan(snapshot, probe, among=nearest), _COLUMNS)


def _counted(spans: pa.Table) -> Counter[tuple[object, ...]]:
    return Counter(zip(*(spans[name].to_pylist() for name in _COLUMNS), strict=True))
