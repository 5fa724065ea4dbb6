"""Evaluating stages: from a batch of spans to the span sets that a pipeline leaves."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trace_platform.query.traceql.evaluation.batch import (
    TREE_COLUMNS,
    WHOLE_TRACE_COLUMNS,
    SpanBatch,
)
from trace_platform.query.traceql.evaluation.structure import CONVERSE
from trace_platform.query.traceql.evaluation.terms import holds, values_of
from trace_platform.query.traceql.evaluation.values import (
    LETTERS,
    Indices,
    Mask,
    Values,
    grouped,
)
from trace_platform.query.traceql.language.syntax import (
    Aggregate,
    AggregateFilter,
    Coalesce,
    Combination,
    Filter,
    GroupBy,
    Node,
    Pipeline,
    Relation,
    Select,
    Stage,
    Structural,
    fields_of,
    walk,
)
from trace_platform.storage.scan.budget import current_budget


@dataclass(frozen=True, eq=False)
class SpanSets:
    """The span sets of a batch. At first each trace is one. A span is in one at most."""

    kept: Mask
    """Whether each span is still in its set."""
    sets: Indices
    """Each span's set, numbered from zero."""
    labels: tuple[tuple[str, Values], ...] = ()
    """The values of `by()` and of aggregates, by their text in the query."""

    @property
    def count(self) -> int:
        return int(self.sets.max(initial=-1)) + 1

    def has_any(self, spans: Mask) -> Mask:
        """For each span, whether its set has one of these."""
        return np.asarray(np.bincount(self.sets[spans], minlength=self.count)[self.sets] > 0)


def span_sets(stage: Stage, spans: SpanBatch) -> SpanSets:
    """What a stage leaves of whole traces."""
    return _apply(stage, SpanSets(np.ones(len(spans), np.bool_), spans.traces), spans)


def kept_spans(stage: Stage, spans: SpanBatch) -> Mask:
    """The spans that are left in any set. Traces need to be whole only if spans are related."""
    if relates_spans(stage):
        return span_sets(stage, spans).kept
    one_set = SpanSets(np.ones(len(spans), np.bool_), np.zeros(len(spans), np.intp))
    return _apply(stage, one_set, spans).kept


def relates_spans(*nodes: Node) -> bool:
    """Whether one span's fate, or its fields, can depend on the others of its trace."""
    return any(field in WHOLE_TRACE_COLUMNS for field in fields_of(*nodes)) or any(
        isinstance(node, Structural | AggregateFilter)
        or (isinstance(node, Combination) and node.operator == "&&")
        for node in walk(*nodes)
    )


def structure_columns(stage: Stage) -> tuple[str, ...]:
    """The columns that a stage needs beside those of its fields."""
    if any(isinstance(node, Structural) for node in walk(stage)):
        return TREE_COLUMNS
    return ("trace_id",) if relates_spans(stage) else ()


def _apply(stage: Stage, sets: SpanSets, spans: SpanBatch) -> SpanSets:
    _check_time()
    match stage:
        case Pipeline(stages):
            for each in stages:
                sets = _apply(each, sets, spans)
            return sets
        case Filter(condition):
            return replace(sets, kept=sets.kept & holds(condition, spans))
        case Combination(operator, operands):
            sides = [_apply(each, sets, spans).kept for each in operands]
            kept = np.logical_or.reduce(sides)
            if operator == "&&":
                kept &= np.logical_and.reduce([sets.has_any(side) for side in sides])
            return replace(sets, kept=kept)
        case Structural():
            return replace(sets, kept=_structural(stage, sets, spans))
        case AggregateFilter(condition):
            found = {
                node: _aggregate(node, sets, spans)
                for node in walk(condition)
                if isinstance(node, Aggregate)
            }
            labels = (*sets.labels, *((each.text, values) for each, values in found.items()))
            return SpanSets(sets.kept & holds(condition, spans, found), sets.sets, labels)
        case GroupBy(term, text):
            values = values_of(term, spans)
            groups, _ = grouped([(sets.sets, sets.count), values.groups()], len(spans))
            return SpanSets(sets.kept, groups, (*sets.labels, (text, values)))
        case Coalesce() if "trace_id" in spans.table.column_names:
            return SpanSets(sets.kept, spans.traces)
        case Coalesce() | Select():
            return sets


def _structural(stage: Structural, sets: SpanSets, spans: SpanBatch) -> Mask:
    left, right = (_apply(side, sets, spans).kept for side in (stage.left, stage.right))
    related = _related(stage.relation, left, sets, spans)
    if stage.negated:
        return right & ~related
    kept = right & related
    if stage.union:
        kept |= left & _related(CONVERSE[stage.relation], right, sets, spans)
    return kept


def _related(relation: Relation, left: Mask, sets: SpanSets, spans: SpanBatch) -> Mask:
    """Only spans of one set are related. Each round takes one set of every trace."""
    if sets.sets is spans.traces:
        return spans.forest.related(relation, left)
    related, waiting = np.zeros(len(spans), np.bool_), left.copy()
    while waiting.any():
        _check_time()
        chosen = np.full(spans.trace_count, -1)
        chosen[spans.traces[waiting]] = sets.sets[waiting]
        in_round = sets.sets == chosen[spans.traces]
        related |= spans.forest.related(relation, left & in_round) & in_round
        waiting &= ~in_round
    return related


def _aggregate(aggregate: Aggregate, sets: SpanSets, spans: SpanBatch) -> Values:
    """Spans whose value is not a number are left out. With none left, the result is nil."""
    if aggregate.operand is None:
        counts = np.bincount(sets.sets[sets.kept], minlength=sets.count)
        return replace(Values.of_integers(counts), codes=sets.sets)
    numbers = values_of(aggregate.operand, spans).numbers
    counted = sets.kept & ~np.isnan(numbers)
    results = reduce_by(aggregate.function, sets.sets[counted], numbers[counted], sets.count)
    return replace(Values.of_floats(results, LETTERS[aggregate.type]), codes=sets.sets)


def reduce_by(
    function: str, groups: Indices, numbers: NDArray[np.float64], count: int
) -> NDArray[np.float64]:
    """The `min`, `max`, `sum` or `avg` of each group's numbers, or NaN if it has none."""
    results = np.full(count, np.nan)
    if function in ("min", "max"):
        (np.fmin if function == "min" else np.fmax).at(results, groups, numbers)
        return results
    sizes = np.bincount(groups, minlength=count)
    divisors = sizes if function == "avg" else 1
    np.divide(np.bincount(groups, numbers, count), divisors, out=results, where=sizes > 0)
    return results


def _check_time() -> None:
    if budget := current_budget():
        budget.check_time()
