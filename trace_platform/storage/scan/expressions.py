"""The expression tree: a condition on a table's rows, as data.

Every way of asking produces this one tree: `where`, TraceQL, Jaeger's parameters and SQL's filters.
Each level of a scan has an evaluator for it. `pruning` rules out files and row groups, and
`evaluation` tests rows. To add an operator, add it here and give it a case in both.

Logic is two-valued. A comparison with a null or a missing attribute is false; its `Not` is true.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.storage.parquet.bloom import hash_texts
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES, AttributeScope
from trace_platform.tables.declaration import VERSION_COLUMN

Scalar = str | int | float | bool

Operator = Literal["=", "!=", "<", "<=", ">", ">=", "contains", "matches", "exists"]
"""`contains` finds a substring. `matches` holds if an RE2 expression matches the whole text."""

AttributeOperator = Operator | Literal["text", "whole_text"]
"""Both added operators compare a value's text, whatever its type. Like `=`, `text` also matches an
element of an array. `whole_text` does not."""


@dataclass(frozen=True)
class Compare:
    """A column compares so with a value. Times are microseconds, and dates days, since 1970."""

    column: str
    operator: Operator
    value: Scalar = ""


@dataclass(frozen=True)
class Between:
    """A column lies from `low` up to but not including `high`, in the units of `Compare`."""

    column: str
    low: Any
    high: Any


@dataclass(frozen=True, init=False)
class OneOf:
    """A column has one of these values: texts, or numbers in the units of `Compare`."""

    column: str
    values: tuple[Any, ...]
    """Sorted, and each only once."""

    def __init__(self, column: str, values: Iterable[str] | Iterable[int]) -> None:
        object.__setattr__(self, "column", column)
        object.__setattr__(self, "values", tuple(sorted(set(values))))

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        """Of each text, as Parquet's bloom filters hash it."""
        return hash_texts(self.values)

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(self.values)


@dataclass(frozen=True)
class Committed:
    """A row was first committed after one Delta version, and no later than another."""

    after: int
    until: int = 2**63 - 1


@dataclass(frozen=True)
class Attribute:
    """Some attribute with this key, in one of these scopes of a span, compares so with a value.

    An array does if one of its elements does. For `!=`, none of them may be equal.
    """

    key: str
    operator: AttributeOperator
    value: Scalar = ""
    scopes: tuple[AttributeScope, ...] = SCOPES

    def __eq__(self, other: object) -> bool:
        """Python holds 1, 1.0 and True equal, but they match different attributes."""
        if not isinstance(other, Attribute):
            return False
        mine, theirs = ((e.key, e.operator, repr(e.value), e.scopes) for e in (self, other))
        return mine == theirs

    def __hash__(self) -> int:
        return hash((self.key, self.operator, self.value))


@dataclass(frozen=True)
class AttributeColumn:
    """Asks for one attribute of each span as a column of type `ATTRIBUTE_VALUE`.

    The first scope that has the key wins, and there the first attribute with it. The column is null
    where a span lacks the key.
    """

    key: str
    scopes: tuple[AttributeScope, ...] = ("span", "resource")

    @property
    def name(self) -> str:
        """Of the column, which no column of a table has."""
        return f"{'|'.join(self.scopes)}:{self.key}"


_TEXTS = pa.dictionary(pa.int32(), pa.string())
ATTRIBUTE_VALUE = pa.struct([("text", _TEXTS), ("type", _TEXTS)])
"""An attribute's stored text and type letter. Both fields are null where the struct is."""


@dataclass(frozen=True)
class Not:
    """The operand is false."""

    operand: "Expression"


@dataclass(frozen=True)
class And:
    """Every operand is true. With none, it is always true."""

    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    """Some operand is true. With none, it is never true."""

    operands: tuple["Expression", ...]


Leaf = Compare | Between | OneOf | Committed | Attribute
Expression = Leaf | Not | And | Or

ALWAYS = And(())
NEVER = Or(())


def all_of(operands: Iterable[Expression]) -> Expression:
    """`And`, with no needless nesting."""
    flat = tuple(inner for operand in operands for inner in conjuncts(operand))
    return flat[0] if len(flat) == 1 else And(flat)


def any_of(operands: Iterable[Expression]) -> Expression:
    """`Or`, with no needless nesting."""
    flat: list[Expression] = []
    for operand in operands:
        if operand == ALWAYS:
            return ALWAYS
        flat += operand.operands if isinstance(operand, Or) else [operand]
    return flat[0] if len(flat) == 1 else Or(tuple(flat))


def conjuncts(expression: Expression) -> Iterator[Expression]:
    """The parts that must each be true for the whole to be."""
    if isinstance(expression, And):
        for operand in expression.operands:
            yield from conjuncts(operand)
    else:
        yield expression


def leaves(expression: Expression) -> Iterator[Leaf]:
    match expression:
        case Not(operand):
            yield from leaves(operand)
        case And(operands) | Or(operands):
            for operand in operands:
                yield from leaves(operand)
        case _:
            yield expression


def substituted(expression: Expression, replace: Callable[[Leaf], Expression]) -> Expression:
    """With each leaf replaced, and without the parts that `ALWAYS` or `NEVER` then decide."""
    match expression:
        case Not(operand):
            inner = substituted(operand, replace)
            return NEVER if inner == ALWAYS else ALWAYS if inner == NEVER else Not(inner)
        case And(operands):
            kept = []
            for operand in operands:
                kept.append(substituted(operand, replace))
                if kept[-1] == NEVER:
                    return NEVER
            return all_of(kept)
        case Or(operands):
            return any_of(substituted(operand, replace) for operand in operands)
        case _:
            return replace(expression)


def columns_of(*expressions: Expression) -> list[str]:
    """The columns that a scan must decode to test these expressions."""
    columns: list[str] = []
    for leaf in leaves(And(expressions)):
        match leaf:
            case Attribute(scopes=scopes):
                columns += (name for scope in scopes for name in SCOPE_COLUMNS[scope])
            case Committed():
                columns.append(VERSION_COLUMN)
            case _:
                columns.append(leaf.column)
    return [*dict.fromkeys(columns)]


def describe(expression: Expression) -> str:
    """The expression as `explain` shows it, with long lists of values left out."""
    match expression:
        case Not(operand):
            return f"NOT {describe(operand)}"
        case And(operands):
            return f"({' AND '.join(map(describe, operands)) or 'true'})"
        case Or(operands):
            return f"({' OR '.join(map(describe, operands)) or 'false'})"
        case OneOf(column, values):
            return f"{column} in {list(values) if len(values) <= 5 else f'<{len(values)} values>'}"
        case Between(column, low, high):
            return f"{low!r} <= {column} < {high!r}"
        case Committed(after, until):
            return f"{after} < {VERSION_COLUMN} <= {until}"
        case Compare(name, operator, value):
            return f"{name} {operator} {value!r}"
        case Attribute(key, test, value, scopes):
            return f"{'|'.join(scopes)}:{key} {test} {value!r}"
