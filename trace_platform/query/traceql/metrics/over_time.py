"""`rate` and the `_over_time` functions: adding batches of spans, or of rollups, into series."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.traceql.evaluation.batch import SpanBatch
from trace_platform.query.traceql.evaluation.span_sets import reduce_by
from trace_platform.query.traceql.evaluation.terms import values_of
from trace_platform.query.traceql.evaluation.values import Indices, Mask, grouped, renumbered
from trace_platform.query.traceql.language.syntax import OverTime, Type
from trace_platform.query.traceql.metrics.series import (
    QUANTILE_LABEL,
    Exemplar,
    Floats,
    Label,
    Labels,
    SeriesSet,
    Steps,
    empty_samples,
    labels_of,
)
from trace_platform.storage.scan.budget import current_budget
from trace_platform.tables import histogram

BUCKET_LABEL = "__bucket"
COUNTING = ("rate", "count_over_time", "histogram_over_time")
"""The functions whose samples count spans, so that a step without any has a zero."""

_GROWTH = 1.02
"""Of the buckets for quantiles. They are those of the rollups, extended to every number."""
_BUCKET_OF_ONE = 40_000
"""Every positive float has a bucket above zero and below twice this. Negative ones mirror them."""
_BUCKETS = 4 * _BUCKET_OF_ONE
_HELD_CELLS = 1_000_000
_LABEL_BYTES = 200


@dataclass(frozen=True, eq=False)
class _Cells:
    """Partial results. A key is a series and a step, and for quantiles a bucket too."""

    keys: NDArray[np.int64]
    counts: Floats
    figures: Floats | None = None
    """The sum, the least or the greatest of what was measured."""

    def merged(self, function: str) -> "_Cells":
        """With each key once."""
        groups, members = grouped([(self.keys, 1)], len(self.keys))
        figures = self.figures
        if figures is not None:
            figures = reduce_by(function, groups, figures, len(members))
        counts = np.bincount(groups, self.counts, len(members)).astype(np.float64)
        return _Cells(self.keys[members], counts, figures)


class OverTimeSeries:
    """Builds the series of one function. It holds partial results, and never a span."""

    def __init__(self, metric: OverTime, steps: Steps) -> None:
        self._metric, self._steps = metric, steps
        self._function = metric.function.removesuffix("_over_time")
        self._reducer = self._function if self._function in ("min", "max") else "sum"
        is_duration = metric.operand is not None and metric.operand.type is Type.DURATION
        self._unit = 1e9 if is_duration else 1.0
        """Durations are measured in nanoseconds, and given in seconds."""
        self._series: dict[Labels, int] = {}
        self._cells: list[_Cells] = []
        self._held, self._merge_at, self._label_bytes = 0, _HELD_CELLS, 0
        self._exemplars: dict[tuple[Labels, int], tuple[float, Exemplar]] = {}

    def add(self, spans: SpanBatch, kept: Mask, weights: Floats | None = None) -> None:
        """A weight says how many spans one stands for."""
        rows, numbers = self._measured(spans, kept)
        cells = self._cells_of(spans, rows, spans.start_micros, numbers)
        counts = np.ones(len(rows)) if weights is None else weights[rows]
        if numbers is None or self._function == "histogram":
            self._hold(_Cells(cells, counts))
        elif self._function == "quantile":
            self._hold(_Cells(cells * _BUCKETS + _bucket_of(numbers), counts))
        else:
            self._hold(
                _Cells(cells, counts, numbers * counts if self._reducer == "sum" else numbers)
            )

    def add_rollups(self, rollups: SpanBatch, kept: Mask) -> None:
        """From rows of `span_metrics`, which can count spans and measure their durations."""
        rows = np.flatnonzero(kept)
        cells = self._cells_of(rollups, rows, np.asarray(rollups.column("time").cast("int64")))
        if self._function == "quantile":
            lists = [
                rollups.column(f"histogram_{name}").take(rows) for name in ("buckets", "counts")
            ]
            buckets, counts = (each.flatten().to_numpy() for each in lists)
            cells = np.repeat(cells, pc.list_value_length(lists[0]).to_numpy())
            ours = _bucket_of(histogram.value_of(np.arange(histogram.BUCKETS)))
            # Few of these keys repeat, and `_quantiles` does not mind those that do.
            self._hold(_Cells(cells * _BUCKETS + ours[buckets], counts.astype(float)), merge=False)
            return
        counts = rollups.column("count").to_numpy()[rows].astype(np.float64)
        sums = None
        if self._metric.operand is not None:
            sums = rollups.column("duration_sum_ns").cast("float64").to_numpy()[rows]
        self._hold(_Cells(cells, counts, sums))

    def offer_exemplars(self, spans: SpanBatch, kept: Mask, limit: int) -> None:
        """Of the spans of a sample, the one with the greatest measure, or duration, is kept."""
        rows, numbers = self._measured(spans, kept)
        cells = self._cells_of(spans, rows, spans.start_micros, numbers)
        scores = spans.durations[rows] if numbers is None else numbers
        scores = -scores if self._function == "min" else scores
        order = np.argsort(scores, kind="stable")
        best = order[grouped([(cells[order], 1)], len(order))[1]]
        best = best[np.argsort(cells[best])][evenly(len(best), limit)]
        labels, ids = list(self._series), spans.table.select(["trace_id", "span_id"])
        for at, span in zip(best.tolist(), ids.take(rows[best]).to_pylist(), strict=True):
            series, step = divmod(int(cells[at]), self._steps.count)
            value = None if numbers is None else float(numbers[at]) / self._unit
            time = int(spans.start_micros[rows[at]])
            exemplar = Exemplar(labels[series], step, time, **span, value=value)
            held = self._exemplars.get((exemplar.labels, step))
            if held is None or held[0] < scores[at]:
                self._exemplars[exemplar.labels, step] = float(scores[at]), exemplar

    def result(self) -> SeriesSet:
        """NaN where a step has no span."""
        if self._function in ("rate", "count") and not self._metric.by:
            self._series.setdefault((), 0)
        cells, labels = self._merged(), list(self._series)
        exemplars = [exemplar for _, exemplar in self._exemplars.values()]
        if self._function == "quantile":
            return self._quantiles(cells, labels, exemplars)
        figures = cells.counts if cells.figures is None else cells.figures / self._unit
        if self._function == "rate":
            figures = figures / (self._steps.width / 1e6)
        counted = cells.counts > 0
        if self._function == "avg":
            figures = figures / np.where(counted, cells.counts, 1)
        samples = empty_samples(len(labels), self._steps)
        samples.flat[cells.keys[counted]] = figures[counted]
        return SeriesSet(labels, samples, exemplars)

    def _measured(self, spans: SpanBatch, kept: Mask) -> tuple[Indices, Floats | None]:
        """The spans that count, and their measures. One whose measure is no number does not."""
        if self._metric.operand is None:
            return np.flatnonzero(kept), None
        numbers = values_of(self._metric.operand, spans).numbers
        rows = np.flatnonzero(kept & np.isfinite(numbers))
        return rows, numbers[rows]

    def _cells_of(
        self,
        batch: SpanBatch,
        rows: Indices,
        times: NDArray[np.int64],
        numbers: Floats | None = None,
    ) -> NDArray[np.int64]:
        fields = [batch.field(field) for field in self._metric.by]
        if len(rows) < len(batch):
            fields, times = [values.take(rows) for values in fields], times[rows]
        columns = [values.groups() for values in fields]
        if self._function == "histogram" and numbers is not None:
            tops = _next_power_of_two(numbers) / self._unit
            columns.append(renumbered(tops.view(np.int64)))
        groups, members = grouped(columns, len(rows))
        rendered = (values.take(members).rendered() for values in fields)
        found = labels_of([field.name for field in self._metric.by], rendered, len(members))
        if len(columns) > len(fields):
            buckets = (Label.of_number(BUCKET_LABEL, top) for top in tops[members])
            found = [(*labels, bucket) for labels, bucket in zip(found, buckets, strict=True)]
        series = np.array([self._number_of(labels) for labels in found], np.int64)
        return np.asarray(series[groups] * self._steps.count + self._steps.of(times))

    def _number_of(self, labels: Labels) -> int:
        if labels not in self._series:
            self._series[labels] = len(self._series)
            self._label_bytes += sum(_LABEL_BYTES + len(label.text or "") for label in labels)
        return self._series[labels]

    def _hold(self, cells: _Cells, *, merge: bool = True) -> None:
        self._cells.append(cells.merged(self._reducer) if merge else cells)
        self._held += len(self._cells[-1].keys)
        if self._held > self._merge_at:
            self._cells = [self._merged()]
            self._held = len(self._cells[0].keys)
            self._merge_at = max(self._merge_at, 2 * self._held)
        if budget := current_budget():
            budget.hold(24 * self._held + self._label_bytes)

    def _merged(self) -> _Cells:
        if len(self._cells) == 1:
            return self._cells[0]
        parts = self._cells or [_Cells(np.zeros(0, np.int64), np.zeros(0))]
        figures = [part.figures for part in parts if part.figures is not None]
        return _Cells(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate(figures) if figures else None,
        ).merged(self._reducer)

    def _quantiles(self, cells: _Cells, labels: list[Labels], found: list[Exemplar]) -> SeriesSet:
        """By nearest rank. Each series becomes one for each quantile."""
        quantiles = self._metric.quantiles
        order = np.argsort(cells.keys, kind="stable")
        order = order[cells.counts[order] > 0]
        places, buckets = np.divmod(cells.keys[order], _BUCKETS)
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        lasts = np.flatnonzero(np.diff(places, append=-1))
        running = np.cumsum(cells.counts[order])
        before = running[firsts] - cells.counts[order][firsts]
        series, steps = np.divmod(places[firsts], self._steps.count)
        samples = empty_samples(len(labels) * len(quantiles), self._steps)
        for index, quantile in enumerate(quantiles):
            # A hair less, so that 0.1 * 30 is rank 3 although it is a float above 3.
            ranks = quantile * (running[lasts] - before) * (1 - 1e-12)
            at = np.clip(np.searchsorted(running, before + ranks), firsts, lasts)
            samples[series * len(quantiles) + index, steps] = _value_of(buckets[at]) / self._unit
        named = [(*each, Label.of_number(QUANTILE_LABEL, q)) for each in labels for q in quantiles]
        exemplars = []
        for exemplar in found:
            first = self._series[exemplar.labels] * len(quantiles)
            distances = samples[first : first + len(quantiles), exemplar.step]
            distances = distances - (exemplar.value or 0)
            exemplars.append(replace(exemplar, labels=named[first + np.abs(distances).argmin()]))
        return SeriesSet(named, samples, exemplars)


def evenly(count: int, limit: int) -> Indices:
    """At most `limit` of `count` places, spread over all of them."""
    return np.arange(min(count, limit)) * count // max(min(count, limit), 1)


def _bucket_of(numbers: Floats) -> NDArray[np.int64]:
    """Buckets are in the order of their numbers, and none is negative."""
    exponents = np.ceil(np.log(np.where(numbers == 0, 1, np.abs(numbers))) / np.log(_GROWTH))
    return np.asarray(np.sign(numbers) * (exponents + _BUCKET_OF_ONE) + _BUCKETS // 2, np.int64)


def _value_of(buckets: NDArray[np.int64]) -> Floats:
    """The number that is within 1% of all in the bucket."""
    signed = buckets - _BUCKETS // 2
    tops = _GROWTH ** (np.abs(signed) - float(_BUCKET_OF_ONE))
    return np.asarray(np.sign(signed) * tops * (2 / (_GROWTH + 1)))


def _next_power_of_two(numbers: Floats) -> Floats:
    """Zero for the numbers that are not positive."""
    fractions, exponents = np.frexp(numbers)
    exponents = np.minimum(exponents - (fractions == 0.5), 1023)
    return np.where(numbers > 0, np.ldexp(1.0, exponents), 0.0)
