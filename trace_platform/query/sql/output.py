"""A statement's rows, which can be of any Arrow type, as JSON values and as CSV."""

import csv
import io
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from trace_platform.errors import InvalidInputError
from trace_platform.query.render import json_bytes, json_rows

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def plain_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Times are RFC 3339 in UTC, and lengths of time are ISO 8601; both keep their nanoseconds."""
    try:
        columns = [_spelled(column.combine_chunks()) for column in rows.columns]
        return json_rows(pa.table(columns, rows.column_names))
    except (pa.ArrowException, ValueError, OverflowError, TypeError) as error:
        raise InvalidInputError(
            f"The answer has a value that text cannot show ({error}). Cast it, or ask for Arrow."
        ) from None


def to_csv(rows: pa.Table) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    writer = csv.writer(out := io.StringIO())
    writer.writerow(map(_cell, rows.column_names))
    writer.writerows(map(_cell, row.values()) for row in plain_rows(rows))
    return out.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        hidden = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if hidden else value
    if value is None:
        return ""
    if type(value) in (int, float, Decimal):
        return str(value)
    text = json_bytes(value).decode()
    return text if isinstance(value, list | dict) else _cell(text.strip('"'))


def _spelled(values: pa.Array) -> pa.Array:
    """The array with its times, at any depth, as text."""
    kind = values.type
    if types.is_timestamp(kind):
        texts = np.datetime_as_string(values.to_numpy(zero_copy_only=False)).tolist()
        return pa.array([None if t == "NaT" else f"{_trimmed(t)}Z" for t in texts], pa.string())
    if types.is_duration(kind):
        counts, unit = values.cast(pa.int64()).to_pylist(), _NANOS[kind.unit]
        return pa.array([None if n is None else _period(0, 0, n * unit) for n in counts], "string")
    if types.is_interval(kind):
        return pa.array([each and _period(*each) for each in values.to_pylist()], pa.string())
    if types.is_date(kind) or types.is_time(kind):
        texts = values.cast(pa.string()).to_pylist()
        return pa.array([text and _trimmed(text) for text in texts], pa.string())
    if types.is_struct(kind) and kind.num_fields:
        children = [_spelled(child) for child in values.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=values.is_null())
    if types.is_list(kind) or types.is_map(kind):
        inner = values.values if types.is_list(kind) else values.values.field(1)
        if (spelled := _spelled(inner)).type == inner.type:
            return values
        offsets, mask = pa.array(values.offsets.to_numpy()), values.is_null()
        if types.is_list(kind):
            return pa.ListArray.from_arrays(offsets, spelled, mask=mask)
        return pa.MapArray.from_arrays(offsets, values.values.field(0), spelled, mask=mask)
    return values


def _trimmed(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def _period(months: int, days: int, nanos: int) -> str:
    date_part = "".join(f"{count}{unit}" for count, unit in ((months, "M"), (days, "D")) if count)
    seconds = _trimmed(f"{'-' * (nanos < 0)}{abs(nanos) // 10**9}.{abs(nanos) % 10**9:09d}")
    return f"P{date_part}" + (f"T{seconds}S" if nanos or not date_part else "")
