"""Calls, errors, latency, tokens and cost."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.rollups import MEASURES, negated, roll_up, statistics
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.errors import InvalidInputError
from trace_platform.genai.calls import (
    DIMENSIONS,
    CallFilter,
    attribute_of,
    matching,
    require_kept_key,
)
from trace_platform.genai.hours import during, summed_hours
from trace_platform.genai.sums import COUNTED_FROM, INCLUSIVE, USAGE, UsageSums
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.paging import coalesced, require_limit
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.segments import Corrected, Raw, Stored
from trace_platform.query.selection import Selection
from trace_platform.query.stats.series import SeriesQuery, add_all, require_few_rows
from trace_platform.settings import Settings
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, columns_of
from trace_platform.tables import gen_ai_summary
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.telemetry.profile import stage
from trace_platform.times import HOUR

MAX_LIMIT = 10_000

_ATTRIBUTE = "attribute:"
_GROUPS = {
    **DIMENSIONS,
    **{name: name for name in ("request_model", "response_model")},
    "version": "service_version",
}
_COLUMNS = _GROUPS | {column: column for column in _GROUPS.values()} | {"error": "error_type"}
_ORDERS = ("calls", "errors", *USAGE, *INCLUSIVE)
_AT_ONCE = 200_000


@dataclass(frozen=True, kw_only=True)
class GenAiStats(SeriesQuery):
    """Over the calls that start within the window. Wrappers are left out: they add nothing."""

    calls: CallFilter = field(default_factory=CallFilter)
    order_by: str | None = None
    """A figure to rank the rows by, greatest first. Without it they are in order of their keys."""
    limit: int | None = None
    cursor: str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if self.selection != Selection():
            raise InvalidInputError("GenAI statistics are filtered by `calls`, not `selection`.")
        query = super().resolved(now, settings)
        for name in query.group_by:
            if name.startswith(_ATTRIBUTE) and name != _ATTRIBUTE:
                require_kept_key(name.removeprefix(_ATTRIBUTE))
            elif name not in _COLUMNS:
                raise InvalidInputError(
                    f"Calls cannot be grouped by {name[:80]!r}; use {', '.join(_GROUPS)} or "
                    f"{_ATTRIBUTE}KEY."
                )
        orders = [name for name in _ORDERS if name not in INCLUSIVE or "agent" in query.group_by]
        if self.order_by and self.order_by not in orders:
            raise InvalidInputError(f"order_by must be one of {', '.join(orders)}.")
        if self.limit is not None:
            require_limit(self.limit, MAX_LIMIT)
        if self.cursor and not re.fullmatch("[0-9]{1,9}", self.cursor):
            raise InvalidInputError("The cursor is not one that these statistics gave out.")
        return query

    def data_version(self, view: QueryContext) -> Hashable:
        table = DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale)
        return table.data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        run = _Run(self, view)
        latencies = add_all(run.latencies(), run.keys)
        with stage("execute"):
            rows = self._ordered(run.joined(statistics(latencies, self.percentiles)))
            first = int(self.cursor or 0)
            page = rows.slice(first, self.limit)
            require_few_rows(len(page), view.settings)
            following = str(first + len(page)) if first + len(page) < len(rows) else None
            answer = page.to_arrow(compat_level=pl.CompatLevel.oldest())
        return self.answer(answer, run.metadata() | {"next_cursor": following})

    def _ordered(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.sort("time", *self.group_by, nulls_last=True)
        if not self.order_by:
            return rows
        return rows.sort(self.order_by, descending=True, nulls_last=True, maintain_order=True)


class _Run:
    """One answer in the making. It takes hourly sums where they will do, and else the calls."""

    def __init__(self, query: GenAiStats, view: QueryContext) -> None:
        self._query, self._view = query, view
        self._table = DerivedTableReader(view, GEN_AI, allow_stale=query.allow_stale)
        self.keys = pa.schema([("time", TIMESTAMP), *((n, pa.string()) for n in query.group_by)])
        self._by_agent = "agent" in query.group_by
        self._usage = UsageSums(self.keys, view.settings, inclusive=self._by_agent)
        # An agent's inclusive cost takes other agents' calls, so its rows are chosen at the end.
        calls = replace(query.calls, agent=()) if self._by_agent else query.calls
        self._filters = calls.filters(view.settings)
        self._grouped = {"agent_path"} if self._by_agent else set()
        for name in query.group_by:
            self._grouped.update(
                [_COLUMNS[name]] if name in _COLUMNS else ["attributes", "resource_attributes"]
            )
        self._columns = sorted({*COUNTED_FROM, *self._grouped, "duration_ns", "error_type"})
        self._used_sums = False

    def latencies(self) -> Iterator[pa.Table]:
        """Rollup rows for every call. Their usage is added up along the way."""
        query, table = self._query, self._table
        needed = {*self._grouped, *columns_of(*self._filters)}
        if (query.width or 0) % HOUR or not needed.issubset(gen_ai_summary.DIMENSIONS):
            yield from self._count(matching(table, *query.window, self._filters, self._columns))
            return
        for segment in table.segments(*query.window):
            if isinstance(segment, Raw):
                window = Between("start_time", segment.start, segment.end)
                yield from self._count(
                    table.read(segment, window, *self._filters, columns=self._columns)
                )
            else:
                yield from self._from_sums(segment)

    def joined(self, latencies: pa.Table) -> pl.DataFrame:
        """The answer's rows, in no order."""
        figures = pl.DataFrame(latencies).rename({"count": "calls"})
        rows = figures.join(
            self._usage.rows(), on=self.keys.names, how="full", nulls_equal=True, coalesce=True
        )
        if self._by_agent and self._query.calls.agent:
            rows = rows.filter(pl.col("agent").is_in(self._query.calls.agent))
        return rows.with_columns(pl.col("calls", "errors").fill_null(0))

    def metadata(self) -> dict[str, object]:
        metadata = self._table.metadata() | self._usage.metadata()
        is_mixed = self._used_sums and metadata["source"] == "raw"
        return metadata | {"source": "mixed"} if is_mixed else metadata

    def _from_sums(self, segment: Stored | Corrected) -> Iterator[pa.Table]:
        hours = summed_hours(self._view, segment.start, segment.end, self._filters)
        stored: Iterable[pa.Table] = ()
        if hours.rest:
            stored = self._table.stored(during(hours.rest), *self._filters, columns=self._columns)
        if hours.sums is not None:
            self._used_sums = True
            with stage("execute"):
                keys = self._keys_of(hours.sums)
                self._usage.add_hours(keys, hours.sums)
            measures = hours.sums.select(MEASURES.names)
            yield pa.table([*keys.columns, *measures.columns], [*self.keys.names, *MEASURES.names])
        if isinstance(segment, Corrected):
            yield from self._difference(segment)
        yield from self._count(stored)

    def _difference(self, segment: Corrected) -> Iterator[pa.Table]:
        """What the traces with new spans count now, less what their stored rows count."""
        self._table.fall_back("not_derived")
        filters = [Between("start_time", segment.start, segment.end), *self._filters]
        underived = self._table.freshness.underived(segment.start, segment.end)
        for revision in self._table.deriver(self._columns).revisions(underived, *filters):
            yield from self._count(revision.rows)
            outdated = filtered(revision.outdated(), filters, self._columns)
            yield from map(negated, self._count([outdated], times=-1))

    def _count(self, batches: Iterable[pa.Table], times: int = 1) -> Iterator[pa.Table]:
        for rows in coalesced(map(self._narrowed, batches), _AT_ONCE):
            with stage("execute"):
                keys = self._keys_of(rows)
                self._usage.add_calls(keys, rows, times=times)
                latencies = roll_up(keys, rows["duration_ns"], rows["error_type"].is_valid())
            yield latencies

    def _narrowed(self, rows: pa.Table) -> pa.Table:
        """Without wrappers, and with the attributes that group them as columns."""
        for name in self._query.group_by:
            if name not in _COLUMNS:
                rows = rows.append_column(name, attribute_of(rows, name.removeprefix(_ATTRIBUTE)))
        rows = rows.drop_columns([*self._grouped & {"attributes", "resource_attributes"}])
        return rows.filter(pc.invert(rows["wrapper"]))

    def _keys_of(self, rows: pa.Table) -> pa.Table:
        groups = {name: rows[_COLUMNS.get(name, name)] for name in self._query.group_by}
        return pa.table({"time": self._query.buckets(rows["start_time"]), **groups})
