"""Loading and listing collections of scenarios."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import pyarrow as pa

from trace_platform import times
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.query.context import QueryContext
from trace_platform.query.json_column import as_json
from trace_platform.query.model import Answer, Query
from trace_platform.query.paging import Page, require_limit
from trace_platform.query.stats.series import require_few_rows
from trace_platform.settings import Settings
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS, require_collection_name

_LOADED = ["created_at", "position", "scenario_id", "scenario"]


@dataclass(frozen=True, kw_only=True)
class _Dated(Query):
    """Unlike traces, scenarios have no default window."""

    workload = "records"

    start: datetime | str | None = None
    end: datetime | str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        start, end = (
            times.parse_time(given, now) if isinstance(given, str) else given
            for given in (self.start or None, self.end or None)
        )
        if start and end and start >= end:
            raise InvalidInputError("The window is empty: start must be before end.")
        return replace(self, start=start, end=end)

    @property
    def window(self) -> tuple[int, int]:
        start = times.micros(self.start) if isinstance(self.start, datetime) else 0
        end = times.micros(self.end) if isinstance(self.end, datetime) else times.END_OF_TIME
        return start, end

    def data_version(self, view: QueryContext) -> Hashable:
        return view[EVAL_SCENARIOS].version


@dataclass(frozen=True, kw_only=True)
class Scenarios(_Dated):
    """One collection, by `created_at` and then in the order saved."""

    collection: str
    limit: int | None = None
    cursor: str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        require_collection_name(self.collection)
        if self.limit is not None:
            require_limit(self.limit, settings.max_query_rows)
        return super().resolved(now, settings)

    def run(self, view: QueryContext) -> Answer:
        snapshot, named = view[EVAL_SCENARIOS], OneOf("collection", [self.collection])
        empty = EVAL_SCENARIOS.file_schema.empty_table().select(_LOADED)
        limit = self.limit or view.settings.max_query_rows
        page = Page("created_at", ("position", "scenario_id"), limit, self.cursor, empty)
        window = Between("created_at", *page.remaining(*self.window))
        page.offer(view.scanner.batches(view.scanner.plan(snapshot, named, window), _LOADED))
        if not len(rows := page.rows) and not self._exists(view, named):
            raise NotFoundError(f"There is no collection {self.collection!r}.")
        rows = pa.table(
            [rows["scenario_id"], as_json(rows["scenario"]), rows["created_at"]],
            ["scenario_id", "scenario", "created_at"],
        )
        return Answer(rows, {"next_cursor": page.next_cursor})

    def _exists(self, view: QueryContext, named: OneOf) -> bool:
        """A file's least and greatest names are in the log, which usually settles it."""
        files = prune_files(view[EVAL_SCENARIOS], [named])
        if any(self.collection in file.min_max.get("collection", ()) for file in files):
            return True
        plan = view.scanner.plan(view[EVAL_SCENARIOS], named)
        return next(view.scanner.batches(plan, ["collection"]), None) is not None


@dataclass(frozen=True, kw_only=True)
class Collections(_Dated):
    """Lists the collections of scenarios, with the size and the dates of each."""

    def run(self, view: QueryContext) -> Answer:
        columns = ["collection", "created_at"]
        plan = view.scanner.plan(view[EVAL_SCENARIOS], Between("created_at", *self.window))
        figures = [("created_at", name) for name in ("count", "min", "max")]
        rows = view.scanner.read(plan, columns).group_by("collection").aggregate(figures)
        require_few_rows(len(rows), view.settings)
        names = ["collection", "scenarios", "first_created_at", "last_created_at"]
        return Answer(rows.rename_columns(names).sort_by("collection"))
