"""Lists of calls: the newest that match, or a whole conversation in order."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.rollups import with_columns
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.errors import NotFoundError
from trace_platform.genai.calls import CallFilter, matching
from trace_platform.genai.sums import COUNTED_FROM, USAGE, UsageSums
from trace_platform.ingest.formats.json_text import without_lone_surrogates
from trace_platform.query.context import QueryContext
from trace_platform.query.json_column import as_json
from trace_platform.query.model import Answer, WindowQuery
from trace_platform.query.paging import Page, coalesced, require_limit
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.provenance import unlinked_facts
from trace_platform.query.prices import costs
from trace_platform.query.search.walk import steps
from trace_platform.settings import Settings
from trace_platform.tables.gen_ai_spans import ATTRIBUTE_COLUMNS, CONTENT, GEN_AI_SPANS, MESSAGES
from trace_platform.telemetry.profile import stage
from trace_platform.times import DAY

MAX_LIMIT = 10_000
_FIRST_STEP = 2000


@dataclass(frozen=True, kw_only=True)
class GenAiSpans(WindowQuery):
    """Asked for by conversation or trace and with no window, they are sought in all of history."""

    workload = "search"

    calls: CallFilter = field(default_factory=CallFilter)
    content: bool = False
    """Include messages, inputs and outputs."""
    newest_first: bool = True
    limit: int = 50
    cursor: str | None = None
    allow_stale: bool = False

    def resolved(self, now: datetime, settings: Settings) -> Self:
        require_limit(self.limit, MAX_LIMIT)
        if self.calls.are_few and not (self.start or self.end):
            whole = map(times.from_micros, (0, times.END_OF_TIME))
            return replace(self, start=next(whole), end=next(whole))
        return super().resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        return DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale).data_version(
            *self.window
        )

    def run(self, view: QueryContext) -> Answer:
        current = DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale)
        empty = GEN_AI_SPANS.file_schema.empty_table().drop_columns(() if self.content else CONTENT)
        empty = empty.drop_columns(ATTRIBUTE_COLUMNS)
        ties = ("trace_id", "depth", "span_id")
        page = Page("start_time", ties, self.limit, self.cursor, empty, self.newest_first)
        rest, first = page.remaining(*self.window), max(4 * self.limit, _FIRST_STEP)
        walk = steps(current, *rest, first, backward=self.newest_first)
        filters = self.calls.filters(view.settings)
        for start, end in [rest] if self.calls.are_few else walk:
            if start < end:
                page.offer(matching(current, start, end, filters, empty.column_names))
            if page.is_full:
                break
        self._note_thinning(view, page.rows)
        with stage("execute"):
            rows = with_columns(page.rows, cost_usd=costs(page.rows, view.settings.model_prices))
            for name in MESSAGES if self.content else ():
                rows = rows.drop_columns(name).append_column(name, _messages(rows[name], name))
        metadata = {"next_cursor": page.next_cursor, **self.window_metadata(), **current.metadata()}
        return Answer(rows, metadata | unlinked_facts(rows["depth"].null_count))

    def _note_thinning(self, view: QueryContext, calls: pa.Table) -> None:
        if not (days := set((calls["start_time"].cast(pa.int64()).to_numpy() // DAY).tolist())):
            return
        for day in days if self.content else ():
            view.thinned.needed_spans(day * DAY, (day + 1) * DAY)  # Messages go with the spans.
        if self.window == (0, times.END_OF_TIME):
            # Else any thinned date in all of history would make today's conversation partial.
            view.thinned.narrow_to((min(days) - 1) * DAY, (max(days) + 2) * DAY)


@dataclass(frozen=True, kw_only=True)
class Conversation(GenAiSpans):
    """One page of a conversation's calls, oldest first, with the totals of all its pages."""

    conversation_id: str
    content: bool = True
    newest_first: bool = False
    limit: int = 1000

    def resolved(self, now: datetime, settings: Settings) -> Self:
        query = replace(self, calls=replace(self.calls, conversation=(self.conversation_id,)))
        return super(Conversation, query).resolved(now, settings)

    def run(self, view: QueryContext) -> Answer:
        answer = super().run(view)
        if not len(answer.rows) and not self.cursor:
            raise NotFoundError(f"There is no conversation {self.conversation_id[:200]!r}.")
        is_whole = not (self.cursor or answer.metadata["next_cursor"])
        table = DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale)
        filters, columns = self.calls.filters(view.settings), [*COUNTED_FROM, "trace_id"]
        calls = [answer.rows] if is_whole else matching(table, *self.window, filters, columns)
        return Answer(answer.rows, {**answer.metadata, **_totals(calls, view.settings)})


def _totals(batches: Iterable[pa.Table], settings: Settings) -> dict[str, Any]:
    sums = UsageSums(pa.schema([("whole", pa.bool_())]), settings)
    traces, count = set[str](), 0
    for rows in coalesced(batches, MAX_LIMIT):
        traces.update(rows["trace_id"].unique().to_pylist())
        rows = rows.select(COUNTED_FROM).filter(pc.invert(rows["wrapper"]))
        sums.add_calls(pa.table({"whole": pa.repeat(True, len(rows))}), rows)
        count += len(rows)
    nothing = {**dict.fromkeys(USAGE, 0), "cost_usd": None}
    usage = next(sums.rows().drop("whole").iter_rows(named=True), nothing)
    return {"totals": {"traces": len(traces), "calls": count, **usage}, **sums.metadata()}


def _messages(texts: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
    """Exporters cut long attributes short, so what is not a JSON array is given as plain text."""

    def array(text: str) -> str:
        text = without_lone_surrogates(text)
        try:
            if isinstance(orjson.loads(text), list):
                return text
        except orjson.JSONDecodeError:
            pass
        parts = [{"type": "text", "content": text}]
        role = {"input_messages": "user", "output_messages": "assistant"}.get(column)
        return orjson.dumps([{"role": role, "parts": parts}] if role else parts).decode()

    return as_json(pa.chunked_array([[t and array(t) for t in texts.to_pylist()]], pa.string()))
