"""`compare()`: how often each attribute has each value, in a selection of spans and in the rest."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.traceql.evaluation.batch import SpanBatch, pairs_of
from trace_platform.query.traceql.evaluation.terms import holds
from trace_platform.query.traceql.evaluation.values import Indices, Mask, Values, grouped
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.syntax import CompareAttributes
from trace_platform.query.traceql.metrics.series import (
    Floats,
    Label,
    Labels,
    SeriesSet,
    Steps,
    empty_samples,
)
from trace_platform.storage.scan.budget import current_budget
from trace_platform.tables import attribute_values as stored

LONGEST_VALUE = 1024
"""In bytes. Longer values, such as prompts, count only towards their attribute's total."""
INTRINSICS = (
    *(syntax.NAME, syntax.KIND, syntax.STATUS, syntax.STATUS_MESSAGE),
    *(syntax.SCOPE_NAME, syntax.SCOPE_VERSION),
)
_MAPS = {
    "span": ("attributes", "attribute_types"),
    "resource": ("resource_attributes", "resource_attribute_types"),
    "instrumentation": ("scope_attributes", "scope_attribute_types"),
}
COLUMNS = (*(name for names in _MAPS.values() for name in names), "events", "start_time_nanos")
"""What it reads beside its intrinsics."""

_KEYS = ["selected", "key", "text", "type"]
_HELD_BYTES = 64 * 2**20


class ComparedSeries:
    """Builds the series of `compare()`, from counts by side, attribute, value and step."""

    def __init__(self, metric: CompareAttributes, steps: Steps) -> None:
        self._metric, self._steps = metric, steps
        self._counts: list[pa.Table] = []
        self._merge_at = _HELD_BYTES

    def add(self, spans: SpanBatch, kept: Mask, weights: Floats | None = None) -> None:
        selected = holds(self._metric.selection, spans)
        if window := self._metric.window:
            selected = selected & (spans.start_nanos >= window[0]) & (spans.start_nanos < window[1])
        steps = self._steps.of(spans.start_micros)
        for prefix, owners, keys, values in _attributes(spans):
            at = np.flatnonzero(kept[owners] & values.present)
            owners, values, names = owners[at], values.take(at), keys.take(at).dictionary_encode()
            places = (steps[owners] * 2 + selected[owners], 2 * self._steps.count)
            by_key = (np.asarray(names.indices, np.intp), len(names.dictionary))
            groups, members = grouped([places, by_key, values.groups()], len(at))
            texts, types = values.take(members).rendered().flatten()
            too_long = pc.greater(pc.binary_length(texts), LONGEST_VALUE)
            weighed = np.ones(len(at)) if weights is None else weights[owners]
            counts = {
                "selected": selected[owners[members]],
                "key": pc.binary_join_element_wise(prefix, keys.take(at[members]), ""),
                "text": pc.if_else(too_long, None, texts),
                "type": types,
                "step": steps[owners[members]],
                "count": np.bincount(groups, weighed, len(members)).astype(np.float64),
            }
            self._counts.append(pa.table(counts))
        if sum(each.nbytes for each in self._counts) > self._merge_at:
            self._counts = [_added(pa.concat_tables(self._counts), [*_KEYS, "step"])]
            self._merge_at = max(self._merge_at, 2 * self._counts[0].nbytes)
            if budget := current_budget():
                budget.hold(self._merge_at)

    def result(self) -> SeriesSet:
        if not self._counts:
            return SeriesSet([], empty_samples(0, self._steps))
        counts = pa.concat_tables(self._counts)
        listed = counts.filter(counts["text"].is_valid())
        order = [("selected", "ascending"), ("key", "ascending"), ("count", "descending")]
        ranked = _added(listed, _KEYS).sort_by([*order, ("text", "ascending")])
        ranks = _places_in_runs(ranked["selected"], ranked["key"])
        top = ranked.filter(ranks < self._metric.top).select(_KEYS)
        crowded = ranked["key"].filter(ranks == self._metric.top).unique()

        cells: list[tuple[Labels, int, float]] = []
        for row in _added(listed.join(top, _KEYS, join_type="inner"), [*_KEYS, "step"]).to_pylist():
            value = Label(row["key"], row["text"], row["type"])
            cells.append(((_side(row["selected"]), value), row["step"], row["count"]))
        for row in _added(counts, ["selected", "key", "step"]).to_pylist():
            labels: Labels = (_side(row["selected"], "_total"), _nil(row["key"]))
            cells.append((labels, row["step"], row["count"]))
        error = Label("__meta_error", "__too_many_values__", stored.STRING)
        cells += [((error, _nil(key)), 0, 0.0) for key in crowded.to_pylist()]

        rows = {labels: row for row, labels in enumerate(dict.fromkeys(c[0] for c in cells))}
        samples = empty_samples(len(rows), self._steps)
        for labels, step, count in cells:
            samples[rows[labels], step] = count
        return SeriesSet(list(rows), samples)


def _attributes(spans: SpanBatch) -> Iterator[tuple[str, Indices, pa.Array, Values]]:
    """For each scope: the prefix of its names, and each attribute's span, key and value."""
    rows = np.arange(len(spans))
    for intrinsic in INTRINSICS:
        yield "", rows, pa.repeat(intrinsic.name, len(rows)), spans.field(intrinsic)
    for scope, (maps, letters) in _MAPS.items():
        yield f"{scope}.", *pairs_of(spans.column(maps), spans.column(letters))
    events = spans.items("event")
    names = events.field(syntax.EVENT_NAME)
    yield "", events.owners, pa.repeat(syntax.EVENT_NAME.name, len(events)), names
    owners, keys, values = pairs_of(*map(events.structs.field, _MAPS["span"]))
    yield "event.", events.owners[owners], keys, values


def _added(counts: pa.Table, keys: list[str]) -> pa.Table:
    added = counts.group_by(keys, use_threads=False).aggregate([("count", "sum")])
    return added.rename_columns({"count_sum": "count"})


def _places_in_runs(*columns: pa.ChunkedArray) -> Indices:
    """Each row's place among its neighbours with the same values, from zero."""
    encoded = [column.combine_chunks().dictionary_encode() for column in columns]
    codes = [(np.asarray(each.indices, np.intp), len(each.dictionary)) for each in encoded]
    runs, _ = grouped(codes, len(columns[0]))
    places = np.arange(len(runs))
    return places - np.maximum.accumulate(places * (np.diff(runs, prepend=-1) != 0))


def _side(selected: bool, suffix: str = "") -> Label:
    return Label("__meta_type", ("selection" if selected else "baseline") + suffix, stored.STRING)


def _nil(key: str) -> Label:
    return Label(key, None, stored.ABSENT)
