"""Compiling TraceQL to the expression tree, so that a scan reads only the spans that may matter."""

from dataclasses import dataclass
from functools import reduce
from typing import cast

import pyarrow as pa

from trace_platform.query.traceql.evaluation.batch import (
    COLUMNS,
    ITEM_COLUMNS,
    STORED_SCOPES,
    SpanBatch,
)
from trace_platform.query.traceql.evaluation.span_sets import relates_spans
from trace_platform.query.traceql.evaluation.terms import holds
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.syntax import (
    Arithmetic,
    Combination,
    Comparison,
    Constant,
    Field,
    Filter,
    Logical,
    Negation,
    Pipeline,
    Stage,
    Structural,
    Term,
    Type,
)
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    NEVER,
    Attribute,
    Compare,
    Expression,
    Not,
    OneOf,
    Operator,
    Scalar,
    all_of,
    any_of,
)
from trace_platform.tables.trace_spans import TRACE_SPANS

_SUMMARIZED = {syntax.TRACE_DURATION, syntax.ROOT_NAME, syntax.ROOT_SERVICE}
_LONGEST_EXACT_DURATION = 2**53
_MOST_OTHERS = 8
"""Each costs an estimate. Leaving one out only lets more traces through to be evaluated."""


@dataclass(frozen=True)
class Bounds:
    """Two expressions with a condition between them. A negation swaps their parts."""

    necessary: Expression = ALWAYS
    """True of every span that passes the condition."""
    sufficient: Expression = NEVER
    """True only of spans that pass the condition."""

    @property
    def is_exact(self) -> bool:
        return self.necessary == self.sufficient

    def negated(self) -> "Bounds":
        return Bounds(_negated(self.sufficient), _negated(self.necessary))


@dataclass(frozen=True)
class Requirements:
    """What a trace must have, for a stage to leave any of its spans."""

    result: Expression = ALWAYS
    """True of every span that is left."""
    others: tuple[Expression, ...] = ()
    """Each is true of some span of the trace."""
    of_trace: tuple[Term, ...] = ()
    """Conditions that hold, and that the trace's summary can answer."""


def requirements(stage: Stage) -> Requirements:
    match stage:
        case Pipeline(stages):
            return reduce(_in_sequence, map(requirements, stages))
        case Filter(condition):
            of_trace = tuple(
                term
                for term in conjuncts(condition)
                if (fields := {*syntax.fields_of(term)}) and fields <= _SUMMARIZED
            )
            return Requirements(bounds(condition).necessary, of_trace=of_trace)
        case Combination(operator, operands):
            sides = [*map(requirements, operands)]
            result = any_of(side.result for side in sides)
            return _with_all(result, sides if operator == "&&" else [])
        case Structural(negated=True):
            return requirements(stage.right)
        case Structural():
            left, right = requirements(stage.left), requirements(stage.right)
            result = any_of([left.result, right.result]) if stage.union else right.result
            return _with_all(result, [left, right])
    return Requirements()


def is_exact(stage: Stage) -> bool:
    """Whether a stage leaves every span that passes the `result` of its requirements."""
    filters = (node for node in syntax.walk(stage) if isinstance(node, Filter))
    return not relates_spans(stage) and all(bounds(each.condition).is_exact for each in filters)


def conjuncts(condition: Term) -> tuple[Term, ...]:
    is_and = isinstance(condition, Logical) and condition.operator == "&&"
    return cast(Logical, condition).operands if is_and else (condition,)


def bounds(condition: Term) -> Bounds:
    match condition:
        case Constant(value=value):
            return _exactly(ALWAYS if value else NEVER)
        case Negation(operand):
            return bounds(operand).negated()
        case Logical(operator, operands):
            join, parts = all_of if operator == "&&" else any_of, [*map(bounds, operands)]
            return Bounds(join(p.necessary for p in parts), join(p.sufficient for p in parts))
        case Comparison(operator, left, Constant() as right) if left in COLUMNS:
            return _of_column(operator, left, right)
        case Comparison(operator, syntax.Attribute() as left, Constant() as right):
            found = _of_attribute(operator, left, right)
            # The tree cannot say that several conditions hold of the same event or link.
            return Bounds(found.necessary) if left.scope in ITEM_COLUMNS else found
        case Comparison(_, syntax.IS_ROOT):
            return _exactly(Not(Compare("parent_span_id", "exists")))
        case Comparison(_, left, right) if right.type is not Type.NIL:
            return Bounds(all_of([*_operands_exist(left), *_operands_exist(right)]))
    return Bounds()


def _of_column(operator: str, field: Field, constant: Constant) -> Bounds:
    column, value = COLUMNS[field], constant.value
    if constant.type is Type.NIL:
        return _exactly(ALWAYS)
    if field == syntax.SERVICE and constant.type is not Type.STRING:
        return _exactly(NEVER)
    if operator in ("!=", "!~"):
        return _of_column(
            operator.replace("!~", "=~").replace("!=", "="), field, constant
        ).negated()
    if field == syntax.DURATION:
        # A negative duration counts as zero, which only a positive limit cannot tell apart.
        if not 0 < cast(float, value) < _LONGEST_EXACT_DURATION or cast(float, value) % 1:
            return Bounds()
        value = int(cast(float, value))
    test: Expression = Compare(column, _operator(operator), cast(Scalar, value))
    if (field, operator) == (syntax.TRACE_ID, "="):
        test = OneOf(column, [cast(str, value)])
    null = SpanBatch(pa.table({column: pa.nulls(1, TRACE_SPANS.schema.field(column).type)}))
    if holds(Comparison(operator, field, constant), null)[0]:
        test = any_of([test, Not(Compare(column, "exists"))])
    return _exactly(test)


def _of_attribute(operator: str, attribute: syntax.Attribute, constant: Constant) -> Bounds:
    exists = _exists(attribute)
    if constant.type is Type.NIL:
        # A key that was sent without a value is nil too.
        return Bounds(exists) if operator == "!=" else Bounds(exists).negated()
    if constant.type in (Type.KIND, Type.STATUS) or operator == "!~":
        return Bounds(exists)
    scopes = STORED_SCOPES[attribute.scope]
    test = Attribute(attribute.key, _operator(operator), cast(Scalar, constant.value), scopes)
    # With these two the tree also passes values of other types, and TraceQL does not.
    return Bounds(test) if operator in ("!=", "=~") else _exactly(test)


def _operands_exist(term: Term) -> list[Expression]:
    if isinstance(term, Arithmetic):
        return [*_operands_exist(term.left), *_operands_exist(term.right)]
    return [_exists(term)] if isinstance(term, syntax.Attribute) and term not in COLUMNS else []


def _exists(attribute: syntax.Attribute) -> Expression:
    return Attribute(attribute.key, "exists", scopes=STORED_SCOPES[attribute.scope])


def _operator(symbol: str) -> Operator:
    return cast(Operator, "matches" if symbol == "=~" else symbol)


def _exactly(expression: Expression) -> Bounds:
    return Bounds(expression, expression)


def _negated(expression: Expression) -> Expression:
    if isinstance(expression, Not):
        return expression.operand
    return NEVER if expression == ALWAYS else ALWAYS if expression == NEVER else Not(expression)


def _with_all(result: Expression, sides: list[Requirements]) -> Requirements:
    others = (each for side in sides for each in (side.result, *side.others))
    of_trace = (term for side in sides for term in side.of_trace)
    return Requirements(
        result, tuple(dict.fromkeys(others))[:_MOST_OTHERS], tuple(dict.fromkeys(of_trace))
    )


def _in_sequence(first: Requirements, second: Requirements) -> Requirements:
    """The second stage sees only the spans that the first has left."""
    others = (*first.others, *(all_of([first.result, each]) for each in second.others))
    result = all_of([first.result, second.result])
    return Requirements(result, others[:_MOST_OTHERS], first.of_trace + second.of_trace)
