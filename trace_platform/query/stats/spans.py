"""Counts, errors and latency of spans."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.rollups import MEASURES, roll_up, with_columns
from trace_platform.derive.tables.span_metrics import METRICS
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.segments import Raw, Reason
from trace_platform.query.planner.span_metrics import span_count_sources
from trace_platform.query.stats.series import SeriesQuery
from trace_platform.query.where import FIELDS
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import AttributeColumn, Between, all_of, columns_of
from trace_platform.tables.trace_spans import KINDS, STATUS_ERROR, STATUSES, TRACE_SPANS
from trace_platform.telemetry.profile import note, stage

_ATTRIBUTE = "attribute:"
_GROUPS = {name: column for name, column in FIELDS.items() if name != "duration"}
_GROUPS |= {column: column for column in _GROUPS.values()}
_AGGREGATED_BYTES = 16 * 2**20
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
    """Turns each source that the planner chose into rollup rows of the query's groups."""

    def __init__(self, query: SpanStats, view: QueryContext) -> None:
        self._query, self._spans = query, view.spans
        self.derived_table = DerivedTableReader(view, METRICS, allow_stale=query.allow_stale)
        self._condition = query.selection.of_one_span(view.settings.entity_attributes)
        self._columns = {name: _GROUPS[name] for name in query.group_by if name in _GROUPS}
        self._attributes = {
            name: AttributeColumn(name.removeprefix(_ATTRIBUTE))
            for name in query.group_by
            if name not in _GROUPS
        }

    def partials(self) -> Iterator[pa.Table]:
        query, fields = self._query, {*self._columns.values()}
        groups = fields | {"attributes"} if self._attributes else fields
        sources = span_count_sources(
            self.derived_table, query.window, query.width, self._condition, groups
        )
        note(plan={"from_spans": [*map(_explained, sources.raw)]})
        columns = sorted({*fields, "duration_ns", "status_code"})
        for underived in sources.underived:
            spans = underived.new_spans([*columns, *columns_of(self._condition)])
            yield from self._counted((filtered(s, [self._condition]) for s in spans), "not_derived")
        columns += ["start_time"] if query.width else []
        for each in sources.raw:
            if self.derived_table.freshness.span_files(each.start, each.end):
                self.derived_table.fall_back(each.reason)
            where = all_of([Between("start_time", each.start, each.end), self._condition])
            spans = self._spans.matching(where, columns, [*self._attributes.values()])
            yield from self._counted(spans, each.reason)
        for rows in sources.rollups:
            with stage("execute"):
                regrouped = with_columns(rows.select(MEASURES.names), **self._groups(rows, "time"))
            yield regrouped

    def _counted(self, batches: Iterable[pa.Table], reason: Reason) -> Iterator[pa.Table]:
        """Aggregating has a fixed cost, which small batches share."""
        held, size = list[pa.Table](), 0
        for spans in filter(len, batches):
            self.derived_table.fall_back(reason)
            with stage("execute"):
                failed = pc.equal(spans["status_code"], STATUS_ERROR)
                keys = self._groups(spans, "start_time")
                held.append(pa.table({**keys, "nanos": spans["duration_ns"], "failed": failed}))
            if (size := size + held[-1].nbytes) >= _AGGREGATED_BYTES:
                yield _rolled_up(held)
                held, size = [], 0
        if held:
            yield _rolled_up(held)

    def _groups(self, rows: pa.Table, time_column: str) -> dict[str, pa.Array]:
        # Without a step there is one bucket, and times were not read.
        moments = rows[time_column] if self._query.width else rows.column(0)
        groups = {"time": self._query.buckets(moments)}
        groups |= {name: rows[column] for name, column in self._columns.items()}
        for name, attribute in self._attributes.items():
            groups[name] = pc.struct_field(rows[attribute.name], "text")
        return groups


def _explained(segment: Raw) -> dict[str, str]:
    start, end = (times.rfc3339(times.from_micros(each)) for each in (segment.start, segment.end))
    return {"start": start, "end": end, "reason": segment.reason}


def _rolled_up(pieces: Sequence[pa.Table]) -> pa.Table:
    with stage("execute"):
        spans = pa.concat_tables(pieces)
        keys = spans.drop_columns(["nanos", "failed"])
        # Attributes come as dictionaries, and grouping by their codes is far quicker than by text.
        coded = {
            name: keys[name].combine_chunks()
            for name in keys.column_names
            if pa.types.is_dictionary(keys[name].type)
        }
        keys = _replaced(keys, {name: each.indices for name, each in coded.items()})
        rows = roll_up(keys, spans["nanos"], spans["failed"])
        return _replaced(rows, {n: each.dictionary.take(rows[n]) for n, each in coded.items()})


def _replaced(rows: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names})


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
