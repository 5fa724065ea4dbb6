"""The text form of conditions, such as `http.status_code >= 500 AND NOT user.id ~ "bot"`."""

import json
import math
import re
from collections.abc import Sequence
from typing import NoReturn, cast

from trace_platform.errors import InvalidInputError
from trace_platform.query.conditions import (
    FIELDS,
    KINDS,
    SCOPES,
    STATUSES,
    And,
    Attribute,
    Condition,
    Entity,
    Field,
    Not,
    Operator,
    Or,
    Scalar,
)
from trace_platform.times import parse_duration_ns

MAX_TOKENS = 500
MAX_NESTING = 32

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf"""\s*(!=|<=|>=|[=<>~()]|(?:(?:{"|".join(SCOPES)}):)?{_QUOTED}|[^\s=<>~()!"]+)""", re.DOTALL
)
_OPERATORS = ("=", "!=", "<", "<=", ">", ">=", "~")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?")


def parse(text: str) -> Condition:
    parser = _Parser(text)
    condition = parser.either(0)
    if parser.peek():
        parser.fail("AND, OR or the end")
    return condition


def field(name: str, operator: Operator, text: str) -> Field | Entity:
    """A condition on one of a span's own fields, with its value as a user writes it."""
    if name == "entity" and operator == "=":
        return Entity(text)
    if name not in FIELDS:
        raise InvalidInputError(
            f"@{name} is not a field; there are {', '.join(FIELDS)} and entity=."
        )
    if operator == "exists" or name not in ("duration", "kind", "status"):
        return Field(FIELDS[name], operator, text)
    if operator == "~":
        raise InvalidInputError(f"@{name} is not text, so ~ does not apply to it.")
    if name == "duration":
        return Field(FIELDS[name], operator, parse_duration_ns(text))
    return Field(FIELDS[name], operator, _code(name, text, KINDS if name == "kind" else STATUSES))


def _code(name: str, text: str, names: Sequence[str]) -> int:
    if text.lower() in names:
        return names.index(text.lower())
    if re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    raise InvalidInputError(f"{text!r} is not a {name}; use one of {', '.join(names)}.")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, list[tuple[str, int]](), 0
        position = 0
        while match := _TOKEN.match(text, position):
            self._tokens.append((match[1], match.start(1)))
            position = match.end()
            if len(self._tokens) > MAX_TOKENS:
                raise InvalidInputError(
                    f"A condition may have {MAX_TOKENS} words and signs at most."
                )
        if text[position:].strip():
            raise InvalidInputError(
                f"Cannot read the condition from {text[position:].strip()[:40]!r} on. Put text "
                "with spaces or signs in double quotes, and close each quote."
            )

    def peek(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else ""

    def fail(self, expected: str) -> NoReturn:
        found = "the end"
        if self.peek():
            found = f"{self.peek()[:40]!r} at character {self._tokens[self._at][1] + 1}"
        raise InvalidInputError(
            f"In the condition {self._text[:200]!r}: expected {expected}, found {found}."
        )

    def either(self, depth: int) -> Condition:
        operands = [self._both(depth)]
        while self._take("or"):
            operands.append(self._both(depth))
        return Or(tuple(operands)) if len(operands) > 1 else operands[0]

    def _both(self, depth: int) -> Condition:
        operands = [self._single(depth)]
        while self._take("and"):
            operands.append(self._single(depth))
        return And(tuple(operands)) if len(operands) > 1 else operands[0]

    def _single(self, depth: int) -> Condition:
        if depth > MAX_NESTING:
            raise InvalidInputError(f"A condition may nest {MAX_NESTING} deep at most.")
        if self._take("not"):
            return Not(self._single(depth + 1))
        if self._take("("):
            inner = self.either(depth + 1)
            if not self._take(")"):
                self.fail("a closing bracket")
            return inner
        if self.peek().lower() in ("and", "or"):
            self.fail("an attribute's key or an @field")
        name = self._word("an attribute's key or an @field")
        operator: Operator = "exists"
        word = ""
        if self.peek() in _OPERATORS:
            operator = cast(Operator, self.peek())
            self._at += 1
            word = self._word("a value")
        if name.startswith("@"):
            return field(name[1:], operator, _unquoted(word))
        prefix, colon, rest = name.partition(":")
        scopes = tuple(scope for scope in SCOPES if colon and scope == prefix)
        value = _unquoted(word) if operator == "~" else _typed(word)
        return Attribute(_unquoted(rest if scopes else name), operator, value, scopes or SCOPES)

    def _word(self, expected: str) -> str:
        if (word := self.peek()) in ("", "(", ")", *_OPERATORS):
            self.fail(expected)
        self._at += 1
        return word

    def _take(self, word: str) -> bool:
        found = self.peek().lower() == word
        self._at += found
        return found


def _unquoted(word: str) -> str:
    if not word.startswith('"'):
        return word
    try:
        return str(json.loads(word, strict=False)).encode().decode()
    except ValueError:
        raise InvalidInputError(
            f"{word[:80]} has a bad escape; quoted text is as in JSON."
        ) from None


def _typed(word: str) -> Scalar:
    if word in ("true", "false"):
        return word == "true"
    if _INTEGER.fullmatch(word) and -(2**63) <= int(word) < 2**63:
        return int(word)
    if _DECIMAL.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return _unquoted(word)
