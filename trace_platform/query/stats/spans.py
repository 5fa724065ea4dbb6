"""Counts, errors and latency of spans."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.rollups import MEASURES, roll_up, with_columns
from trace_platform.derive.tables.span_metrics import METRICS
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader, Reason
from trace_platform.query.planner.grains import GrainCover
from trace_platform.query.stats.series import SeriesQuery
from trace_platform.query.where import FIELDS
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, any_of, columns_of
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.span_metrics import LEVELS, RESOLUTIONS
from trace_platform.tables.trace_spans import KINDS, STATUS_ERROR, STATUSES, TRACE_SPANS
from trace_platform.telemetry.profile import stage
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import MINUTE, micros

_ATTRIBUTE = "attribute:"
_GROUPS = {name: column for name, column in FIELDS.items() if name != "duration"}
_GROUPS |= {column: column for column in _GROUPS.values()}
_CODE_NAMES = {"kind": KINDS, "status": STATUSES}


@dataclass(frozen=True, kw_only=True)
class SpanStats(SeriesQuery):
    """Over the spans that start within the window and match the selection."""

    def data_version(self, view: QueryContext) -> Hashable:
        return DerivedTableReader(view, METRICS, allow_stale=self.allow_stale).data_version(
            *self.window
        )

    def run(self, view: QueryContext) -> Answer:
        run = _Run(self, view)
        groups = pa.schema((name, _type_of(name)) for name in self.group_by)
        names = [name for name in self.group_by if _GROUPS.get(name) == "span_name"]
        rows = self.finish(run.partials(), groups, names, view.settings)
        for name in _CODE_NAMES.keys() & self.group_by:
            named = [_code_name(code, _CODE_NAMES[name]) for code in rows[name].to_pylist()]
            at = rows.schema.get_field_index(name)
            rows = rows.set_column(at, name, pa.array(named, pa.string()))
        return self.answer(rows, run.derived_table.metadata())


class _Run:
    def __init__(self, query: SpanStats, view: QueryContext) -> None:
        self._query = query
        self.derived_table = DerivedTableReader(view, METRICS, allow_stale=query.allow_stale)
        self._condition = query.selection.of_one_span(view.settings.entity_attributes)
        self._columns = set(columns_of(self._condition))
        for name in query.group_by:
            self._columns.update(
                [_GROUPS[name]] if name in _GROUPS else ["attributes", "resource_attributes"]
            )

    def partials(self) -> Iterator[pa.Table]:
        query, derived_table, (start, end) = self._query, self.derived_table, self._query.window
        level = next((name for name, kept in LEVELS.items() if self._columns <= set(kept)), None)
        if level is None or (query.width or 0) % MINUTE:
            yield from self._from_spans([(start, end)], "filter" if level is None else "step")
            return
        erased = derived_table.erased(start, end)
        cover = GrainCover.of(without([(start, end)], erased), query.width)
        columns = [*{"time", *self._columns, *MEASURES.names}]
        overflowing: list[Range] = []
        if "span_name" in self._columns:
            # A name may hide in an overflow row, so buckets that have one are counted from spans.
            columns = [*{*columns, "grain", "service_name", "overflow"}]
            schema = pa.schema(METRICS.table.file_schema.field(name) for name in columns)
            rows = gather(
                derived_table.stored(*cover.filters(f"/{level}"), columns=columns), schema
            )
            overflowing = merged(self._overflowing(rows))
            if overflowing:
                holes = any_of(Between("time", *hole) for hole in overflowing)
                rows = rows.filter(pc.invert(matches(rows, holes)))
            stored = iter([rows])
        else:
            stored = derived_table.stored(*cover.filters(f"/{level}"), columns=columns)
        for low, high in without(cover.rolled_up, overflowing):
            if pending := derived_table.pending(low, high):
                yield from self._count(pending, "not_derived")
        yield from self._from_spans(overflowing, "overflow")
        yield from self._from_spans(erased, "erased")
        yield from self._from_spans(cover.ragged, "ragged_edge")
        yield from map(self._regrouped, stored)

    def _regrouped(self, rollups: pa.Table) -> pa.Table:
        with stage("execute"):
            if self._condition.operands:
                rollups = rollups.filter(matches(rollups, self._condition))
            return with_columns(rollups.select(MEASURES.names), **self._groups(rollups, "time"))

    def _overflowing(self, rollups: pa.Table) -> Iterator[Range]:
        services = self._query.selection.service
        folded = rollups.select(["grain", "time", "service_name"]).filter(rollups["overflow"])
        for row in folded.to_pylist():
            if not services or row["service_name"] in services:
                start = micros(row["time"])
                yield start, start + RESOLUTIONS[row["grain"].partition("/")[0]]

    def _from_spans(self, ranges: Sequence[Range], reason: Reason) -> Iterator[pa.Table]:
        for start, end in ranges:
            yield from self._count(self.derived_table.everything(start, end, reason), reason)

    def _count(self, changes: NewSpans, reason: Reason) -> Iterator[pa.Table]:
        # Copies of a span match alike, so the scan may filter before duplicates are sought.
        for spans in replace(changes, filters=[self._condition]).new_spans(
            [*self._columns, "duration_ns", "status_code"]
        ):
            self.derived_table.fall_back(reason)
            with stage("execute"):
                if self._condition.operands:
                    spans = spans.filter(matches(spans, self._condition))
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


def _code_name(code: int | None, names: Sequence[str]) -> str | None:
    if code is None:
        return None
    return names[code] if code in range(len(names)) else str(code)


def _type_of(name: str) -> pa.DataType:
    if name in _GROUPS:
        return TRACE_SPANS.schema.field(_GROUPS[name]).type
    if name.startswith(_ATTRIBUTE):
        return pa.string()
    choices = ", ".join(name for name in FIELDS if name in _GROUPS)
    raise InvalidInputError(
        f"Spans cannot be grouped by {name!r}; use {choices} or {_ATTRIBUTE}KEY."
    )
