"""Which metrics the rollups of `span_metrics` can answer, and reading their rows for one."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.grains import GrainCover
from trace_platform.query.planner.segments import Corrected, Raw, Reason
from trace_platform.query.traceql.evaluation.batch import Projection
from trace_platform.query.traceql.evaluation.span_sets import relates_spans
from trace_platform.query.traceql.language.syntax import DURATION, OverTime, fields_of
from trace_platform.query.traceql.metrics.series import Steps
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, Expression, any_of, columns_of
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.span_metrics import LEVELS, RESOLUTIONS, SPAN_METRICS
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import MINUTE, micros

_MEASURES = {
    "rate": ("count",),
    "count_over_time": ("count",),
    "sum_over_time": ("count", "duration_sum_ns"),
    "avg_over_time": ("count", "duration_sum_ns"),
    "quantile_over_time": ("histogram_buckets", "histogram_counts"),
}


@dataclass(frozen=True)
class RolledUp:
    """A window's spans, each in exactly one of three forms."""

    rows: pa.Table | None
    underived: list[NewSpans]
    """Spans of the same times as the rows, which the rows do not count yet."""
    rest: list[Range]
    """The times that only spans can answer."""


def rolled_up(
    rollups: DerivedTableReader, metric: OverTime, selection: Expression, steps: Steps
) -> RolledUp:
    keys = Projection.of(fields_of(metric.spans, *metric.by), *columns_of(selection))
    level = next((name for name, kept in LEVELS.items() if {*keys.columns} <= {*kept}), None)
    measurable = metric.function in _MEASURES and metric.operand in (None, DURATION)
    width = steps.width if steps.count > 1 else None
    answerable = level and measurable and not keys.attributes and not relates_spans(metric)
    if not answerable or (width or 0) % MINUTE:
        rollups.fall_back("step" if answerable else "filter")
        return RolledUp(None, [], [(steps.start, steps.end)])

    segments = rollups.segments(steps.start, steps.end)
    raw = [each for each in segments if isinstance(each, Raw)]
    stored = merged((each.start, each.end) for each in segments if each not in raw)
    cover = GrainCover.of(stored, width)
    columns = ["time", *keys.columns, *_MEASURES[metric.function]]
    columns += ["grain", "overflow"] if "span_name" in keys.columns else []
    schema = pa.schema(map(SPAN_METRICS.file_schema.field, columns))
    rows = gather(rollups.stored(*cover.filters(f"/{level}"), columns=columns), schema)

    # A name may hide in an overflow row, so the times that have one are counted from spans.
    if overflowing := merged(_overflowing(rows)):
        holes = any_of(Between("time", *hole) for hole in overflowing)
        rows = rows.filter(pc.invert(matches(rows, holes)))
    rest: list[tuple[int, int, Reason]] = [(each.start, each.end, each.reason) for each in raw]
    rest += [(*each, "overflow") for each in overflowing]
    rest += [(*each, "ragged_edge") for each in cover.ragged]
    for start, end, reason in rest:
        if rollups.freshness.span_files(start, end):
            rollups.fall_back(reason)

    ranges = merged((start, end) for start, end, _ in rest)
    corrected = [(each.start, each.end) for each in segments if isinstance(each, Corrected)]
    underived = [rollups.freshness.underived(*each) for each in without(corrected, ranges)]
    if underived:
        rollups.fall_back("not_derived")
    return RolledUp(rows, underived, ranges)


def _overflowing(rows: pa.Table) -> Iterator[Range]:
    if "overflow" in rows.column_names:
        for row in rows.select(["grain", "time"]).filter(rows["overflow"]).to_pylist():
            start = micros(row["time"])
            yield start, start + RESOLUTIONS[row["grain"].partition("/")[0]]
