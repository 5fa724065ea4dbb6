"""Running a TraceQL metrics query, over a range of steps or for one instant."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from trace_platform import times
from trace_platform.derive.tables.span_metrics import METRICS
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError, QueryLimitError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.selection import SelectingQuery
from trace_platform.query.traceql.evaluation.span_sets import relates_spans
from trace_platform.query.traceql.language.parser import parse
from trace_platform.query.traceql.language.syntax import (
    CompareAttributes,
    Metric,
    OverTime,
    Rank,
    SeriesArithmetic,
    Threshold,
)
from trace_platform.query.traceql.metrics.over_time import COUNTING, evenly
from trace_platform.query.traceql.metrics.series import Labels, SeriesSet, Steps, combined
from trace_platform.query.traceql.metrics.sources import SeriesSource
from trace_platform.settings import Settings
from trace_platform.storage.scan.budget import refuse
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.trace_spans import ATTRIBUTES, TRACE_SPANS
from trace_platform.telemetry.profile import stage

MAX_EXEMPLARS = 1000
MAX_SAMPLES = 5_000_000
"""In one answer: its series times their steps."""

EXEMPLAR = pa.struct(
    [
        ("time", TIMESTAMP),
        ("trace_id", pa.string()),
        ("span_id", pa.string()),
        ("value", pa.float64()),
    ]
)
SCHEMA = pa.schema(
    [
        ("labels", ATTRIBUTES),
        ("label_types", pa.string()),
        ("values", pa.list_(pa.float64())),
        ("exemplars", pa.list_(EXEMPLAR)),
    ]
)
"""A row for each series. A nil label, and a step without a sample, are null."""

_HINTED_EXEMPLARS = 100
_MOST_AUTOMATIC_STEPS = 240
_AUTOMATIC_STEPS = [
    times.parse_duration(text)
    for text in ("1s", "5s", "15s", "1m", "2m", "5m", "10m", "30m", "1h", "3h", "6h", "12h", "1d")
]


@dataclass(frozen=True, kw_only=True)
class TraceQLMetrics(SelectingQuery):
    """Time series of the spans that start within the window, and that pass the selection too.

    The answer's rows are of `SCHEMA`. Its metadata has `times`: the end of each step.
    """

    q: str
    step: str | timedelta | None = None
    """Like `1m`, or `auto`. The window grows to whole steps. Without one, it is a single step."""
    exemplars: int = 0
    """How many example spans to return at most. A hint in the query overrides it."""

    @property
    def metric(self) -> Metric:
        body = parse(self.q).body
        if not isinstance(body, Metric):
            raise InvalidInputError(
                "This query gives traces. For time series, end it with a function like | rate()."
            )
        return body

    @property
    def snap(self) -> timedelta:
        """A single step must not be stretched, or a rate over the last minutes would sag."""
        return timedelta(seconds=1)

    @property
    def steps(self) -> Steps:
        """Once resolved."""
        start, end = self.window
        width = times.micros(self.step) if isinstance(self.step, timedelta) else max(end - start, 1)
        return Steps(start, width, max((end - start) // width, 1))

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 0 <= self.exemplars <= MAX_EXEMPLARS:
            raise InvalidInputError(f"exemplars must be from 0 to {MAX_EXEMPLARS:,}.")
        query = replace(super().resolved(now, settings), exemplars=self._exemplars())
        if self.step is None:
            return query
        start, end = query.window
        step = _automatic_step(end - start) if self.step == "auto" else self.step
        step = times.parse_duration(step) if isinstance(step, str) else step
        if step < timedelta(milliseconds=1):
            raise InvalidInputError("step must be at least 1ms.")
        width = times.micros(step)
        first, last = start // width, -(-end // width)
        if last - first > (most := settings.max_query_buckets):
            cause = f"The window has {last - first:,} steps; the limit is {most:,}."
            refuse("max_query_buckets", cause, "Use a longer step or a shorter window")
        bounds = times.from_micros(first * width), times.from_micros(last * width)
        return replace(query, step=step, start=bounds[0], end=bounds[1])

    def data_version(self, view: QueryContext) -> Hashable:
        spans = view[TRACE_SPANS]
        derived = self.allow_stale and (view[METRICS.table].version, view[SUMMARIES.table].version)
        # A trace's other spans may be of any date.
        return spans.version if relates_spans(self.metric) else spans.data_version(
            *self.window
        ), derived

    def run(self, view: QueryContext) -> Answer:
        steps = self.steps
        source = SeriesSource(
            view,
            steps,
            self.selection.of_one_span(view.settings.entity_attributes),
            exemplars=self.exemplars,
            extrapolate=parse(self.q).hint("extrapolate") is True,
            allow_stale=self.allow_stale,
        )
        series = _evaluate(self.metric, source, in_arithmetic=False)
        with stage("execute"):
            rows = _rows(series.without_empty(), self.exemplars, view.settings)
        ends = range(steps.start + steps.width, steps.end + 1, steps.width)
        step = times.format_duration(self.step) if isinstance(self.step, timedelta) else None
        metadata = {"step": step, "times": [times.from_micros(end) for end in ends]}
        return Answer(rows, source.metadata() | self.window_metadata() | metadata)

    def _exemplars(self) -> int:
        hint = parse(self.q).hint("exemplars")
        if isinstance(self.metric, CompareAttributes) or hint is False:
            return 0
        if hint is True:
            return self.exemplars or _HINTED_EXEMPLARS
        return min(max(hint, 0), MAX_EXEMPLARS) if isinstance(hint, int) else self.exemplars


def _evaluate(metric: Metric, source: SeriesSource, *, in_arithmetic: bool) -> SeriesSet:
    """A step without spans counts zero of them. But in arithmetic, it has no sample."""
    match metric:
        case Rank(series, count, largest):
            inner = _evaluate(series, source, in_arithmetic=in_arithmetic)
            return inner.ranked(count, largest=largest)
        case Threshold(series, operator, value):
            return _evaluate(series, source, in_arithmetic=in_arithmetic).passing(operator, value)
        case SeriesArithmetic(operator, left, right):
            sides = (
                side if isinstance(side, float) else _evaluate(side, source, in_arithmetic=True)
                for side in (left, right)
            )
            return combined(operator, *sides)
    found = source.series(metric)
    if in_arithmetic or (isinstance(metric, OverTime) and metric.function not in COUNTING):
        return found
    return replace(found, samples=np.nan_to_num(found.samples))


def _rows(series: SeriesSet, exemplars: int, settings: Settings) -> pa.Table:
    count, steps = series.samples.shape
    if count > settings.max_query_rows:
        cause = f"The answer has {count:,} series; the limit is {settings.max_query_rows:,}."
        refuse("max_query_rows", cause, "Group by fewer fields, add topk()")
    if count * steps > MAX_SAMPLES:
        raise QueryLimitError(
            f"The answer has {count:,} series of {steps:,} steps; the limit is {MAX_SAMPLES:,} "
            "samples. Use a longer step, group by fewer fields, or add topk()."
        )
    series = series.sorted()
    examples = _exemplars_of(series, exemplars)
    samples = pa.array(series.samples.ravel(), from_pandas=True)
    columns = [
        [[(label.key, label.text) for label in labels] for labels in series.labels],
        ["".join(label.type for label in labels) for labels in series.labels],
        pa.ListArray.from_arrays(pa.array(np.arange(count + 1) * steps, pa.int32()), samples),
        [examples.get(labels, []) for labels in series.labels],
    ]
    return pa.table(columns, schema=SCHEMA)


def _exemplars_of(series: SeriesSet, limit: int) -> dict[Labels, list[dict[str, Any]]]:
    """Of the samples that are left, spread over time."""
    samples = dict(zip(series.labels, series.samples, strict=True)) if series.exemplars else {}
    left = [
        e
        for e in series.exemplars
        if e.labels in samples and not np.isnan(samples[e.labels][e.step])
    ]
    left.sort(key=lambda exemplar: (exemplar.time, exemplar.span_id))
    found = defaultdict(list)
    for each in (left[at] for at in evenly(len(left), limit)):
        value = samples[each.labels][each.step] if each.value is None else each.value
        ids = {"trace_id": each.trace_id, "span_id": each.span_id}
        found[each.labels].append({"time": each.time, **ids, "value": value})
    return found


def _automatic_step(window: int) -> timedelta:
    """From an hour's window on it is whole minutes, so that rollups can answer."""
    least = timedelta(microseconds=window / _MOST_AUTOMATIC_STEPS)
    if window >= times.HOUR:
        least = max(least, timedelta(minutes=1))
    return next((step for step in _AUTOMATIC_STEPS if step >= least), timedelta(least.days + 1))
