"""Finding traces by their scores."""

import math
import operator
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import polars as pl

from trace_platform import times
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.derive.tables.trace_summaries import SUMMARIES
from trace_platform.errors import InvalidInputError
from trace_platform.evaluation.scores.queries import VALUES, rows_with
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.traces import MAX_TRACE_IDS, Search
from trace_platform.query.selection import MAX_FILTER_VALUES
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform.settings import Settings
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.scores import SCORES
from trace_platform.tables.trace_spans import TRACE_SPANS

_CONDITION = re.compile(r"([^=<>!]+)(?:(<=|>=|!=|=|<|>)([^=<>].*))?", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NO_TRACE = "0" * 32
"""OTLP allows no trace this id. A search that names no ids at all would find every trace."""


def with_scores(search: Query, conditions: Sequence[str]) -> Query:
    """The search, narrowed to the traces that have a score passing each condition."""
    assert isinstance(search, Search | TraceQLSearch)
    return ScoredSearch(search=search, conditions=tuple(conditions)) if conditions else search


@dataclass(frozen=True, kw_only=True)
class ScoredSearch(Query):
    """A search among scored traces. The scores of a trace's spans and conversation count too."""

    workload = "search"

    search: Search | TraceQLSearch
    conditions: tuple[str, ...]
    """Like `quality < 0.5`, `correct = false`, `tone != rude`, or a name alone."""

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if len(self.conditions) > MAX_FILTER_VALUES:
            raise InvalidInputError(f"score may be given {MAX_FILTER_VALUES} times at most.")
        for condition in self.conditions:
            _parse(condition)
        return replace(self, search=self.search.resolved(now, settings))

    def data_version(self, view: QueryContext) -> Hashable:
        return view[SCORES].version, view[TRACE_SPANS].version, self.search.data_version(view)

    def run(self, view: QueryContext) -> Answer:
        view.thinned.asked_about(*self.search.window)
        ids = set.intersection(*(self._traces(view, each) for each in self.conditions))
        if self.search.trace_ids:
            ids &= {*self.search.trace_ids}
        if len(ids) > MAX_TRACE_IDS:
            # The search reads each named trace, so first leave out those of other times.
            table = DerivedTableReader(view, SUMMARIES, allow_stale=self.search.allow_stale)
            named = pl.Series([*ids]).to_arrow()
            ids = {*rows_with(table, self._around, "trace_id", named, [])["trace_id"].to_pylist()}
        return replace(self.search, trace_ids=tuple(sorted(ids)) or (_NO_TRACE,)).run(view)

    @property
    def _around(self) -> tuple[int, int]:
        """The window with a day to spare, since a trace in it may have spans outside it."""
        start, end = self.search.window
        return max(start - times.DAY, 0), min(end + times.DAY, times.END_OF_TIME)

    def _traces(self, view: QueryContext, condition: str) -> set[str]:
        name, passes = _parse(condition)
        columns = [*VALUES, "trace_id", "conversation_id"]
        stored = view.scanner.scan(view[SCORES], OneOf("name", [name]), columns=columns)
        scores = pl.DataFrame(stored).filter(passes)
        table = DerivedTableReader(view, GEN_AI, allow_stale=self.search.allow_stale)
        conversations = scores["conversation_id"].to_arrow()
        calls = rows_with(table, self._around, "conversation_id", conversations, ["trace_id"])
        return {*scores["trace_id"].drop_nulls(), *calls["trace_id"].to_pylist()}


def _parse(condition: str) -> tuple[str, pl.Expr]:
    """The scores' name, and the test of their values."""
    if not (parts := _CONDITION.fullmatch(condition.strip())):
        raise InvalidInputError(
            f"{condition[:80]!r} is not a condition on a score. "
            "Write it like quality<0.5, correct=false, tone=rude, or a name alone."
        )
    name, comparison, text = parts[1].strip(), parts[2], (parts[3] or "").strip()
    number = _number(text)
    if comparison is None:
        return name, pl.lit(True)
    if comparison in _ORDERINGS:
        if number is None:
            raise InvalidInputError(f"{comparison} needs a number, not {text[:80]!r}.")
        return name, _ORDERINGS[comparison](pl.col("number"), number)
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    equal = pl.col("label").eq_missing(text[1:-1] if is_quoted else text)
    if number is not None:
        equal |= pl.col("number").eq_missing(number)
    if text.lower() in ("true", "false"):
        equal |= pl.col("boolean").eq_missing(text.lower() == "true")
    return name, equal if comparison == "=" else ~equal


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None
