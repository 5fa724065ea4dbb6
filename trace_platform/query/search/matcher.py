"""Deciding which traces match: from their summaries where those tell, and else from their spans."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.context import QueryContext
from trace_platform.query.selection import Match, Selection
from trace_platform.spans.entities import named_entity
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.time_index import Location
from trace_platform.storage.scan.attributes import equal_texts
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import (
    And,
    Attribute,
    Between,
    Compare,
    Expression,
    Not,
    Or,
    any_of,
    columns_of,
    conjuncts,
)
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.trace_spans import STATUS_ERROR, TRACE_SPANS
from trace_platform.telemetry.profile import stage

_TRIED_BY_SPANS, _TRIED_BY_SUMMARIES = 2000, 8000
_FAILED = Compare("status_code", "=", STATUS_ERROR)
_TIMELESS = Between("start_time", 0, 1)
"""Spans sent without a time, which lie outside their trace's range."""


class TraceMatcher:
    def __init__(
        self, view: QueryContext, selection: Selection, match: Match, *more: Expression
    ) -> None:
        self._view, self._keys = view, view.settings.entity_attributes
        self._by_trace = match == "trace"
        self._of_trace = selection.durations() if self._by_trace else And(())
        of_spans = (
            selection.condition(self._keys) if self._by_trace else selection.of_one_span(self._keys)
        )
        self._condition = And((*of_spans.operands, *more))
        self._leaves = list(self._tests(self._condition))
        # With one test, "on one span" and "anywhere" mean the same.
        self._by_trace |= len(self._leaves) <= 1 and self._leaves == [*conjuncts(self._condition)]
        self._open = [
            leaf for leaf in self._leaves if not (self._by_trace and self._column_for(leaf))
        ]

    @property
    def columns(self) -> set[str]:
        """Of `trace_summaries`, for `keep`."""
        columns = {name for leaf in self._leaves if (name := self._column_for(leaf))}
        return (
            columns
            | {"duration_ns"}
            | ({"trace_id", "start_time", "last_start_time"} if self._open else set())
        )

    @property
    def worth_trying(self) -> int:
        """How many traces cost little more to sift than a few do."""
        if self._open:
            return _TRIED_BY_SPANS
        return _TRIED_BY_SUMMARIES if self._leaves or self._of_trace.operands else 0

    def probes(self) -> list[Attribute]:
        """Equalities that some span of every matching trace must pass."""
        required = conjuncts(self._condition)
        return [each for each in required if isinstance(each, Attribute) and equal_texts(each)]

    def keep(self, summaries: pa.Table) -> pa.Table:
        """The traces that match, in the order given."""
        if not len(summaries) or not (self._leaves or self._of_trace.operands):
            return summaries
        with stage("execute"):
            verdict = pc.and_kleene(
                matches(summaries, self._of_trace),
                self._combine(
                    self._condition, lambda leaf: self._known(summaries, leaf), len(summaries)
                ),
            )
            keep = verdict.fill_null(False).to_numpy(zero_copy_only=False).copy()
            unknown = pc.indices_nonzero(verdict.is_null()).to_numpy()
        if len(unknown):
            keep[unknown] = self._from_spans(summaries.take(unknown))
        return summaries.filter(keep)

    def _tests(self, expression: Expression) -> Iterator[Expression]:
        """The parts that each hold, or do not, on some span of a trace."""
        match expression:
            case Not(operand):
                yield from self._tests(operand)
            case And(operands) | Or(operands) if not self._column_for(expression):
                for operand in operands:
                    yield from self._tests(operand)
            case _:
                yield expression

    def _combine(
        self, expression: Expression, test: Callable[[Expression], pa.Array], length: int
    ) -> pa.Array:
        """The whole from its tests. Null is unknown, and stays so unless the rest decides."""
        match expression:
            case Not(operand):
                return pc.invert(self._combine(operand, test, length))
            case And(operands) | Or(operands) if not self._column_for(expression):
                every = isinstance(expression, And)
                masks = (self._combine(operand, test, length) for operand in operands)
                join = pc.and_kleene if every else pc.or_kleene
                return functools.reduce(join, masks, pa.repeat(every, length))
            case _:
                return test(expression)

    def _column_for(self, test: Expression) -> str | None:
        """The summary's column that says whether a test holds anywhere in the trace."""
        if named_entity(test, self._keys):
            return "entity_ids"
        if isinstance(test, Compare) and (test.column, test.operator) == ("service_name", "="):
            return "services"
        return "error_count" if test == _FAILED else None

    def _known(self, summaries: pa.Table, leaf: Expression) -> pa.Array:
        """A leaf's value for each trace, or null where only the spans can tell."""
        name = self._column_for(leaf)
        if name is None:
            return pa.nulls(len(summaries), pa.bool_())
        values = summaries[name].combine_chunks()
        if name == "error_count":
            anywhere = pc.greater(values, 0)
        else:
            wanted = leaf.value if isinstance(leaf, Compare) else named_entity(leaf, self._keys)
            mask = np.zeros(len(values), dtype=bool)
            owners = pc.list_parent_indices(values).filter(pc.equal(values.flatten(), wanted))
            mask[owners.to_numpy()] = True
            anywhere = pa.array(mask)
        return anywhere if self._by_trace else pc.if_else(anywhere, None, False)

    def _from_spans(self, summaries: pa.Table) -> np.ndarray:
        reader, snapshot = self._view.scanner, self._view[TRACE_SPANS]
        ids = summaries["trace_id"].combine_chunks()
        tests: Sequence[Expression] = self._open if self._by_trace else [self._condition]
        names = ids.to_pylist()
        plan = plan_traces(reader, snapshot, names, self._location(summaries, names), any_of(tests))
        batches = reader.batches(plan, ["trace_id", *columns_of(*tests)])
        found = self._anywhere(batches, ids, tests)
        if not self._by_trace:
            return found[0]
        by_leaf = {id(leaf): pa.array(mask) for leaf, mask in zip(self._open, found, strict=True)}

        def value(leaf: Expression) -> pa.Array:
            return by_leaf[id(leaf)] if id(leaf) in by_leaf else self._known(summaries, leaf)

        return np.asarray(
            self._combine(self._condition, value, len(ids)).to_numpy(zero_copy_only=False)
        )

    def _anywhere(
        self, batches: Iterable[pa.Table], ids: pa.Array, tests: Sequence[Expression]
    ) -> list[np.ndarray]:
        """For each test, which of the traces have a span that passes it."""
        found = [np.zeros(len(ids), dtype=bool) for _ in tests]
        for spans in batches:
            with stage("execute"):
                for test, mask in zip(tests, found, strict=True):
                    if len(passed := spans["trace_id"].filter(matches(spans, test))):
                        mask[pc.index_in(passed, ids).to_numpy()] = True
        return found

    def _location(self, summaries: pa.Table, ids: Sequence[str]) -> Location:
        """Summaries bound their traces in time, so Postgres need not be asked."""
        snapshot = self._view[TRACE_SPANS]
        with stage("plan"):
            first, last = (
                summaries[n].cast(pa.int64()).to_numpy() for n in ("start_time", "last_start_time")
            )
            candidates = dict.fromkeys(prune_files(snapshot, [_TIMELESS]), ids)
            window = Between("start_time", int(first.min()), int(last.max()) + 1)
            for file in prune_files(snapshot, [window]):
                low, high = file.time_span(TRACE_SPANS)
                if len(near := np.flatnonzero((first <= high) & (last >= low))):
                    candidates.setdefault(file, [ids[index] for index in near.tolist()])
        return Location(candidates, fallback=False)


def traces_with(
    view: QueryContext, probe: Attribute, start: int, end: int, most_rows: int
) -> list[str] | None:
    """The traces with a span in the window that passes, or None if that is not rare enough."""
    snapshot = view[TRACE_SPANS]
    files = {
        *prune_files(snapshot, [Between("start_time", start, end)]),
        *prune_files(snapshot, [_TIMELESS]),
    }
    plan = view.scanner.plan(snapshot, probe, among=files)
    if plan.rows > most_rows:
        return None
    ids: set[str] = set()
    for spans in view.scanner.batches(plan, ["trace_id"]):
        with stage("execute"):
            ids.update(spans["trace_id"].unique().to_pylist())
    return sorted(ids)
