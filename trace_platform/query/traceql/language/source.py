"""A query's text, its parse tree, and errors that point into it."""

from functools import cache
from typing import NoReturn

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from trace_platform.errors import InvalidInputError

MAX_LENGTH = 32_768
"""In characters."""
MAX_NESTING = 64
"""Levels of parentheses and operators. A run of `&&`, of `||` or of `|` is one level."""
MAX_STAGES = 64
"""In one pipeline."""

Parsed = Tree[Token]

_CLOSERS = {"RBRACE": "}", "RPAR": ")"}
_QUOTED_LENGTH = 40


class TraceQLError(InvalidInputError):
    """A query is not valid TraceQL. The message gives the position and the cause."""

    def __init__(self, text: str, offset: int, cause: str) -> None:
        self.line = text.count("\n", 0, offset) + 1
        self.column = offset - text.rfind("\n", 0, offset)
        super().__init__(f"TraceQL error at line {self.line}, column {self.column}: {cause}")


class Source:
    """The text of one query, for quoting its parts and for refusing them."""

    def __init__(self, text: str) -> None:
        self._text = text

    def text_of(self, node: Parsed) -> str:
        return self._text[node.meta.start_pos : node.meta.end_pos]

    def quote(self, node: Parsed) -> str:
        return _quoted(self.text_of(node))

    def refuse(self, node: Parsed | Token, cause: str) -> NoReturn:
        raise self.error(node, cause)

    def error(self, node: Parsed | Token, cause: str) -> TraceQLError:
        offset = node.start_pos if isinstance(node, Token) else node.meta.start_pos
        return TraceQLError(self._text, offset or 0, cause)

    def parse(self) -> Parsed:
        text = self._text
        if len(text) > MAX_LENGTH:
            raise TraceQLError(text, MAX_LENGTH, f"a query may have {MAX_LENGTH:,} characters.")
        try:
            text.encode()
            tree = _parser().parse(text)
        except UnicodeEncodeError as error:
            raise TraceQLError(text, error.start, "this is not valid Unicode.") from None
        except UnexpectedCharacters as error:
            raise TraceQLError(text, error.pos_in_stream or 0, _stray(error.char)) from None
        except UnexpectedToken as error:
            offset = len(text) if error.token.type == "$END" else error.token.start_pos or 0
            raise TraceQLError(text, offset, _unexpected(error)) from None
        level = [tree]
        for _ in range(MAX_NESTING + 1):
            level = [child for node in level for child in branches(node)]
        if level:
            self.refuse(level[0], f"a query may nest {MAX_NESTING} levels deep.")
        return tree


def branches(node: Parsed) -> list[Parsed]:
    return [child for child in node.children if isinstance(child, Tree)]


def token(node: Parsed) -> Token:
    """A node's operator, name or literal."""
    return next(child for child in node.children if isinstance(child, Token))


@cache
def _parser() -> Lark:
    return Lark.open("grammar.lark", __file__, parser="lalr", propagate_positions=True)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "…")


def _stray(character: str) -> str:
    if character in '"`':
        return "this string is never closed."
    if character in "'\N{LEFT DOUBLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}":
        return 'write strings in straight double quotes, like "text".'
    if character == ".":
        return "an attribute's name must follow the dot."
    if character.isdigit():
        return "this is neither a number nor a duration such as 250ms."
    return f"{character!r} has no meaning here."


def _unexpected(error: UnexpectedToken) -> str:
    accepted = error.accepts or error.expected
    found = "the end of the query" if error.token.type == "$END" else _quoted(str(error.token))
    if "NUMBER" in accepted:
        advice = " Equality is a single =." if error.token == "=" else ""
        return f"expected a value or a {{ … }} filter, but found {found}.{advice}"
    wanted = [repr(closer) for name, closer in _CLOSERS.items() if name in accepted]
    wanted += ["an operator"] if "RELATION" in accepted else []
    if not wanted:
        return f"did not expect {found}."
    return f"expected {' or '.join(wanted)}, but found {found}."
