"""Building terms from the parse tree: literals, fields and operators, with their types checked."""

import math
import operator
import re
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.source import Parsed, Source, branches, token
from trace_platform.query.traceql.language.syntax import (
    NUMERIC,
    Aggregate,
    Arithmetic,
    Attribute,
    Comparison,
    Constant,
    Field,
    Intrinsic,
    Logical,
    Negation,
    Scope,
    Term,
    Type,
)
from trace_platform.times import parse_duration_ns

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = {"=": operator.eq, "!=": operator.ne, **ORDERINGS}
AGGREGATES = ("count", "sum", "avg", "min", "max")

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_SCOPES = ("span", "resource", "event", "link", "instrumentation")
_INT64 = range(-(2**63), 2**63)
_KEYWORDS = {
    "true": syntax.TRUE,
    "false": Constant(Type.BOOLEAN, False),
    "nil": Constant(Type.NIL, None),
    "minInt": Constant(Type.INTEGER, _INT64[0]),
    "maxInt": Constant(Type.INTEGER, _INT64[-1]),
    **{name: Constant(Type.STATUS, code) for code, name in enumerate(syntax.STATUSES)},
    **{name: Constant(Type.KIND, code) for code, name in enumerate(syntax.KINDS)},
}
_ID_DIGITS = {
    syntax.TRACE_ID: 32,
    syntax.LINK_TRACE_ID: 32,
    syntax.SPAN_ID: 16,
    syntax.PARENT_ID: 16,
    syntax.LINK_SPAN_ID: 16,
}
_ROOT_TESTS = {("<", 0): True, ("=", -1): True, (">=", 0): False, ("!=", -1): False}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)", re.DOTALL)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)


def anchored(pattern: str) -> str:
    """The RE2 expression that matches a whole text, line breaks and all."""
    return f"^(?s:{pattern})$"


class Terms:
    """Builds the terms of one query. Either they read single spans, or aggregates of span sets."""

    def __init__(self, source: Source, *, of_sets: bool = False) -> None:
        self._source, self._of_sets = source, of_sets

    def condition(self, node: Parsed) -> Term:
        term = self.term(node)
        if term.type not in (Type.BOOLEAN, Type.ANY):
            self._source.refuse(
                node, f"{self._source.quote(node)} is {term.type}, not a condition."
            )
        return _compared("=", term, syntax.TRUE) if term.type is Type.ANY else term

    def number(self, node: Parsed) -> Term:
        term = self.term(node)
        if term.type not in (*NUMERIC, Type.ANY):
            self._source.refuse(node, f"{self._source.quote(node)} is {term.type}, not a number.")
        return term

    def measure(self, node: Parsed) -> Term:
        """A number that depends on the span."""
        return self.of_span(node, self.number(node))

    def of_span(self, node: Parsed, term: Term) -> Term:
        if not syntax.fields_of(term):
            self._source.refuse(node, f"{self._source.quote(node)} names no field of the span.")
        return term

    def field(self, node: Parsed) -> Field:
        term = self.term(node)
        if not isinstance(term, Field):
            self._source.refuse(node, "expected an attribute or an intrinsic.")
        return term

    def term(self, node: Parsed) -> Term:
        match node.data:
            case "parentheses":
                return self.term(branches(node)[0])
            case "either" | "both":
                symbol = "||" if node.data == "either" else "&&"
                return _joined(symbol, [self.condition(child) for child in branches(node)])
            case "unary" if token(node) == "!":
                return Negation(self.condition(branches(node)[0]))
            case "unary":
                operand = self.number(branches(node)[0])
                return self._arithmetic(node, "-", Constant(Type.INTEGER, 0), operand)
            case "binary" if token(node).type in ("EQUALS", "RELATION"):
                return self._comparison(node)
            case "binary":
                return self._arithmetic(node, str(token(node)), *map(self.number, branches(node)))
            case "call" if self._of_sets and token(node) in AGGREGATES:
                return self._aggregate(node)
            case "word" if token(node) in _KEYWORDS:
                return _KEYWORDS[token(node)]
            case "word" | "attribute":
                return self._field(node)
            case "number" | "duration" | "string":
                return self._literal(node)
        raise self._source.error(node, f"expected a value, but found {self._source.quote(node)}.")

    def _literal(self, node: Parsed) -> Constant:
        text = str(token(node))
        if node.data == "string":
            return Constant(Type.STRING, text[1:-1] if text[0] == "`" else _unescaped(text[1:-1]))
        if node.data == "duration":
            try:
                return Constant(Type.DURATION, parse_duration_ns(text))
            except InvalidInputError as error:
                self._source.refuse(node, str(error))
        if not text.isdigit():
            return Constant(Type.FLOAT, float(text))
        if len(text) > 30 or int(text) not in _INT64:
            self._source.refuse(node, "this integer does not fit in 64 bits.")
        return Constant(Type.INTEGER, int(text))

    def _field(self, node: Parsed) -> Field:
        text, quoted = str(token(node)), self._source.quote(node)
        scope, dot, key = text.partition(".")
        if scope == "parent":
            self._source.refuse(node, "the parent scope is not supported; use { … } > { … }.")
        if ":" in scope and text not in syntax.INTRINSICS:
            names = ", ".join(name for name in syntax.INTRINSICS if ":" in name)
            self._source.refuse(node, f"{quoted} is not an intrinsic. These are: {names}.")
        if text not in syntax.INTRINSICS and not (dot and scope in ("", *_SCOPES)):
            advice = "Quote a string, and start an attribute with span., resource. or a dot."
            self._source.refuse(node, f"{quoted} is not a field. {advice}")
        if self._of_sets:
            advice = "Put a condition in { … }, or compare an aggregate such as max(…)."
            self._source.refuse(node, f"{quoted} needs a single span. {advice}")
        if not dot:
            return syntax.INTRINSICS[text]
        key = _QUOTED.sub(lambda part: _unescaped(part[1]), key)
        return Attribute(cast(Scope, scope or "unscoped"), key)

    def _aggregate(self, node: Parsed) -> Aggregate:
        function, text = str(token(node)), self._source.text_of(node)
        arguments, *grouping = branches(node)
        if grouping:
            self._source.refuse(grouping[0], f"group first, as in by(…) | {function}(…).")
        if len(branches(arguments)) != (0 if function == "count" else 1):
            wanted = "no argument" if function == "count" else "one argument"
            self._source.refuse(node, f"{function}() takes {wanted}.")
        if function == "count":
            return Aggregate(function, None, Type.INTEGER, text)
        operand = Terms(self._source).measure(branches(arguments)[0])
        kind = Type.DURATION if operand.type is Type.DURATION else Type.FLOAT
        return Aggregate(function, operand, kind, text)

    def _arithmetic(self, node: Parsed, symbol: str, left: Term, right: Term) -> Term:
        types = {left.type, right.type}
        kind = next(t for t in (Type.DURATION, Type.FLOAT, Type.ANY, Type.INTEGER) if t in types)
        if not (isinstance(left, Constant) and isinstance(right, Constant)):
            return Arithmetic(symbol, left, right, Type.FLOAT if kind is Type.INTEGER else kind)
        try:
            value = _calculate(symbol, cast(float, left.value), cast(float, right.value), kind)
        except (ArithmeticError, ValueError):
            self._source.refuse(node, f"{self._source.quote(node)} has no value.")
        if isinstance(value, int) and value in _INT64:
            return Constant(kind, value)
        return Constant(Type.FLOAT if kind is Type.INTEGER else kind, float(value))

    def _comparison(self, node: Parsed) -> Term:
        symbol, refuse = token(node), self._source.refuse
        left, right = map(self.term, branches(node))
        types = {left.type, right.type}
        known = types - {Type.ANY}
        if symbol in ("=~", "!~"):
            if not (isinstance(right, Constant) and known == {Type.STRING}):
                refuse(symbol, f"{symbol} needs a string, then a regular expression in quotes.")
            self._check_regex(branches(node)[1], str(right.value))
            return _compared(str(symbol), left, right)
        if symbol not in COMPARISONS:
            refuse(symbol, f"{symbol} relates span sets, so it belongs between two {{ … }}.")
        if symbol in ORDERINGS and (unordered := known - NUMERIC - {Type.STRING}):
            refuse(symbol, f"{min(unordered)} has no order; use = or !=.")
        if len(known) > 1 and Type.NIL not in known and not known <= NUMERIC:
            refuse(symbol, f"{left.type} cannot be compared with {right.type}.")
        if isinstance(left, Constant) and (
            left.type is Type.NIL or not isinstance(right, Constant)
        ):
            left, right, symbol = right, left, symbol.update(value=_MIRRORED.get(symbol, symbol))
        always_there = isinstance(left, Intrinsic) or left == syntax.SERVICE
        if right.type is Type.NIL and symbol == "=" and always_there:
            refuse(symbol, f"{cast(Field, left).name} is never nil.")
        return _compared(str(symbol), left, right)

    def _check_regex(self, node: Parsed, pattern: str) -> None:
        try:
            for form in (pattern, anchored(pattern)):
                pc.match_substring_regex(pa.array([""]), form)
        except pa.ArrowInvalid as error:
            cause = str(error).removeprefix("Invalid regular expression: ")[:100]
            self._source.refuse(node, f"this is not an RE2 regular expression ({cause}).")


def _compared(symbol: str, left: Term, right: Term) -> Term:
    """A comparison, in the form that is plainest to evaluate and to push down."""
    if isinstance(right, Constant):
        value = right.value
        if isinstance(left, Attribute) and left.scope == "unscoped":
            scoped = (Attribute("span", left.key), Attribute("resource", left.key))
            joint = "&&" if (symbol, value) == ("=", None) else "||"
            return Logical(joint, tuple(Comparison(symbol, each, right) for each in scoped))
        if left == syntax.NESTED_SET_PARENT and (symbol, value) in _ROOT_TESTS:
            is_root = Comparison("=", syntax.IS_ROOT, syntax.TRUE)
            return is_root if _ROOT_TESTS[symbol, cast(int, value)] else Negation(is_root)
        if left in _ID_DIGITS and symbol in ("=", "!=") and isinstance(value, str) and value:
            right = Constant(Type.STRING, value.lower().zfill(_ID_DIGITS[left]))
    return Comparison(symbol, left, right)


def _joined(symbol: str, operands: list[Term]) -> Term:
    flat: list[Term] = []
    for operand in operands:
        same = isinstance(operand, Logical) and operand.operator == symbol
        flat += cast(Logical, operand).operands if same else [operand]
    return Logical(symbol, tuple(flat))


def _calculate(symbol: str, left: float, right: float, kind: Type) -> float:
    """Integers divide towards zero."""
    if symbol == "^":
        power = math.pow(left, right)
        return int(power) if kind is Type.INTEGER and right >= 0 and abs(power) < 2**53 else power
    if symbol in "/%" and kind is Type.INTEGER:
        quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
        return quotient if symbol == "/" else left - quotient * right
    if symbol in "/%":
        return left / right if symbol == "/" else math.fmod(left, right)
    return {"+": left + right, "-": left - right, "*": left * right}[symbol]


def _unescaped(text: str) -> str:
    """An unknown escape keeps its backslash, as a regular expression wants."""

    def meaning(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])

    return _ESCAPE.sub(meaning, text)
