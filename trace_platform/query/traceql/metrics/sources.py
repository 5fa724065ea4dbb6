"""Where a metric's spans are counted from: rollups, single spans, or whole traces."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.tables.span_metrics import METRICS
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.query.context import QueryContext
from trace_platform.query.paging import coalesced
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.span_metrics import span_count_sources
from trace_platform.query.traceql.candidates import Candidates
from trace_platform.query.traceql.evaluation.batch import Projection, SpanBatch
from trace_platform.query.traceql.evaluation.span_sets import (
    kept_spans,
    relates_spans,
    structure_columns,
)
from trace_platform.query.traceql.evaluation.values import Mask, as_mask
from trace_platform.query.traceql.language.syntax import (
    DURATION,
    CompareAttributes,
    OverTime,
    fields_of,
)
from trace_platform.query.traceql.metrics import compare
from trace_platform.query.traceql.metrics.over_time import OverTimeSeries, evenly
from trace_platform.query.traceql.metrics.series import Floats, SeriesSet, Steps
from trace_platform.query.traceql.pushdown import Requirements, is_exact, requirements
from trace_platform.spans.reader import START_SECOND
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    Between,
    Expression,
    all_of,
    any_of,
    columns_of,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage
from trace_platform.time_ranges import Range, merged
from trace_platform.times import SECOND

Counted = tuple[SpanBatch, Mask]
"""Spans, and which of them count."""

_ROLLED_UP = ("rate", "count_over_time", "sum_over_time", "avg_over_time", "quantile_over_time")
_EXEMPLAR_COLUMNS = ("trace_id", "span_id", "duration_ns")
_EXEMPLAR_READS = 6
_BATCH_SPANS = 65_536
_SAMPLING_THRESHOLD = r"(?:^|,)\s*ot=(?:[^,]*;)?th:(?P<hex>[0-9a-f]{1,14})\b"


class SeriesSource:
    """Gives the series of each function in one query."""

    def __init__(
        self,
        view: QueryContext,
        steps: Steps,
        selection: Expression,
        *,
        exemplars: int,
        extrapolate: bool,
        allow_stale: bool,
    ) -> None:
        self._view, self._steps, self._selection = view, steps, all_of([selection])
        self._window = steps.start, steps.end
        self._exemplars, self._extrapolate = exemplars, extrapolate
        self._rollups = DerivedTableReader(view, METRICS, allow_stale=allow_stale)
        self._summaries = DerivedTableReader(view, SUMMARIES, allow_stale=allow_stale)

    def metadata(self) -> dict[str, Any]:
        """What an answer says of its sources."""
        return self._summaries.metadata() | self._rollups.metadata()

    def series(self, metric: OverTime | CompareAttributes) -> SeriesSet:
        if isinstance(metric, CompareAttributes):
            compared = compare.ComparedSeries(metric, self._steps)
            self._rollups.fall_back("filter")
            for spans, kept in self._spans(metric, [self._window], compare.COLUMNS):
                with stage("execute"):
                    compared.add(spans, kept, self._weights(spans))
            return compared.result()

        series, related = OverTimeSeries(metric, self._steps), relates_spans(metric)
        ranges = self._add_rollups(metric, series)
        more = _EXEMPLAR_COLUMNS if self._exemplars and related else ()
        for spans, kept in self._spans(metric, ranges, more):
            with stage("execute"):
                series.add(spans, kept, self._weights(spans))
                if more:
                    series.offer_exemplars(spans, kept, self._exemplars)
        if self._exemplars and not related:
            for spans, kept in self._samples(metric):
                series.offer_exemplars(spans, kept, self._exemplars)
        with stage("execute"):
            return series.result()

    def _add_rollups(self, metric: OverTime, series: OverTimeSeries) -> list[Range]:
        """Counts what rollups can answer. Returns the times that are left for spans."""
        rollups, steps = self._rollups, self._steps
        keys = Projection.of(fields_of(metric.spans, *metric.by), *columns_of(self._selection))
        measurable = metric.function in _ROLLED_UP and metric.operand in (None, DURATION)
        if not measurable or keys.attributes or self._extrapolate or relates_spans(metric):
            rollups.fall_back("filter")
            return [self._window]
        condition = all_of([requirements(metric.spans).result, self._selection])
        width = steps.width if steps.count > 1 else None
        sources = span_count_sources(rollups, self._window, width, condition, keys.columns)
        for rows in coalesced(sources.rollups, _BATCH_SPANS):
            with stage("execute"):
                series.add_rollups(*self._counted(metric, rows))
        columns = self._projection(metric, "start_time", filtered=False).columns
        for underived in sources.underived:
            for spans in coalesced(underived.new_spans(columns), _BATCH_SPANS):
                rollups.fall_back("not_derived")
                with stage("execute"):
                    series.add(*self._counted(metric, spans))
        for each in sources.raw:
            if rollups.freshness.span_files(each.start, each.end):
                rollups.fall_back(each.reason)
        return merged((each.start, each.end) for each in sources.raw)

    def _spans(
        self, metric: OverTime | CompareAttributes, ranges: Sequence[Range], more: Sequence[str]
    ) -> Iterator[Counted]:
        if not ranges:
            return
        needs = requirements(metric.spans)
        if relates_spans(metric):
            yield from self._whole_traces(metric, needs, more)
            return
        times = any_of(Between("start_time", *each) for each in ranges)
        exact = is_exact(metric.spans)
        # The index knows each span's second, so with whole seconds a count may read no span at all.
        steps = self._steps
        by_second = not more and (steps.start % SECOND, steps.width % SECOND) == (0, 0)
        time = START_SECOND if by_second else "start_time"
        needed = self._projection(metric, time, *more, filtered=exact)
        where = all_of([needs.result, self._selection, times])
        batches = self._view.spans.matching(where, needed.columns, needed.attributes)
        for table in batches if more else coalesced(batches, _BATCH_SPANS):
            with stage("execute"):
                counted = (
                    (SpanBatch(table), np.ones(len(table), np.bool_))
                    if exact
                    else self._counted(metric, table)
                )
            yield counted

    def _whole_traces(
        self, metric: OverTime | CompareAttributes, needs: Requirements, more: Sequence[str]
    ) -> Iterator[Counted]:
        ids = Candidates(self._summaries, needs, self._window).with_spans_in_window().to_pylist()
        needed = self._projection(metric, "start_time", *more, filtered=False)
        for table in self._view.spans.of_traces(
            ids, needed.columns, needed.attributes, near=self._window
        ):
            with stage("execute"):
                spans, kept = self._counted(metric, table)
                kept &= (spans.start_micros >= self._steps.start) & (
                    spans.start_micros < self._steps.end
                )
            yield spans, kept

    def _samples(self, metric: OverTime) -> Iterator[Counted]:
        """A few batches from across the window, for exemplars. Counting itself reads no ids."""
        files = prune_files(self._view[TRACE_SPANS], [Between("start_time", *self._window)])
        starts = sorted({max(file.time_span(TRACE_SPANS)[0], self._steps.start) for file in files})
        cuts = [starts[at] for at in evenly(len(starts), _EXEMPLAR_READS)]
        for part in zip(cuts, [*cuts[1:], self._steps.end], strict=False):
            yield from islice(
                (c for c in self._spans(metric, [part], _EXEMPLAR_COLUMNS) if c[1].any()), 1
            )

    def _projection(
        self, metric: OverTime | CompareAttributes, *more: str, filtered: bool
    ) -> Projection:
        """`filtered` says that the scan has already applied the query's filters."""
        columns = [*more, *(["trace_state"] if self._extrapolate else [])]
        if isinstance(metric, OverTime):
            fields = fields_of(metric.operand, *metric.by)
        else:
            fields = fields_of(metric.selection, *compare.INTRINSICS)
        if not filtered:
            fields += fields_of(metric.spans)
            columns += [*structure_columns(metric.spans), *columns_of(self._selection)]
        return Projection.of(fields, *columns)

    def _counted(self, metric: OverTime | CompareAttributes, table: pa.Table) -> Counted:
        spans = SpanBatch(table)
        kept = kept_spans(metric.spans, spans)
        if self._selection != ALWAYS:
            kept = kept & as_mask(matches(table, self._selection))
        return spans, kept

    def _weights(self, spans: SpanBatch) -> Floats | None:
        """How many spans each stands for, by the sampler's threshold in its trace state."""
        if not self._extrapolate:
            return None
        found = pc.extract_regex(spans.column("trace_state"), _SAMPLING_THRESHOLD)
        thresholds = pc.struct_field(found, "hex").fill_null("0").dictionary_encode()
        dropped = [int(text.ljust(14, "0"), 16) for text in thresholds.dictionary.to_pylist()]
        weights: Floats = np.array([2**56 / (2**56 - each) for each in dropped])
        return weights.take(np.asarray(thresholds.indices, np.intp))
