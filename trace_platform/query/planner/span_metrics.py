"""Plans a count of spans: which rollup rows answer it, and which spans must be read beside them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.rollups import MEASURES
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.grains import GrainCover
from trace_platform.query.planner.segments import Raw, Reason
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import (
    Between,
    Expression,
    Not,
    any_of,
    columns_of,
    conjuncts,
)
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.span_metrics import LEVELS, RESOLUTIONS, SPAN_METRICS
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import END_OF_TIME, MINUTE, micros


@dataclass(frozen=True)
class SpanCountSources:
    """Between them, these hold each span of a window that passes a condition exactly once."""

    raw: Sequence[Raw]
    """Ranges whose spans must be read, and tested."""
    underived: Sequence[NewSpans] = ()
    """Spans of the other ranges that the rollups lack."""
    rollups: Iterable[pa.Table] = ()
    """Rows that pass, with `time`, the measures and the groups. They are on their way."""


def span_count_sources(
    metrics: DerivedTableReader,
    window: Range,
    step: int | None,
    condition: Expression,
    groups: Collection[str],
) -> SpanCountSources:
    """`metrics` reads `span_metrics`. `groups` are columns of spans."""
    needed = {*groups, *columns_of(condition)}
    level = next((name for name, kept in LEVELS.items() if needed <= set(kept)), None)
    if level is None or (step or 0) % MINUTE:
        metrics.view.thinned.needed_spans(*window)
        return SpanCountSources([Raw(*window, "filter" if level is None else "step")])
    erased = metrics.erased(*window)
    cover = GrainCover.of(without([window], erased), step)
    grains, columns = cover.filters(f"/{level}"), sorted({"time", *groups, *MEASURES.names})
    rollups: Iterable[pa.Table]
    if "span_name" in needed:
        rollups, overflowing = _by_name(metrics, grains, condition, {*columns, *needed})
    else:
        rollups, overflowing = metrics.stored(*grains, *conjuncts(condition), columns=columns), []
    metrics.relies_on_stored(cover.rolled_up)
    unsealed = without(cover.rolled_up, [*overflowing, *metrics.sealed(*window)])
    pending = (metrics.pending(*each) for each in unsealed)
    ranges: dict[Reason, Sequence[Range]] = {
        "overflow": overflowing,
        "erased": erased,
        "ragged_edge": cover.ragged,
    }
    return SpanCountSources(
        raw=[Raw(*each, reason) for reason, some in ranges.items() for each in some],
        underived=[replace(spans, filters=[condition]) for spans in pending if spans],
        rollups=rollups,
    )


def _by_name(
    metrics: DerivedTableReader,
    grains: Sequence[Expression],
    condition: Expression,
    columns: set[str],
) -> tuple[list[pa.Table], list[Range]]:
    """A name may hide in an overflow row, so the buckets that have one are left to spans.

    A sealed date has too few spans for that. Its rows are used, and the answer is partial.
    """
    names = sorted({*columns, "grain", "overflow"})
    unnamed = [each for each in conjuncts(condition) if "span_name" not in columns_of(each)]
    schema = pa.schema(map(SPAN_METRICS.file_schema.field, names))
    rows = gather(metrics.stored(*grains, *unnamed, columns=names), schema)
    overflowing = merged(_buckets(rows.select(["grain", "time"]).filter(rows["overflow"])))
    for each in overflowing:
        metrics.view.thinned.needed_spans(*each)
    overflowing = without(overflowing, metrics.sealed(0, END_OF_TIME))
    outside = Not(any_of(Between("time", *each) for each in overflowing))
    return [filtered(rows, [condition, outside])], overflowing


def _buckets(rollups: pa.Table) -> Iterator[Range]:
    for row in rollups.to_pylist():
        start = micros(row["time"])
        yield start, start + RESOLUTIONS[row["grain"].partition("/")[0]]
