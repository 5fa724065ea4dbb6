"""Conditions on spans, as data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

Operator = Literal["=", "!=", "<", "<=", ">", ">=", "~", "exists", "text"]
"""`~` finds a substring. `text` is equality with the value's text, whatever its type."""
Scope = Literal["span", "resource", "scope", "event", "link"]
Scalar = str | int | float | bool

SCOPES: tuple[Scope, ...] = ("span", "resource", "scope", "event", "link")
FIELDS = {
    "service": "service_name",
    "namespace": "service_namespace",
    "version": "service_version",
    "instance": "service_instance_id",
    "environment": "deployment_environment",
    "operation": "span_name",
    "kind": "span_kind",
    "status": "status_code",
    "status_message": "status_message",
    "duration": "duration_ns",
    "scope_name": "scope_name",
    "scope_version": "scope_version",
}
"""Columns of `trace_spans` by the names that queries use."""
KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")


@dataclass(frozen=True)
class Field:
    """A column of `trace_spans` compares so with a value. Times are microseconds."""

    column: str
    operator: Operator
    value: Scalar = ""


@dataclass(frozen=True, eq=False)
class Attribute:
    """Some attribute with this key, in one of these scopes, compares so with a value.

    An array does if one of its elements does. For `!=`, none of them may be equal.
    """

    key: str
    operator: Operator
    value: Scalar = ""
    scopes: tuple[Scope, ...] = SCOPES


@dataclass(frozen=True)
class Entity:
    """One of the entity attributes has this value."""

    id: str


@dataclass(frozen=True)
class Not:
    """Holds where its operand does not."""

    operand: "Condition"


@dataclass(frozen=True)
class And:
    """Holds where all its operands do, and everywhere if it has none."""

    operands: tuple["Condition", ...]


@dataclass(frozen=True)
class Or:
    """Holds where any of its operands does."""

    operands: tuple["Condition", ...]


Leaf = Field | Attribute | Entity
Condition = Leaf | Not | And | Or


def leaves(condition: Condition) -> Iterator[Leaf]:
    match condition:
        case Not(operand):
            yield from leaves(operand)
        case And(operands) | Or(operands):
            for operand in operands:
                yield from leaves(operand)
        case _:
            yield condition


def required(condition: Condition) -> Iterator[Leaf]:
    """The leaves without which the whole cannot hold."""
    if isinstance(condition, And):
        for operand in condition.operands:
            yield from required(operand)
    elif isinstance(condition, Leaf):
        yield condition


def evaluate(condition: Condition, test: Callable[[Leaf], pa.Array], length: int) -> pa.Array:
    """Combine the leaves' masks. Null is unknown, and stays so unless the rest decides."""
    match condition:
        case Not(operand):
            return pc.invert(evaluate(operand, test, length))
        case And(operands) | Or(operands):
            every = isinstance(condition, And)
            mask = pa.repeat(every, length)
            for operand in operands:
                mask = (pc.and_kleene if every else pc.or_kleene)(
                    mask, evaluate(operand, test, length)
                )
            return mask
        case _:
            return test(condition)
