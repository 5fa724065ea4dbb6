"""Gives casts names of their own.

DataFusion names a cast after its operand, and then refuses `max(x), max(cast(x AS bigint))` as two
expressions of one name. A `CASE` that is always true changes the name, and is optimized away.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
      | e'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*`
      | (?P<dollars>\$\w*\$).*?(?P=dollars)
      | \$?\w+ | :: | \S""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_BEFORE_A_VALUE = frozenset(
    {"select", "distinct", "all", "where", "having", "on", "by", "and", "or", "not"}
    | {"case", "when", "then", "else", "between", "like", "ilike", "from"}
)
"""Words that may stand before a bracket and yet name no function."""


def is_name_clash(cause: str) -> bool:
    return "duplicate unqualified field name" in cause or "require unique expression names" in cause


def with_named_casts(text: str) -> str:
    """The same statement, in which casts to different types have different names."""
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    words = [token[0].lower() for token in tokens]
    partners = _bracket_partners(words)
    numbers: dict[tuple[str, ...], int] = {}
    insertions = defaultdict[int, str](str)
    for at, word in enumerate(words[:-1]):
        if word in ("cast", "try_cast") and words[at + 1] == "(" and at + 1 in partners:
            first, last = at, partners[at + 1]
            type_at = max((i for i in range(first, last) if words[i] == "as"), default=first)
            target = (word, *words[type_at:last])
        elif word == "::" and at:
            first, last = _operand_start(words, partners, at - 1), at - 1
            type_end = max(at + 1, partners.get(at + 2, 0))  # As in `decimal(9, 2)`.
            target = (word, *words[at + 1 : type_end + 1])
        else:
            continue
        number = numbers.setdefault(target, len(numbers))
        insertions[tokens[first].start()] += f" CASE WHEN {number} = {number} THEN "
        insertions[tokens[last].end()] += " END "
    for position in sorted(insertions, reverse=True):
        text = text[:position] + insertions[position] + text[position:]
    return text


def _bracket_partners(words: Sequence[str]) -> dict[int, int]:
    """From each bracket's position to that of the one that closes or opens it."""
    partners, unclosed = dict[int, int](), list[int]()
    for at, word in enumerate(words):
        if word in ("(", "["):
            unclosed.append(at)
        elif word in (")", "]") and unclosed:
            opening = unclosed.pop()
            partners |= {opening: at, at: opening}
    return partners


def _operand_start(words: Sequence[str], partners: dict[int, int], last: int) -> int:
    """Where a name, call, subscript or bracket that ends at `last` begins."""
    at = last
    while True:
        at = min(at, partners.get(at, at))
        before = words[at - 1] if at else ""
        is_name = re.fullmatch(r'\w+|".*"', before) and before not in _BEFORE_A_VALUE
        if before in (".", "::") and at > 1:
            at -= 2
        elif words[at] in ("(", "[") and (is_name or (words[at] == "[" and before in (")", "]"))):
            at -= 1
        else:
            return at
