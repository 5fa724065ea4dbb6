"""Calls, errors, latency, tokens and cost."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.rollups import roll_up, with_columns
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.errors import InvalidInputError
from trace_platform.genai.calls import DIMENSIONS, CallFilter
from trace_platform.genai.prices import PRICED_BY, costs
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.paging import coalesced
from trace_platform.query.planner.derived import DerivedTableReader, unlinked_facts
from trace_platform.query.selection import Selection
from trace_platform.query.stats.series import SeriesQuery, require_few_rows
from trace_platform.settings import Settings
from trace_platform.tables.gen_ai_spans import MODEL_OPERATIONS, TOKENS
from trace_platform.telemetry.profile import stage

_GROUPS = DIMENSIONS | {name: name for name in ("request_model", "response_model")}
_ALIASES = {column: column for column in DIMENSIONS.values()} | {"error": "error_type"}
_SUMS = ("model_calls", *TOKENS, "cost_usd", "unpriced_calls")
_AT_ONCE = 200_000


@dataclass(frozen=True, kw_only=True)
class GenAiStats(SeriesQuery):
    """Over the calls that start within the window. Wrappers are left out: they add nothing."""

    calls: CallFilter = field(default_factory=CallFilter)

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if self.selection != Selection():
            raise InvalidInputError("GenAI statistics are filtered by `calls`, not `selection`.")
        query = super().resolved(now, settings)
        if unknown := [name for name in query.group_by if name not in _GROUPS | _ALIASES]:
            raise InvalidInputError(
                f"Calls cannot be grouped by {unknown[0][:80]!r}; use {', '.join(_GROUPS)}."
            )
        return query

    def data_version(self, view: QueryContext) -> Hashable:
        return DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale).data_version(
            *self.window
        )

    def run(self, view: QueryContext) -> Answer:
        current, settings = (
            DerivedTableReader(view, GEN_AI, allow_stale=self.allow_stale),
            view.settings,
        )
        groups = {name: (_GROUPS | _ALIASES)[name] for name in self.group_by}
        columns = {
            *PRICED_BY,
            *groups.values(),
            "duration_ns",
            "operation",
            "error_type",
            "wrapper",
            "depth",
        }
        batches = current.batches(*self.window, *self.calls.filters(), columns=sorted(columns))
        sums: list[pa.Table] = []
        unlinked: list[int] = []

        def latencies() -> Iterator[pa.Table]:
            for rows in coalesced((b.filter(pc.invert(b["wrapper"])) for b in batches), _AT_ONCE):
                with stage("execute"):
                    keys = pa.table(
                        {"time": self.buckets(rows["start_time"])}
                        | {name: rows[column] for name, column in groups.items()}
                    )
                    sums[:] = [_added([*sums, with_columns(keys, **_amounts(rows, settings))])]
                unlinked.append(rows["depth"].null_count)
                require_few_rows(len(sums[0]), settings)
                yield roll_up(keys, rows["duration_ns"], rows["error_type"].is_valid())

        rows = self.finish(latencies(), pa.schema((n, pa.string()) for n in groups), (), settings)
        totals = {name: sums[0][name] if sums else pa.array([], pa.int64()) for name in _SUMS}
        rows = with_columns(rows.rename_columns({"count": "calls"}), **totals)
        return self.answer(rows, current.metadata() | unlinked_facts(sum(unlinked)))


def _amounts(rows: pa.Table, settings: Settings) -> dict[str, pa.ChunkedArray]:
    tokens = {name: rows[name].fill_null(0) for name in TOKENS}
    cost = costs(rows, settings.model_prices)
    used = pc.greater(pc.max_element_wise(*tokens.values()), 0)
    return {
        "model_calls": pc.is_in(rows["operation"], pa.array(MODEL_OPERATIONS)).cast(pa.int64()),
        **tokens,
        "cost_usd": cost,
        "unpriced_calls": pc.and_(used, cost.is_null()).cast(pa.int64()),
    }


def _added(pieces: list[pa.Table]) -> pa.Table:
    """One row for each key, in the order that `SeriesQuery.finish` gives."""
    rows = pa.concat_tables(pieces)
    keys = [name for name in rows.column_names if name not in _SUMS]
    added = rows.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in _SUMS])
    added = added.rename_columns({f"{name}_sum": name for name in _SUMS})
    return added.select(rows.column_names).sort_by([(key, "ascending") for key in keys])
