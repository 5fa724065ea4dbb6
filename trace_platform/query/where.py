"""Parses `where` conditions, such as `http.status_code >= 500 AND NOT user.id ~ "bot"`."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.spans.entities import names_entity
from trace_platform.storage.scan.comparison import compare
from trace_platform.storage.scan.expressions import (
    NEVER,
    And,
    Attribute,
    Compare,
    Expression,
    Not,
    Operator,
    Or,
    Scalar,
)
from trace_platform.tables.attribute_scopes import SCOPES, AttributeScope
from trace_platform.tables.trace_spans import KINDS, STATUSES
from trace_platform.times import parse_duration_ns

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

MAX_TOKENS = 500
MAX_NESTING = 32

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.|'')*+')"""
_SIGN = r"[=!]==?|[=!]~|=[<>]|<>|<=|>=|!=|&&|\|\||[=<>~()!≠≤≥]"
_BARE = rf"""(?!(?:(?:{"|".join(SCOPES)}):)?')(?:(?!{_SIGN})[^\s"])+"""
_TOKEN = re.compile(rf"\s*({_SIGN}|(?:(?:{'|'.join(SCOPES)}):)?{_QUOTED}|{_BARE})", re.DOTALL)
_OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("=", "==", "==="), "="),
    **dict.fromkeys(("!=", "!==", "<>", "≠"), "!="),
    **dict.fromkeys(("<=", "≤"), "<="),
    **dict.fromkeys((">=", "≥"), ">="),
    "<": "<",
    ">": ">",
    "~": "contains",
    **dict.fromkeys(("=~", "!~"), "matches"),
}
_AND, _OR, _NOT = ("and", "&&"), ("or", "||"), ("not", "!")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?")
_ANY_NUMBER = re.compile(r"[-+]?(?!0[0-9])(?:[0-9]++\.?|\.[0-9])[0-9]*+(?:[eE][-+]?[0-9]+)?")
_QUANTITY = re.compile(r"[-+]?(?!0[0-9])[0-9][0-9,_]*(?:\.[0-9]+)?(?:[^\W\d]{0,3}|%)")

# What people bring from other query languages. Read as plain words, these would silently ask
# another question, so each is refused with the way to say it here.
_OTHER_QUOTE = "[`\u00ab\u00b4\u00bb\u2018-\u201f\u2039\u203a\u300c\u300d\uff02\uff07]"
_LISTS = "For one of several values, write k = a OR k = b; for an array's element, k = a."
_PATTERNS = 'Write k ~ part to find a part, or k =~ "pattern" for a regular expression.'
_PRESENCE = "Write k alone for an attribute that is present, and NOT k for one that is not."
_EQUALITY = "Write key = value, not key:value."
_JOINING = "Join conditions with AND or OR, and group them with ( )."
_QUOTE_HINTS = {
    rf"{_OTHER_QUOTE}.*|.*{_OTHER_QUOTE}": "Use a pair of straight quotes, \" or '.",
}
_KEY_HINTS = _QUOTE_HINTS | {r".*:": _EQUALITY, r"\{.*|.*[,;]": _JOINING, r"\[.*": _LISTS}
_LONE_KEY_HINTS = {
    r".*[:\uff1a\uff1d].*": _EQUALITY,
    r".*[,;&|].*": _JOINING,
}
_OPERATOR_HINTS = {
    **dict.fromkeys(("like", "ilike", "contains", "matches"), _PATTERNS),
    **dict.fromkeys(("=>", "=<", "between"), "Compare with >= and <=."),
    **dict.fromkeys(("is", "exists"), _PRESENCE),
    **dict.fromkeys(("&", "|", ",", ";"), _JOINING),
    "in": _LISTS,
    "not": "NOT goes before the key, as in NOT k = a.",
}


class OnOneSpan(Or):
    """Marks its one operand as a single test, whose parts must hold on the same span of a trace."""


def parse(text: str, entity_keys: Sequence[str] = ()) -> Expression:
    """`entity_keys` are the attributes that `@entity` stands for."""
    parser = _Parser(text, entity_keys)
    condition = parser.either(0)
    if parser.peek():
        parser.fail("AND, OR or the end")
    return condition


def field(name: str, operator: Operator, text: str, entity_keys: Sequence[str]) -> Expression:
    """A condition on one of a span's own fields, with its value as a user writes it."""
    if name == "entity" and operator == "=":
        return names_entity(text, entity_keys)
    if name not in FIELDS:
        raise InvalidInputError(
            f"@{name} is not a field; there are {', '.join(FIELDS)} and entity=."
        )
    if operator == "exists" or name not in ("duration", "kind", "status"):
        return Compare(FIELDS[name], operator, text)
    if operator in ("contains", "matches"):
        raise InvalidInputError(f"@{name} is not text, so ~ does not apply to it, nor does =~.")
    if name == "duration":
        return duration_is(operator, parse_duration_ns(text))
    return Compare(FIELDS[name], operator, _code(name, text, KINDS if name == "kind" else STATUSES))


def duration_is(operator: Operator, nanoseconds: int) -> Expression:
    """A span that ends before it starts is stored with a negative duration, and counts as zero."""
    against_zero: dict[Operator, Expression] = {
        "<": NEVER,
        ">=": Compare("duration_ns", "exists"),
        "=": Compare("duration_ns", "<=", 0),
        "!=": Compare("duration_ns", ">", 0),
    }
    plain = Compare("duration_ns", operator, nanoseconds)
    return against_zero.get(operator, plain) if nanoseconds == 0 else plain


def _code(name: str, text: str, names: Sequence[str]) -> int:
    if text.lower() in names:
        return names.index(text.lower())
    if re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    raise InvalidInputError(f"{text!r} is not a {name}; use one of {', '.join(names)}.")


class _Parser:
    """Reads a condition by recursive descent: OR binds loosest, then AND, then NOT."""

    def __init__(self, text: str, entity_keys: Sequence[str]) -> None:
        self._entity_keys = entity_keys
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
                "with spaces or signs in quotes, and close each quote."
            )

    def peek(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else ""

    def fail(self, expected: str) -> NoReturn:
        found = "the end"
        if self.peek():
            found = f"{self.peek()[:40]!r} at character {self._tokens[self._at][1] + 1}"
        message = f"In the condition {self._text[:200]!r}: expected {expected}, found {found}."
        previous = self._tokens[self._at - 1][0] if self._at else ""
        hints = (hint for pattern, hint in _KEY_HINTS.items() if re.fullmatch(pattern, previous))
        hint = _OPERATOR_HINTS.get(self.peek().lower()) or next(hints, None)
        raise InvalidInputError(f"{message} {hint}" if hint else message)

    def either(self, depth: int) -> Expression:
        operands = [self._both(depth)]
        while self._take(*_OR):
            operands.append(self._both(depth))
        return Or(tuple(operands)) if len(operands) > 1 else operands[0]

    def _both(self, depth: int) -> Expression:
        operands = [self._single(depth)]
        while self._take(*_AND):
            operands.append(self._single(depth))
        return And(tuple(operands)) if len(operands) > 1 else operands[0]

    def _single(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise InvalidInputError(f"A condition may nest {MAX_NESTING} deep at most.")
        if self._take(*_NOT):
            return Not(self._single(depth + 1))
        if self._take("("):
            inner = self.either(depth + 1)
            if not self._take(")"):
                self.fail("a closing bracket")
            return inner
        return self._comparison()

    def _comparison(self) -> Expression:
        if self.peek().lower() in (*_AND, *_OR):
            self.fail("an attribute's key or an @field")
        name = self._word("an attribute's key or an @field")
        prefix, colon, rest = name.partition(":")
        scopes = tuple(scope for scope in SCOPES if colon and scope == prefix and rest)
        key = rest if scopes else name
        _refuse_lookalikes(key, _KEY_HINTS)
        sign = self.peek()
        operator = _OPERATORS.get(sign, "exists")
        if operator == "exists":
            _refuse_lookalikes(key, _LONE_KEY_HINTS)
            word = ""
        else:
            self._at += 1
            word = self._word("a value")
            _refuse_lookalikes(word, _QUOTE_HINTS)
        if operator == "matches":
            found = self._test(name, key, scopes, "matches", _pattern(word))
            if sign == "=~":
                return found
            return OnOneSpan((And((self._test(name, key, scopes, "exists", ""), Not(found))),))
        # A duration may have spaces, as in `1 h 5 min`.
        while name == "@duration" and word and self.peek().lower() not in ("", ")", *_AND, *_OR):
            word += " " + self._word("AND, OR or the end")
        value = _unquoted(word) if name.startswith("@") else _typed(word, operator)
        return self._test(name, key, scopes, operator, value)

    def _test(
        self,
        name: str,
        key: str,
        scopes: Sequence[AttributeScope],
        operator: Operator,
        value: Scalar,
    ) -> Expression:
        if name.startswith("@"):
            return field(name[1:], operator, str(value), self._entity_keys)
        return Attribute(_unquoted(key), operator, value, tuple(scopes) or SCOPES)

    def _word(self, expected: str) -> str:
        if not (word := self.peek()) or re.fullmatch(_SIGN, word):
            self.fail(expected)
        self._at += 1
        return word

    def _take(self, *spellings: str) -> bool:
        if found := self.peek().lower() in spellings:
            self._at += 1
        return found


def _refuse_lookalikes(word: str, hints: Mapping[str, str]) -> None:
    if re.fullmatch(_QUOTED, word, re.DOTALL):
        return
    for pattern, hint in hints.items():
        if re.fullmatch(pattern, word):
            raise InvalidInputError(
                f"Cannot read {word[:80]!r} in the condition. {hint} "
                "If this very text is meant, put it in double quotes."
            )


def _unquoted(word: str) -> str:
    if word.startswith("'"):
        as_json = {"\\'": "'", "''": "'", '"': '\\"'}
        inner = re.sub(r"""\\.|''|\"""", lambda found: as_json.get(found[0], found[0]), word[1:-1])
        word = f'"{inner}"'
    if not word.startswith('"'):
        return word
    try:
        return str(json.loads(word, strict=False)).encode().decode()
    except ValueError:
        raise InvalidInputError(
            f"{word[:80]} has a bad escape; quoted text is as in JSON."
        ) from None


def _pattern(word: str) -> str:
    """In quotes, a doubled backslash is one, and the regular expression's own escapes stay."""
    pattern = word
    if word[0] in "\"'":
        escapes = r"\\([\\\"'])" if word[0] == '"' else r"\\([\\\"'])|'(')"
        pattern = re.sub(escapes, lambda found: found[0][1], word[1:-1])
    try:
        # Alone too, since the brackets that anchor it could close a stray one of its own.
        pc.match_substring_regex(pa.array([""]), pattern)
        compare(pa.array([""]), "matches", pattern)
    except (pa.ArrowInvalid, UnicodeError) as error:
        cause = str(error).removeprefix("Invalid regular expression: ")[:200]
        raise InvalidInputError(
            f"{word[:80]!r} is not a regular expression in RE2's syntax: {cause}."
        ) from None
    return pattern


def _typed(word: str, operator: Operator) -> Scalar:
    if operator == "contains":
        return _unquoted(word)
    if word in ("true", "false"):
        return word == "true"
    if _INTEGER.fullmatch(word) and -(2**63) <= int(word) < 2**63:
        return int(word)
    # Beside = a word such as 12e4 may be an id. Beside < it can only be meant as a number.
    ordering = operator in ("<", "<=", ">", ">=")
    if (_ANY_NUMBER if ordering else _DECIMAL).fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    if ordering and _QUANTITY.fullmatch(word):
        raise InvalidInputError(
            f"{word[:80]!r} is not a plain number. Write one like 1500 or 0.5, use @duration for "
            "a span's duration, or put it in quotes to compare it as text."
        )
    return _unquoted(word)
