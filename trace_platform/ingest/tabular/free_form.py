"""Columns that take any value, and hold it as JSON text."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.tabular import json_rows, scalars
from trace_platform.ingest.tabular.scalars import CellError

MAX_DEPTH = 64


def json_texts(values: list[Any] | pa.Array) -> pa.Array:
    """A list came from JSON, where text is a string. In CSV and Arrow, text may be JSON already."""
    flat = not isinstance(values, list)
    texts = []
    for index, value in enumerate(values if isinstance(values, list) else _python(values)):
        if flat and type(value) is str:
            with suppress(InvalidInputError):
                value = json_rows.parse_cell(value)
        try:
            texts.append(None if value is None else _written(value, MAX_DEPTH))
        except InvalidInputError as error:
            raise CellError(index, str(error)) from None
    return pa.array(texts, pa.string())


def _python(values: pa.Array) -> list[Any]:
    items = scalars.to_python(values)
    return items if not pa.types.is_map(values.type) else [_object(item) for item in items]


def _object(pairs: list[Any] | None) -> dict[Any, Any] | None:
    return None if pairs is None else dict(pairs)


def _written(value: Any, levels: int) -> str:
    """By hand, since no encoder both keeps a Decimal's digits and takes integers of any size."""
    if isinstance(value, dict | list | tuple) and not levels:
        raise InvalidInputError(f"the value nests more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        pairs = (f"{_written(str(k), 0)}:{_written(v, levels - 1)}" for k, v in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_written(item, levels - 1) for item in value)}]"
    if isinstance(value, Decimal):
        return str(value)
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise InvalidInputError(scalars.unexpected("a JSON value", str(value))) from None
