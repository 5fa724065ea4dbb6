"""JSON as programs really write it."""

import codecs
import json
import re
from typing import Any

import orjson

from trace_platform.errors import InvalidInputError

# Escaped backslashes and whole pairs are matched too, so that only a lone half reaches group 1.
_SURROGATE_ESCAPE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_MOST_DIGITS = 300


class JsonSyntaxError(InvalidInputError):
    """Text that is not JSON. `line` counts from the first line of that text."""

    def __init__(self, cause: str, line: int) -> None:
        super().__init__(f"Not valid JSON at line {line}: {cause}")
        self.cause = cause
        self.line = line


def parse(body: bytes) -> Any:
    """Also takes a byte order mark, bare NaN and Infinity, and raw control characters in text.

    Half a surrogate pair, and bytes that are not UTF-8, become U+FFFD.
    """
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return _parse_leniently(body.removeprefix(codecs.BOM_UTF8))


def without_lone_surrogates(text: str) -> str:
    """JavaScript leaves half an emoji where it truncates a string, and UTF-8 cannot hold that."""
    return _SURROGATE_ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text)


def whole_number(digits: str) -> int | float:
    """Python refuses to read thousands of digits as an integer. As a double they are infinite."""
    return int(digits) if len(digits) < _MOST_DIGITS else float(digits)


def _parse_leniently(body: bytes) -> Any:
    try:
        text = without_lone_surrogates(body.decode(errors="replace"))
        return json.loads(text, strict=False, parse_int=whole_number)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} (column {error.colno})"
        raise JsonSyntaxError(cause, error.lineno) from None
    except RecursionError:
        raise JsonSyntaxError("arrays and objects are nested too deeply", 1) from None
