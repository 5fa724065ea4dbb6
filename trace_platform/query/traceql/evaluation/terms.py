"""Evaluating terms: a value, or a truth, for each row."""

from typing import Protocol

import numpy as np

from trace_platform.query.traceql.evaluation.batch import ITEM_COLUMNS, SpanBatch
from trace_platform.query.traceql.evaluation.values import (
    BOOLEAN,
    Mask,
    Values,
    calculate,
    compare,
)
from trace_platform.query.traceql.language.syntax import (
    Aggregate,
    Arithmetic,
    Comparison,
    Constant,
    Field,
    Logical,
    Negation,
    Scope,
    Term,
    Type,
    fields_of,
)


class Rows(Protocol):
    """What terms are evaluated on: spans, their events or links, or summaries of traces."""

    def __len__(self) -> int: ...

    def field(self, field: Field) -> Values: ...


Aggregates = dict[Aggregate, Values]


def values_of(term: Term, rows: Rows, aggregates: Aggregates | None = None) -> Values:
    match term:
        case Constant():
            return Values.constant(term, len(rows))
        case Aggregate():
            assert aggregates is not None
            return aggregates[term]
        case Arithmetic(operator, left, right):
            operands = (values_of(side, rows, aggregates) for side in (left, right))
            return calculate(operator, *operands)
        case Comparison() | Logical() | Negation():
            return Values.of_integers(holds(term, rows, aggregates), BOOLEAN)
    return rows.field(term)


def holds(condition: Term, rows: Rows, aggregates: Aggregates | None = None) -> Mask:
    """For each row, whether a condition is true of it."""
    match condition:
        case Constant(value=value):
            return np.full(len(rows), bool(value))
        case Negation(operand):
            return ~holds(operand, rows, aggregates)
        case Logical("||", operands):
            return _any([holds(each, rows, aggregates) for each in operands])
        case Logical(_, operands) if isinstance(rows, SpanBatch) and not aggregates:
            return _all_on_spans(operands, rows)
        case Logical(_, operands):
            return ~_any([~holds(each, rows, aggregates) for each in operands])
    assert isinstance(condition, Comparison)
    operator, left, right = condition.operator, condition.left, condition.right
    if right.type is Type.NIL:
        present = values_of(left, rows, aggregates).present
        return present if operator == "!=" else ~present
    if isinstance(rows, SpanBatch) and (scope := _item_scope(condition)):
        return _on_some_item(condition, rows, scope)
    return compare(operator, values_of(left, rows, aggregates), values_of(right, rows, aggregates))


def _all_on_spans(conditions: tuple[Term, ...], spans: SpanBatch) -> Mask:
    """Conditions on events must all hold of one event, and likewise for links."""
    by_scope: dict[Scope | None, list[Term]] = {}
    for condition in conditions:
        by_scope.setdefault(_item_scope(condition), []).append(condition)
    passed = np.ones(len(spans), np.bool_)
    for scope, some in by_scope.items():
        if scope and len(some) > 1 and not all(map(_is_absence, some)):
            passed &= _on_some_item(Logical("&&", tuple(some)), spans, scope)
        else:
            for condition in some:
                passed &= holds(condition, spans)
    return passed


def _item_scope(condition: Term) -> Scope | None:
    """`event` or `link`, for a condition that asks for one such item.

    A negation speaks of all of a span's items, and a mixed `||` may hold of a span with none.
    """
    if isinstance(condition, Logical):
        scopes = {*map(_item_scope, condition.operands)}
        return scopes.pop() if len(scopes) == 1 else None
    fields = fields_of(condition) if isinstance(condition, Comparison) else []
    return next((field.scope for field in fields if field.scope in ITEM_COLUMNS), None)


def _is_absence(condition: Term) -> bool:
    return (
        isinstance(condition, Comparison)
        and condition.operator == "="
        and condition.right.type is Type.NIL
    )


def _on_some_item(condition: Term, spans: SpanBatch, scope: Scope) -> Mask:
    items, passed = spans.items(scope), np.zeros(len(spans), np.bool_)
    passed[items.owners[holds(condition, items)]] = True
    return passed


def _any(masks: list[Mask]) -> Mask:
    return np.asarray(np.logical_or.reduce(masks))
