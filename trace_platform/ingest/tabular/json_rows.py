"""Rows in JSON: an array, one object a line, or an envelope around an array."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats import fields, json_text
from trace_platform.ingest.tabular.options import ReadOptions

_BETWEEN = re.compile(r"[\s,\ufeff\x1e]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()
_EXACT_DECODER = json.JSONDecoder(parse_float=Decimal)


@dataclass(frozen=True, slots=True)
class JsonRows:
    """A row's line is known unless the row lies within an array."""

    rows: list[dict[str, Any]]
    lines: list[int | None]


def is_json(text: str) -> bool:
    return re.match(r"[\s\x1e]*[\[{]", text) is not None


def read(
    text: str,
    options: ReadOptions,
    unwrap: Callable[[dict[str, Any]], list[Any] | None],
    *,
    exact: bool = False,
) -> JsonRows:
    """`unwrap` gives an envelope's rows. With `exact`, fractions are Decimals and not floats."""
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
    return JsonRows(rows, lines)


def name_row(index: int, line: int | None) -> str:
    return f"Row {index + 1}" + (f" (line {line})" if line else "")


def parse_cell(text: str) -> Any:
    text = _mended(text.strip())
    value, end = _decode(_EXACT_DECODER, text, 0, 1)
    if end < len(text):
        raise InvalidInputError("Text follows the JSON value.")
    return value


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
