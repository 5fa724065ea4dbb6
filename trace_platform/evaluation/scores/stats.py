"""Scores over time, by the model, agent or version that earned them."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import polars as pl
import pyarrow as pa

from trace_platform import times
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.evaluation.scores.queries import ALL_TIME, VALUES, rows_with
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.stats.series import SeriesQuery, require_few_rows
from trace_platform.settings import Settings
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.scores import SCORES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

CALL_GROUPS = {
    "model": "model",
    "provider": "provider",
    "agent": "agent",
    "service": "service_name",
    "version": "service_version",
    "environment": "deployment_environment",
}
"""The column of `gen_ai_spans` behind each name that scores are grouped by."""
_SUBJECTS = ("trace_id", "span_id", "conversation_id")


@dataclass(frozen=True, kw_only=True)
class ScoreStats(SeriesQuery):
    """Count and mean of each name's scores, by when their trace or conversation started.

    Scores are matched with their traces here and not when saved, since a score often comes first.
    """

    names: tuple[str, ...] = ()

    def resolved(self, now: datetime, settings: Settings) -> Self:
        query = super().resolved(now, settings)
        for name in query.group_by:
            if name not in (known := (*CALL_GROUPS, "label", "name")):
                raise InvalidInputError(
                    f"Scores cannot be grouped by {name[:80]!r}; there are {', '.join(known)}."
                )
        return query

    def data_version(self, view: QueryContext) -> Hashable:
        return tuple(view[t].version for t in (SCORES, TRACE_SPANS, SUMMARIES.table, GEN_AI.table))

    def run(self, view: QueryContext) -> Answer:
        named = [OneOf("name", self.names)] if self.names else []
        stored = view.scanner.scan(view[SCORES], *named, columns=["name", *VALUES, *_SUBJECTS])
        traces, calls = (
            DerivedTableReader(view, table, allow_stale=self.allow_stale)
            for table in (SUMMARIES, GEN_AI)
        )
        scores = pl.DataFrame(stored)
        placed = [self._of_traces(scores, traces, calls), self._of_conversations(scores, calls)]
        with stage("execute"):
            rows = self._figures(pl.concat(placed, how="diagonal_relaxed"))
        require_few_rows(len(rows), view.settings)
        sources = calls.metadata() if calls.metadata().get("stale") else traces.metadata()
        return self.answer(rows, sources)

    @property
    def _call_groups(self) -> dict[str, str]:
        return {CALL_GROUPS[name]: name for name in self.group_by if name in CALL_GROUPS}

    def _of_traces(
        self, scores: pl.DataFrame, traces: DerivedTableReader, calls: DerivedTableReader
    ) -> pl.DataFrame:
        ids, columns = scores["trace_id"].to_arrow(), ["start_time", "last_start_time"]
        found = pl.DataFrame(rows_with(traces, self.window, "trace_id", ids, columns))
        scores = scores.join(found, "trace_id")
        if not self._call_groups:
            return scores
        last = found.select(pl.col("last_start_time").cast(pl.Int64).max()).item() or 0
        window, ids = (self.window[0], last + 1), found["trace_id"].to_arrow()
        made = pl.DataFrame(
            rows_with(calls, window, "trace_id", ids, ["span_id", "wrapper", *self._call_groups])
        ).rename(self._call_groups)
        # The score of a call counts for that call alone, and any other for its whole trace.
        span, names = ["trace_id", "span_id"], [*self._call_groups.values()]
        known = self._most_telling(made, "trace_id").select(*span, *names).unique(span)
        others = scores.join(known, span, how="anti")
        groups = self._groups(made, "trace_id")
        both = [scores.join(known, span), others.join(groups, "trace_id", how="left")]
        return pl.concat(both, how="diagonal_relaxed")

    def _of_conversations(self, scores: pl.DataFrame, calls: DerivedTableReader) -> pl.DataFrame:
        key = "conversation_id"
        active = rows_with(calls, self.window, key, scores[key].to_arrow(), [])[key]
        columns = ["start_time", "wrapper", *self._call_groups]
        made = pl.DataFrame(rows_with(calls, ALL_TIME, key, active.combine_chunks(), columns))
        starts = made.group_by(key).agg(pl.col("start_time").min())
        scores = scores.join(starts, key)
        scores = scores.filter(pl.col("start_time") >= times.from_micros(self.window[0]))
        return scores.join(self._groups(made.rename(self._call_groups), key), key, how="left")

    def _groups(self, calls: pl.DataFrame, key: str) -> pl.DataFrame:
        """The groups that each trace or conversation counts in, going by its calls."""
        own = self._most_telling(calls.filter(~pl.col("wrapper")), key)
        return own.select(key, *self._call_groups.values()).unique()

    def _most_telling(self, calls: pl.DataFrame, key: str) -> pl.DataFrame:
        """Those that have the most of the grouped values. A tool call, say, has no model."""
        if not (names := [*self._call_groups.values()]):
            return calls
        unknown = pl.sum_horizontal(pl.col(names).is_null())
        return calls.filter(unknown == unknown.min().over(key))

    def _figures(self, scores: pl.DataFrame) -> pa.Table:
        keys = [*dict.fromkeys(["time", "name", *self.group_by])]
        buckets = self.buckets(pa.chunked_array([scores["start_time"].to_arrow()]))
        value = pl.coalesce("number", pl.col("boolean").cast(pl.Float64))
        return (
            scores.with_columns(time=pl.Series(buckets))
            .group_by(keys)
            .agg(count=pl.len().cast(pl.Int64), mean=value.mean(), min=value.min(), max=value.max())
            .sort(keys, nulls_last=True)
            .to_arrow()
        )
