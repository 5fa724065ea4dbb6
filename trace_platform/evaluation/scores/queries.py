"""Listing scores, and the rows of other tables that they refer to."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.query.context import QueryContext
from trace_platform.query.json_column import as_json
from trace_platform.query.model import Answer, Query
from trace_platform.query.paging import Page, require_limit
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.settings import Settings
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.scan.expressions import Between, Expression, OneOf, any_of
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.scores import SCORES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.time_ranges import Range

MAX_LIMIT = 10_000
ALL_TIME = (0, times.END_OF_TIME)
VALUES = ("number", "boolean", "label")
"""The columns of which each score has one."""
_ABOUT = ("trace_id", "span_id", "conversation_id", "comment", "scored_at")
_WORTH_PROBING = 1000
"""With more ids than this, blooms would spare few row groups."""


@dataclass(frozen=True, kw_only=True)
class Scores(Query):
    """Scores from all of history, those that were sent last first."""

    workload = "records"

    names: tuple[str, ...] = ()
    trace_ids: tuple[str, ...] = ()
    """Their scores, and those of their spans."""
    conversations: tuple[str, ...] = ()
    """Their scores, and those of their traces and spans."""
    limit: int = 1000
    cursor: str | None = None

    def resolved(self, now: datetime, settings: Settings) -> Self:
        require_limit(self.limit, MAX_LIMIT)
        return replace(self, trace_ids=tuple(map(parse_trace_id, self.trace_ids)))

    def data_version(self, view: QueryContext) -> Hashable:
        return view[SCORES].version, bool(self.conversations) and view[TRACE_SPANS].version

    def run(self, view: QueryContext) -> Answer:
        columns = ["id", "name", *VALUES, *_ABOUT]
        empty = SCORES.file_schema.empty_table().select(columns)
        page = Page("scored_at", ("id",), self.limit, self.cursor, empty, newest_first=True)
        rest = Between("scored_at", *page.remaining(*ALL_TIME))
        if view[SCORES].partitions:
            plan = view.scanner.plan(view[SCORES], rest, *self._filters(view))
            page.offer(view.scanner.batches(plan, columns))
        values = [
            orjson.dumps(next((each for each in row.values() if each is not None), None)).decode()
            for row in page.rows.select(VALUES).to_pylist()
        ]
        value = as_json(pa.chunked_array([values], pa.string()))
        rows = page.rows.drop_columns(list(VALUES)).add_column(2, "value", value)
        return Answer(rows, {"next_cursor": page.next_cursor})

    def _filters(self, view: QueryContext) -> list[Expression]:
        filters: list[Expression] = [OneOf("name", self.names)] if self.names else []
        if self.trace_ids:
            filters.append(OneOf("trace_id", self.trace_ids))
        if self.conversations:
            table, named = DerivedTableReader(view, GEN_AI), pa.array(self.conversations)
            calls = rows_with(table, ALL_TIME, "conversation_id", named, ["trace_id"])
            of_traces = OneOf("trace_id", calls["trace_id"].to_pylist())
            filters.append(any_of([OneOf("conversation_id", self.conversations), of_traces]))
        return filters


def rows_with(
    table: DerivedTableReader, window: Range, key: str, ids: pa.Array, columns: Sequence[str]
) -> pa.Table:
    """The key and these columns, of a derived table's rows that have one of the ids as that key."""
    stored, ids = table.derivation.table.file_schema, ids.drop_null().unique().cast(pa.string())
    schema = pa.schema([*map(stored.field, dict.fromkeys([key, *columns]))])
    if not len(ids):
        return schema.empty_table()
    probing = [OneOf(key, ids.to_pylist())] if len(ids) <= _WORTH_PROBING else []
    batches = table.batches(*window, *probing, columns=schema.names)
    return gather((rows.filter(pc.is_in(rows[key], ids)) for rows in batches), schema)
