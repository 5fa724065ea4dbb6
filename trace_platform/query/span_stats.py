"""Counts, errors and latency of spans."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.changes import Changes
from trace_platform.derive.current import Current, Reason
from trace_platform.derive.ranges import Range, merged, without
from trace_platform.derive.rollups import MEASURES, roll_up, with_columns
from trace_platform.derive.span_metrics import METRICS
from trace_platform.errors import InvalidInputError
from trace_platform.lake.filters import Filter
from trace_platform.lake.view import View
from trace_platform.query.conditions import FIELDS, leaves, required
from trace_platform.query.grains import Cover
from trace_platform.query.matching import bloom_probe, columns_of, matches
from trace_platform.query.model import Answer
from trace_platform.query.series import SeriesQuery
from trace_platform.tables.span_metrics import LEVELS, RESOLUTIONS
from trace_platform.tables.trace_spans import STATUS_ERROR, TRACE_SPANS
from trace_platform.telemetry.profile import stage
from trace_platform.times import MINUTE

_ATTRIBUTE = "attribute:"
_GROUPS = {name: column for name, column in FIELDS.items() if name != "duration"}
_GROUPS |= {column: column for column in _GROUPS.values()}


@dataclass(frozen=True, kw_only=True)
class SpanStats(SeriesQuery):
    """Over the spans that start within the window and match the selection."""

    def marker(self, view: View) -> Hashable:
        return Current(view, METRICS, allow_stale=self.allow_stale).marker(*self.window)

    def run(self, view: View) -> Answer:
        run = _Run(self, view)
        groups = pa.schema((name, _type_of(name)) for name in self.group_by)
        names = [name for name in self.group_by if _GROUPS.get(name) == "span_name"]
        rows = self.finish(run.partials(), groups, names, view.settings)
        return self.answer(rows, run.current.facts())


class _Run:
    def __init__(self, query: SpanStats, view: View) -> None:
        self._query, self._keys = query, view.settings.entity_attributes
        self.current = Current(view, METRICS, allow_stale=query.allow_stale)
        self._condition = query.selection.of_one_span()
        self._columns = columns_of(leaves(self._condition))
        for name in query.group_by:
            self._columns.update(
                [_GROUPS[name]] if name in _GROUPS else ["attributes", "resource_attributes"]
            )

    def partials(self) -> Iterator[pa.Table]:
        query, current, (start, end) = self._query, self.current, self._query.window
        level = next((name for name, kept in LEVELS.items() if self._columns <= set(kept)), None)
        if level is None or (query.width or 0) % MINUTE:
            yield from self._from_spans([(start, end)], "filter" if level is None else "step")
            return
        erased = current.erased(start, end)
        cover = Cover.of(without([(start, end)], erased), query.width)
        overflowing: list[Range] = []
        yield from self._from_rollups(cover, level, overflowing)
        for low, high in without(cover.rolled_up, overflowing):
            if pending := current.pending(low, high):
                yield from self._count(pending, "not_derived")
        yield from self._from_spans(merged(overflowing), "overflow")
        yield from self._from_spans(erased, "erased")
        yield from self._from_spans(cover.ragged, "ragged_edge")

    def _from_rollups(
        self, cover: Cover, level: str, overflowing: list[Range]
    ) -> Iterator[pa.Table]:
        """Where span names matter, buckets in which some were folded go to `overflowing`."""
        filters, by_name = cover.filters(f"/{level}"), "span_name" in self._columns
        if by_name:
            overflowing += self._overflowing(filters)
        for rows in self.current.stored(
            *filters, columns=["time", *self._columns, *MEASURES.names]
        ):
            with stage("execute"):
                if self._condition.operands:
                    rows = rows.filter(matches(rows, self._condition, self._keys))
                for low, high in merged(overflowing):
                    moments = rows["time"].cast(pa.int64())
                    rows = rows.filter(
                        pc.or_(pc.less(moments, low), pc.greater_equal(moments, high))
                    )
                keyed = with_columns(rows.select(MEASURES.names), **self._groups(rows, "time"))
            yield keyed

    def _overflowing(self, filters: Sequence[Filter]) -> Iterator[Range]:
        services = self._query.selection.service
        # The same columns as the scan that follows, which then finds them in the cache.
        columns = [*{"grain", "time", "service_name", "overflow", *self._columns, *MEASURES.names}]
        for rows in self.current.stored(*filters, columns=columns):
            rows = rows.select(["grain", "time", "service_name"]).filter(rows["overflow"])
            moments = rows["time"].cast(pa.int64()).to_pylist()
            for grain, moment, service in zip(
                rows[0].to_pylist(), moments, rows[2].to_pylist(), strict=True
            ):
                if not services or service in services:
                    yield moment, moment + RESOLUTIONS[grain.partition("/")[0]]

    def _from_spans(self, ranges: Sequence[Range], reason: Reason) -> Iterator[pa.Table]:
        for start, end in ranges:
            yield from self._count(self.current.everything(start, end, reason), reason)

    def _count(self, changes: Changes, reason: Reason) -> Iterator[pa.Table]:
        # Copies of a span match alike, so blooms may leave out row groups before repeats are sought.
        probes = [probe for leaf in required(self._condition) if (probe := bloom_probe([leaf]))]
        for spans in replace(changes, filters=probes).new_spans(
            [*self._columns, "duration_ns", "status_code"]
        ):
            self.current.fall_back(reason)
            with stage("execute"):
                if self._condition.operands:
                    spans = spans.filter(matches(spans, self._condition, self._keys))
                if not len(spans):
                    continue
                keys = pa.table(self._groups(spans, "start_time"))
                rows = roll_up(
                    keys, spans["duration_ns"], pc.equal(spans["status_code"], STATUS_ERROR)
                )
            yield rows

    def _groups(self, rows: pa.Table, time_column: str) -> dict[str, pa.Array]:
        groups = {"time": self._query.buckets(rows[time_column])}
        for name in self._query.group_by:
            if name in _GROUPS:
                groups[name] = rows[_GROUPS[name]]
            else:
                key = name.removeprefix(_ATTRIBUTE)
                maps = (rows["attributes"], rows["resource_attributes"])
                groups[name] = pc.coalesce(*(pc.map_lookup(values, key, "last") for values in maps))
        return groups


def _type_of(name: str) -> pa.DataType:
    if name in _GROUPS:
        return TRACE_SPANS.schema.field(_GROUPS[name]).type
    if name.startswith(_ATTRIBUTE):
        return pa.string()
    choices = ", ".join(name for name in FIELDS if name in _GROUPS)
    raise InvalidInputError(
        f"Spans cannot be grouped by {name!r}; use {choices} or {_ATTRIBUTE}KEY."
    )
