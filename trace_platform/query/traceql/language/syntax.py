"""The syntax tree of a TraceQL query.

A query is built from three kinds of expression. A `Term` has a value for each span. A `Stage`
narrows or regroups sets of spans. A `Metric` gives time series.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Literal

Scope = Literal["span", "resource", "instrumentation", "event", "link", "trace", "unscoped"]
Relation = Literal[">", "<", ">>", "<<", "~"]

KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")


class Type(StrEnum):
    """What a term's values are. The text is how an error message names the type."""

    INTEGER = "an integer"
    FLOAT = "a decimal number"
    DURATION = "a duration"
    STRING = "a string"
    BOOLEAN = "a boolean"
    STATUS = "a status"
    KIND = "a kind"
    NIL = "nil"
    ANY = "an attribute"
    """Known only when a span is read, and free to differ between spans."""


NUMERIC = frozenset({Type.INTEGER, Type.FLOAT, Type.DURATION})


@dataclass(frozen=True)
class Constant:
    """A literal. A duration is in nanoseconds, and a kind or status is its OTLP code."""

    type: Type
    value: str | int | float | bool | None


@dataclass(frozen=True)
class Attribute:
    """A span's attribute. An unscoped one is looked for on the span and on its resource."""

    scope: Scope
    key: str
    type: Type = Type.ANY

    @property
    def name(self) -> str:
        return f".{self.key}" if self.scope == "unscoped" else f"{self.scope}.{self.key}"


@dataclass(frozen=True)
class Intrinsic:
    """A field that OTLP defines, or one that follows from the span's place in its trace."""

    scope: Scope
    name: str
    type: Type


@dataclass(frozen=True)
class Arithmetic:
    """One of `+ - * / % ^` applied to two numbers."""

    operator: str
    left: "Term"
    right: "Term"
    type: Type


@dataclass(frozen=True)
class Comparison:
    """One of `= != < <= > >= =~ !~`. If only one side is a constant, it is the right one."""

    operator: str
    left: "Term"
    right: "Term"
    type: Type = Type.BOOLEAN


@dataclass(frozen=True)
class Logical:
    """Conditions joined by `&&`, or by `||`."""

    operator: str
    operands: tuple["Term", ...]
    type: Type = Type.BOOLEAN


@dataclass(frozen=True)
class Negation:
    """`!`: the condition does not hold."""

    operand: "Term"
    type: Type = Type.BOOLEAN


@dataclass(frozen=True)
class Aggregate:
    """`count`, `sum`, `avg`, `min` or `max` over a span set. Each of its spans has that value."""

    function: str
    operand: "Term | None"
    type: Type
    text: str


Field = Attribute | Intrinsic
Term = Constant | Field | Arithmetic | Comparison | Logical | Negation | Aggregate

TRUE = Constant(Type.BOOLEAN, True)


@dataclass(frozen=True)
class Filter:
    """`{ … }`: keeps the spans of which a condition holds."""

    condition: Term


@dataclass(frozen=True)
class AggregateFilter:
    """Keeps the span sets of which a comparison of aggregates holds, such as `count() > 2`."""

    condition: Term


@dataclass(frozen=True)
class Combination:
    """Span sets joined by `&&` or `||`: all their spans, if every one or any one has some."""

    operator: str
    operands: tuple["Stage", ...]


@dataclass(frozen=True)
class Structural:
    """Keeps the spans of the right side that are related to a span of the left side."""

    relation: Relation
    left: "Stage"
    right: "Stage"
    negated: bool = False
    union: bool = False
    """The related spans of the left side are kept too."""


@dataclass(frozen=True)
class GroupBy:
    """`by(…)`: splits each span set by a term's value."""

    term: Term
    text: str


@dataclass(frozen=True)
class Coalesce:
    """`coalesce()`: joins a trace's span sets into one."""


@dataclass(frozen=True)
class Select:
    """`select(…)`: names more fields to return with each span."""

    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Pipeline:
    """Stages that each work on what the one before has left."""

    stages: tuple["Stage", ...]


Stage = Filter | AggregateFilter | Combination | Structural | GroupBy | Coalesce | Select | Pipeline


@dataclass(frozen=True)
class OverTime:
    """`rate`, or a function whose name ends in `_over_time`, of the spans that a stage leaves."""

    spans: Stage
    function: str
    operand: Term | None = None
    quantiles: tuple[float, ...] = ()
    by: tuple[Field, ...] = ()


@dataclass(frozen=True)
class CompareAttributes:
    """`compare(…)`: counts each attribute's values in a selection of spans, and in the rest."""

    spans: Stage
    selection: Term
    top: int = 10
    window: tuple[int, int] | None = None
    """In nanoseconds. Only spans that start within it can be in the selection."""


@dataclass(frozen=True)
class Rank:
    """`topk` or `bottomk`: keeps the largest or smallest samples of each step."""

    series: "Metric"
    count: int
    largest: bool


@dataclass(frozen=True)
class Threshold:
    """Keeps the samples that compare so with a number."""

    series: "Metric"
    operator: str
    value: float


@dataclass(frozen=True)
class SeriesArithmetic:
    """One of `+ - * /` between series, or between series and a number."""

    operator: str
    left: "Metric | float"
    right: "Metric | float"


Metric = OverTime | CompareAttributes | Rank | Threshold | SeriesArithmetic
Node = Term | Stage | Metric


@dataclass(frozen=True)
class Statement:
    """A whole query: what it asks for, and the hints of its `with(…)`."""

    body: Stage | Metric
    hints: tuple[tuple[str, Constant], ...] = ()

    def hint(self, name: str) -> str | int | float | bool | None:
        return next((constant.value for key, constant in self.hints if key == name), None)


def walk(*nodes: Node | None) -> Iterator[Node]:
    """These nodes and all those below them, in the order of the query's text."""
    for node in nodes:
        if isinstance(node, Node):
            yield node
            for field in fields(node):
                child = getattr(node, field.name)
                yield from walk(*child) if isinstance(child, tuple) else walk(child)


def fields_of(*nodes: Node | None) -> list[Field]:
    """The attributes and intrinsics that these nodes read, each once."""
    return [*dict.fromkeys(node for node in walk(*nodes) if isinstance(node, Field))]


DURATION = Intrinsic("span", "duration", Type.DURATION)
NAME = Intrinsic("span", "name", Type.STRING)
STATUS = Intrinsic("span", "status", Type.STATUS)
STATUS_MESSAGE = Intrinsic("span", "statusMessage", Type.STRING)
KIND = Intrinsic("span", "kind", Type.KIND)
SPAN_ID = Intrinsic("span", "span:id", Type.STRING)
PARENT_ID = Intrinsic("span", "span:parentID", Type.STRING)
CHILD_COUNT = Intrinsic("span", "span:childCount", Type.INTEGER)
NESTED_SET_LEFT = Intrinsic("span", "nestedSetLeft", Type.INTEGER)
NESTED_SET_RIGHT = Intrinsic("span", "nestedSetRight", Type.INTEGER)
NESTED_SET_PARENT = Intrinsic("span", "nestedSetParent", Type.INTEGER)
TRACE_ID = Intrinsic("trace", "trace:id", Type.STRING)
TRACE_DURATION = Intrinsic("trace", "traceDuration", Type.DURATION)
ROOT_NAME = Intrinsic("trace", "rootName", Type.STRING)
ROOT_SERVICE = Intrinsic("trace", "rootServiceName", Type.STRING)
EVENT_NAME = Intrinsic("event", "event:name", Type.STRING)
EVENT_OFFSET = Intrinsic("event", "event:timeSinceStart", Type.DURATION)
LINK_TRACE_ID = Intrinsic("link", "link:traceID", Type.STRING)
LINK_SPAN_ID = Intrinsic("link", "link:spanID", Type.STRING)
SCOPE_NAME = Intrinsic("instrumentation", "instrumentation:name", Type.STRING)
SCOPE_VERSION = Intrinsic("instrumentation", "instrumentation:version", Type.STRING)

SERVICE = Attribute("resource", "service.name")
IS_ROOT = Intrinsic("span", "isRoot", Type.BOOLEAN)
"""Stands for `nestedSetParent < 0`, which needs no other span. Queries cannot name it."""

INTRINSICS = {
    intrinsic.name: intrinsic
    for intrinsic in (
        *(DURATION, NAME, STATUS, STATUS_MESSAGE, KIND, SPAN_ID, PARENT_ID, CHILD_COUNT),
        *(NESTED_SET_LEFT, NESTED_SET_RIGHT, NESTED_SET_PARENT),
        *(TRACE_ID, TRACE_DURATION, ROOT_NAME, ROOT_SERVICE),
        *(EVENT_NAME, EVENT_OFFSET, LINK_TRACE_ID, LINK_SPAN_ID, SCOPE_NAME, SCOPE_VERSION),
    )
} | {
    **{f"span:{each.name}": each for each in (DURATION, NAME, STATUS, STATUS_MESSAGE, KIND)},
    "trace:duration": TRACE_DURATION,
    "trace:rootName": ROOT_NAME,
    "trace:rootService": ROOT_SERVICE,
}
"""By every name that a query may use."""
