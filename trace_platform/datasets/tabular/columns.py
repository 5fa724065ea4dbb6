"""Columns matched to a schema by name, and nested values taken apart down to single ones."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from trace_platform.datasets.tabular import json_rows, scalars
from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.datasets.tabular.scalars import CellError
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe
from trace_platform.tables.dataset_columns import JSON_MARK

Values: TypeAlias = list[Any] | pa.Array
"""A column: Python values from JSON, or an array from CSV, Arrow or Parquet."""
_ARROW_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def fold(name: str) -> str:
    """Equal for user_id, userId and "User ID"."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def coerce_rows(rows: Values, schema: pa.Schema, options: ReadOptions) -> pa.Table:
    """`rows` is a list of objects or a struct array. Raises CellError."""
    columns = _children(rows, list(schema), np.ones(len(rows), bool), options)
    return pa.Table.from_arrays(columns, schema=schema)


def _coerce(values: Values, field: pa.Field, present: Any, options: ReadOptions) -> pa.Array:
    """`present` says where the enclosing value is not null."""
    kind, any_value = field.type, JSON_MARK in (field.metadata or {})
    values = values if any_value else _decoded(values)
    if any_value:
        result = _json_texts(values)
    elif types.is_struct(kind):
        if not isinstance(values, pa.StructArray):
            values = _containers(values, "an object", dict)
        nulls = _nulls(values)
        children = _children(values, list(kind), ~nulls, options)
        result = pa.StructArray.from_arrays(children, fields=list(kind), mask=pa.array(nulls))
    elif types.is_nested(kind):
        result = _list_or_map(values, kind, options)
    else:
        result = scalars.coerce(values, kind, options)
    if field.nullable or not result.null_count:
        return result
    if len(missing := np.flatnonzero(_nulls(result) & present)):
        raise CellError(int(missing[0]), "a value is required")
    # Parquet's writer refuses a null in a required field, even under a struct that is null.
    # Arrow's builder puts the type's empty value there.
    return result.fill_null(pa.array([None], pa.struct([field])).field(0)[0])


def _decoded(values: Values) -> Values:
    while isinstance(values, pa.DictionaryArray | pa.ExtensionArray):
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        elif scalars.is_text(values.dictionary.type):  # `take` has no kernel for string views
            values = values.dictionary.cast(pa.large_string()).take(values.indices)
        else:
            values = values.dictionary_decode()
    empty = not isinstance(values, list) and values.null_count == len(values)
    return [None] * len(values) if empty else values


def _nulls(values: Values) -> Any:
    if isinstance(values, list):
        return np.array([value is None for value in values], bool)
    return values.is_null().to_numpy(zero_copy_only=False)


def _json_texts(values: Values) -> pa.Array:
    """A list came from JSON, where text is a string. In CSV and Arrow, text may be JSON already."""

    def written(value: Any) -> str | None:
        if type(value) is str and not isinstance(values, list):
            with suppress(InvalidInputError):
                value = json_rows.parse_cell(value)
        if value is None:
            return None
        return json_rows.write_cell(dict(value) if isinstance(values, pa.MapArray) else value)

    return pa.array(scalars.each(written, scalars.to_python(values)), pa.string())


def _containers(values: Values, wanted: str, *python_types: type) -> list[Any]:
    """Python values of the given types. CSV and other flat sources hold them as JSON text."""

    def container(cell: Any) -> Any:
        value = cell
        if type(cell) is str:
            try:
                value = None if scalars.is_null_word(cell) else json_rows.parse_cell(cell)
            except InvalidInputError:
                raise scalars.unexpected(f"{wanted} in JSON", cell) from None
        if value is not None and type(value) not in python_types:
            raise scalars.unexpected(wanted, cell)
        return value

    return scalars.each(container, scalars.to_python(values))


def _children(
    values: Values, fields: Sequence[pa.Field], present: Any, options: ReadOptions
) -> list[pa.Array]:
    names = [field.name for field in fields]

    @functools.cache
    def field_for(name: str) -> str | None:
        """The field of this name, or else the only one that is spelled alike."""
        alike = [name] if name in names else by_spelling.get(fold(name), [])
        return alike[0] if len(alike) == 1 else None

    def by_field(pairs: Iterable[tuple[str, Any]], index: int) -> dict[str, Any]:
        found = {}
        for name, value in pairs:
            if (target := field_for(name)) in found:
                raise CellError(index, "given twice", f".{target}")
            if target is not None:
                found[target] = value
            elif not options.ignore_unknown_columns:
                known = ", ".join(map(describe, names[:30])) + (", …" if len(names) > 30 else "")
                raise CellError(index, f"unknown column; the schema has {known}", f".{name}")
        return found

    by_spelling = {key: [*same] for key, same in itertools.groupby(sorted(names, key=fold), fold)}
    if isinstance(values, list):
        rows = [row or {} for row in values]
        given = set(itertools.chain.from_iterable(rows))
        if not given.issubset(names):
            rows = [by_field(row.items(), index) for index, row in enumerate(rows)]
        sources = {name: [row.get(name) for row in rows] for name in map(field_for, given) if name}
    else:
        first_row = int(np.argmax(np.append(present, True)))
        sources = by_field(zip(values.type.names, values.flatten(), strict=True), first_row)
    children = []
    for field in fields:
        source = sources[field.name] if field.name in sources else [None] * len(values)
        try:
            children.append(_coerce(source, field, present, options))
        except CellError as error:
            raise error.within(error.index, f".{field.name}") from None
    return children


def _list_or_map(values: Values, kind: pa.DataType, options: ReadOptions) -> pa.Array:
    """A list has one column of elements, and a map two: its keys and its values."""
    is_map = types.is_map(kind)
    if is_map and isinstance(values, pa.MapArray):
        values = values.cast(pa.list_(values.type.field(0)))
    elif is_map:
        values = scalars.each(_pairs, _containers(values, "an object", dict, list))
    elif not isinstance(values, _ARROW_LISTS) or isinstance(values, pa.MapArray):
        values = _containers(values, "an array", list)
    if isinstance(values, list):
        lengths = [len(items or ()) for items in values]
        flat = [item for items in values for item in items or ()]
        parts = [[key for key, _ in flat], [item for _, item in flat]] if is_map else [flat]
    else:
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        parts = values.flatten().flatten() if is_map else [values.flatten()]
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    fields = [kind.key_field, kind.item_field] if is_map else [kind.value_field]
    try:
        parts = [_coerce(part, f, True, options) for part, f in zip(parts, fields, strict=True)]
    except CellError as error:
        row = int(np.searchsorted(offsets, error.index, side="right")) - 1
        raise error.within(row, f"[{error.index - offsets[row]}]") from None
    array_class = type(pa.nulls(0, kind))
    return array_class.from_arrays(offsets, *parts, type=kind, mask=pa.array(_nulls(values)))


def _pairs(value: Any) -> list[Any]:
    """From an object, or from the entries that Polars and pandas write for a map."""
    if isinstance(value, dict):
        return list(value.items())
    pairs = [
        (entry["key"], entry["value"])
        if isinstance(entry, dict) and entry.keys() == {"key", "value"}
        else entry
        for entry in value
    ]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise scalars.unexpected("an object", value)
    return pairs
