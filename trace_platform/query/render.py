"""Answers as JSON."""

import base64
import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import orjson
import pyarrow as pa

from trace_platform.query.model import Answer

Piece = bytes | memoryview
NonFinite = Literal["null", "text"]
"""How an answer gives NaN and the infinities, for which JSON has no number."""

_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
_GAP = b"\0"  # JSON has this byte only as an escape.


class WrittenArray:
    """Stands in a document for an array that is JSON already, so that it need not be copied."""

    def __init__(self, elements: Sequence[Piece]) -> None:
        """There is at least one element, and each comes after a comma."""
        self.elements = elements


def json_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Maps become objects, in which the last of a repeated key wins."""
    names = rows.column_names
    columns = [_python(column) for column in rows.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def document(answer: Answer, rows: str = "rows") -> dict[str, Any]:
    """With the rows under the name given."""
    return {rows: json_rows(answer.rows), **answer.metadata}


def non_finite_as_text(value: Any) -> Any:
    """The value with `"NaN"`, `"Infinity"` and `"-Infinity"` for those numbers, at any depth."""
    if isinstance(value, dict):
        return {key: non_finite_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [non_finite_as_text(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_bytes(value: object, *, indent: bool = False) -> bytes:
    """Times are RFC 3339, bytes are base64, and NaN and the infinities are null."""
    options = _OPTIONS | (orjson.OPT_INDENT_2 if indent else 0)
    return orjson.dumps(value, default=_other, option=options)


def json_pieces(value: object) -> list[Piece]:
    """As `json_bytes`, in pieces, for a value that may hold a `WrittenArray`."""
    arrays: list[WrittenArray] = []

    def leave_gap(other: object) -> object:
        if not isinstance(other, WrittenArray):
            return _other(other)
        arrays.append(other)
        return orjson.Fragment(b"[" + _GAP + b"]")

    text = orjson.dumps(value, default=leave_gap, option=_OPTIONS)
    first, *rest = text.split(_GAP) if arrays else [text]
    pieces: list[Piece] = [first]
    for array, following in zip(arrays, rest, strict=True):
        pieces += [array.elements[0][1:], *array.elements[1:], following]
    return pieces


def _python(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist()
    return [_objects(v, column.type) for v in values] if "map<" in str(column.type) else values


def _objects(value: Any, kind: pa.DataType) -> Any:
    if value is None or not pa.types.is_nested(kind):
        return value
    if pa.types.is_map(kind):
        return {key: _objects(item, kind.item_type) for key, item in value}
    if pa.types.is_struct(kind):
        return {field.name: _objects(value[field.name], field.type) for field in kind}
    return [_objects(item, kind.value_type) for item in value]


def _other(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value))
    return str(value)
