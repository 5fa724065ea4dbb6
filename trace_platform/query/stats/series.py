"""What dashboards of spans and of traces share: time buckets, groups and the final figures."""

from abc import ABC
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import pyarrow as pa

from trace_platform import times
from trace_platform.derive.rollups import (
    MEASURES,
    PERCENTILES,
    add_by,
    floor_time,
    fold_names,
    statistics,
    with_columns,
)
from trace_platform.errors import InvalidInputError
from trace_platform.query.model import Answer
from trace_platform.query.selection import SelectingQuery
from trace_platform.settings import Settings
from trace_platform.storage.scan.budget import current_budget, refuse
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.telemetry.profile import stage

MAX_GROUP_BY = 8
_HELD_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True)
class SeriesQuery(SelectingQuery, ABC):
    """A dashboard's question: figures for each time bucket and group."""

    step: str | timedelta | None = None
    """Buckets start at multiples of it since 1970. Without one, the window is one bucket."""
    group_by: tuple[str, ...] = ()
    percentiles: tuple[float, ...] = PERCENTILES

    @property
    def width(self) -> int | None:
        """The step in microseconds."""
        if self.step is None:
            return None
        step = times.parse_duration(self.step) if isinstance(self.step, str) else self.step
        if step < timedelta(milliseconds=1):
            raise InvalidInputError("step must be at least 1ms.")
        return times.micros(step)

    @property
    def snap(self) -> timedelta:
        return timedelta(microseconds=self.width) if self.width else super().snap

    def resolved(self, now: datetime, settings: Settings) -> Self:
        query = super().resolved(now, settings)
        names = [name.strip() for text in self.group_by for name in text.split(",") if name.strip()]
        if len(set(names)) > MAX_GROUP_BY:
            raise InvalidInputError(f"group_by may name {MAX_GROUP_BY} columns at most.")
        if not all(0 < percent <= 100 for percent in self.percentiles):
            raise InvalidInputError("A percentile must be above 0 and at most 100.")
        start, end = query.window
        if self.width and (buckets := (end - start) // self.width) > settings.max_query_buckets:
            cause = (
                f"The window has {buckets:,} steps; the limit is {settings.max_query_buckets:,}."
            )
            refuse("max_query_buckets", cause, "Use a longer step or a shorter window")
        step = timedelta(microseconds=self.width) if self.width else None
        return replace(query, step=step, group_by=tuple(dict.fromkeys(names)))

    def buckets(self, moments: pa.ChunkedArray) -> pa.Array:
        if self.width:
            return floor_time(moments, self.width)
        return pa.repeat(pa.scalar(self.window[0], TIMESTAMP), len(moments))

    def finish(
        self,
        partials: Iterable[pa.Table],
        groups: pa.Schema,
        name_columns: Sequence[str],
        settings: Settings,
    ) -> pa.Table:
        """From rollup rows keyed by `time` and the groups, to the answer's rows."""
        keys = ["time", *groups.names]
        rows = add_all(partials, pa.schema([("time", TIMESTAMP), *groups]))
        with stage("execute"):
            if name_columns:
                rows = with_columns(rows, overflow=pa.repeat(False, len(rows)))
                for name in name_columns:
                    rows = fold_names(rows, name, [key for key in keys if key not in name_columns])
                keys.append("overflow")
            require_few_rows(len(rows), settings)
            rows = rows.select([*keys, *MEASURES.names]).sort_by(
                [(key, "ascending") for key in keys]
            )
            return statistics(rows, self.percentiles)

    def answer(self, rows: pa.Table, metadata: Mapping[str, Any]) -> Answer:
        step = times.format_duration(timedelta(microseconds=self.width)) if self.width else None
        return Answer(rows, {**metadata, **self.window_metadata(), "step": step})


def add_all(partials: Iterable[pa.Table], keys: pa.Schema) -> pa.Table:
    """Add rollup rows together as they come, holding little more than the result."""
    schema = pa.schema([*keys, *MEASURES])
    budget = current_budget()
    limit = min(_HELD_BYTES, budget.memory_bytes) if budget else _HELD_BYTES
    held, size = [schema.empty_table()], 0
    for rows in partials:
        held.append(pa.table([rows[name] for name in schema.names], schema=schema))
        if (size := size + rows.get_total_buffer_size()) > limit:
            with stage("execute"):
                held = [add_by(pa.concat_tables(held), keys.names)]
            size = held[0].get_total_buffer_size()
            limit = max(limit, 2 * size)
            if budget:
                budget.hold(size)
    with stage("execute"):
        return add_by(pa.concat_tables(held), keys.names)


def require_few_rows(count: int, settings: Settings) -> None:
    if count > settings.max_query_rows:
        cause = f"The answer has {count:,} rows; the limit is {settings.max_query_rows:,}."
        refuse("max_query_rows", cause, "Use a longer step, fewer groups or more filters")
