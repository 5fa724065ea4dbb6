"""Rows in JSON: an array, one object a line, or an envelope around an array."""

import json
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import simplejson

from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats import fields, json_text

MAX_DEPTH = 64

# Comments, and the fence that Markdown puts around code, may stand outside the values.
_ASIDE = r"(?:#|//)[^\r\n]*+|/\*(?s:.*?)\*/|(?:`{3,}+|~{3,}+) ?\w*+"
_START = re.compile(rf"(?:[\s\x1e]|{_ASIDE})*+[\[{{]")
_BETWEEN = re.compile(rf"(?:[\s,\ufeff\x1e]|{_ASIDE})*+")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()
_EXACT_DECODER = json.JSONDecoder(parse_float=Decimal)
_ENCODER = simplejson.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    separators=(",", ":"),
    encoding=None,  # type: ignore[arg-type]  # Refuses bytes; the stubs do not know it.
)


def is_json(text: str) -> bool:
    return _START.match(text) is not None


def read(
    text: str,
    options: ReadOptions,
    unwrap: Callable[[dict[str, Any]], list[Any] | None],
    *,
    exact: bool = False,
) -> tuple[list[dict[str, Any]], list[int | None]]:
    """The rows, and the line of each that does not lie within an array.

    `unwrap` gives an envelope's rows. With `exact`, fractions are Decimals and not floats.
    """
    text = _mended(text)
    rows: list[Any] = []
    lines: list[int | None] = []
    start, end, line = 0, 0, 1
    while (between := _BETWEEN.match(text, end)) and between.end() < len(text):
        line += text.count("\n", start, between.end())
        start = between.end()
        value, end = _decode(_EXACT_DECODER if exact else _DECODER, text, start, line)
        items = unwrap(value) if isinstance(value, dict) else value
        if isinstance(items, list):
            rows += items
            lines += [None] * len(items)
        else:
            rows.append(value)
            lines.append(line)
        options.check_size(rows=len(rows))
    for index, row in enumerate(rows):
        if type(row) is not dict:
            cause = f"expected an object, found {fields.describe(row)}"
            raise InvalidInputError(f"{name_row(index, lines[index])}: {cause}.")
    return rows, lines


def name_row(index: int, line: int | None) -> str:
    return f"Row {index + 1}" + (f" (line {line})" if line else "")


def parse_cell(text: str) -> Any:
    text = _mended(text.strip())
    value, end = _decode(_EXACT_DECODER, text, 0, 1)
    if end < len(text):
        raise InvalidInputError("Text follows the JSON value.")
    return value


def write_cell(value: Any) -> str:
    """simplejson both keeps a Decimal's digits and takes integers of any size."""
    if is_too_deep(value):
        raise InvalidInputError(f"the value nests more than {MAX_DEPTH} levels deep")
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError):
        cause = f"expected a JSON value, found {fields.describe(str(value))}"
        raise InvalidInputError(cause) from None


def is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_too_deep(item, levels - 1) for item in items)


def _mended(text: str) -> str:
    return json_text.without_lone_surrogates(text) if _SURROGATE_ESCAPE.search(text) else text


def _decode(decoder: json.JSONDecoder, text: str, start: int, line: int) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} (column {error.colno})"
        if error.lineno > line:
            cause += f", in the value that starts at line {line}"
        raise json_text.JsonSyntaxError(cause, error.lineno) from None
    except RecursionError:
        raise json_text.JsonSyntaxError("arrays and objects are nested too deeply", line) from None
    except (ValueError, InvalidOperation):
        raise json_text.JsonSyntaxError("a number has too many digits", line) from None
