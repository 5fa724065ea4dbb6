"""Columns matched to a schema by name, and nested values taken apart down to single ones."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe
from trace_platform.ingest.tabular import free_form, json_rows, scalars
from trace_platform.ingest.tabular.scalars import CellError, Dialect
from trace_platform.tables.dataset_columns import JSON_MARK

Values: TypeAlias = list[Any] | pa.Array


def fold(name: str) -> str:
    """Equal for user_id, userId and "User ID"."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def coerce_rows(rows: Values, schema: pa.Schema, dialect: Dialect) -> pa.Table:
    """`rows` is a list of objects or a struct array. Raises CellError."""
    columns = _children(rows, list(schema), np.ones(len(rows), bool), dialect)
    return pa.Table.from_arrays(columns, schema=schema)


def _coerce(values: Values, kind: pa.DataType, dialect: Dialect) -> pa.Array:
    if not isinstance(values, list):
        while types.is_dictionary(values.type) or isinstance(values.type, pa.BaseExtensionType):
            encoded = types.is_dictionary(values.type)
            values = _decode(values) if encoded else values.storage
        if values.null_count == len(values):
            values = [None] * len(values)
    if types.is_struct(kind):
        return _struct(values, kind, dialect)
    if types.is_map(kind):
        return _map(values, kind, dialect)
    if types.is_list(kind) or types.is_large_list(kind):
        return _list(values, kind, dialect)
    return scalars.coerce(values, kind, dialect)


def _decode(values: pa.Array) -> pa.Array:
    dictionary = values.dictionary
    if scalars.is_text(dictionary.type):
        dictionary = dictionary.cast(pa.large_string())  # `take` has no kernel for string views
    return dictionary.take(values.indices)


def _field(values: Values, field: pa.Field, present: Any, dialect: Dialect) -> pa.Array:
    """`present` says where the enclosing value is not null."""
    any_value = JSON_MARK in (field.metadata or {})
    result = free_form.json_texts(values) if any_value else _coerce(values, field.type, dialect)
    if not field.nullable and result.null_count:
        missing = np.flatnonzero(_nulls(result) & present)
        if len(missing):
            raise CellError(int(missing[0]), "a value is required")
        result = result.fill_null(pa.scalar(_placeholder(field.type), field.type))
    return result


def _placeholder(kind: pa.DataType) -> Any:
    """Parquet's writer refuses a null in a required field, even under a struct that is null."""
    if types.is_struct(kind):
        return {field.name: _placeholder(field.type) for field in kind}
    if types.is_nested(kind):
        return []
    if types.is_boolean(kind):
        return False
    return 0 if types.is_primitive(kind) or types.is_decimal(kind) else ""


def _nulls(values: Values) -> Any:
    if isinstance(values, list):
        return np.array([value is None for value in values], bool)
    return values.is_null().to_numpy(zero_copy_only=False)


def _containers(values: Values, wanted: str, python_types: tuple[type, ...]) -> list[Any]:
    """Python values of the given types. CSV and other flat sources hold them as JSON text."""
    items = list(values) if isinstance(values, list) else scalars.to_python(values)
    for index, item in enumerate(items):
        if type(item) is str:
            try:
                missing = item.strip().lower() in scalars.NULL_WORDS
                items[index] = None if missing else json_rows.parse_cell(item)
            except InvalidInputError:
                raise CellError(index, scalars.unexpected(f"{wanted} in JSON", item)) from None
        if items[index] is not None and type(items[index]) not in python_types:
            raise CellError(index, scalars.unexpected(wanted, item))
    return items


def _is_arrow(values: Values, *tests: Callable[[pa.DataType], bool]) -> bool:
    return not isinstance(values, list) and any(test(values.type) for test in tests)


def _struct(values: Values, kind: pa.DataType, dialect: Dialect) -> pa.Array:
    if not _is_arrow(values, types.is_struct):
        values = _containers(values, "an object", (dict,))
    nulls = _nulls(values)
    children = _children(values, list(kind), ~nulls, dialect)
    return pa.StructArray.from_arrays(children, fields=list(kind), mask=pa.array(nulls))


def _children(
    values: Values, fields: list[pa.Field], present: Any, dialect: Dialect
) -> list[pa.Array]:
    if isinstance(values, list):
        sources = _from_objects(values, fields, dialect)
    else:
        names = [field.name for field in values.type]
        targets = _targets(names, fields, dialect, lambda _: int(np.argmax([*present, True])))
        sources = {}
        for name, child in zip(names, values.flatten(), strict=True):
            if name in targets:
                if targets[name] in sources:
                    raise CellError(0, "given twice").within(0, f".{targets[name]}")
                sources[targets[name]] = child
    children = []
    for field in fields:
        source = sources[field.name] if field.name in sources else [None] * len(values)
        try:
            children.append(_field(source, field, present, dialect))
        except CellError as error:
            raise error.within(error.index, f".{field.name}") from None
    return children


def _from_objects(
    objects: list[Any], fields: list[pa.Field], dialect: Dialect
) -> dict[str, Values]:
    rows = [row or {} for row in objects]
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    targets = _targets(
        names, fields, dialect, lambda name: next(i for i, row in enumerate(rows) if name in row)
    )
    if any(name != target for name, target in targets.items()):
        for index, row in enumerate(rows):
            known = [name for name in row if name in targets]
            rows[index] = {targets[name]: row[name] for name in known}
            if len(rows[index]) < len(known):
                twice = _repeated([targets[name] for name in known])
                raise CellError(index, "given twice").within(index, f".{twice}")
    return {target: [row.get(target) for row in rows] for target in set(targets.values())}


def _repeated(names: Sequence[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def _targets(
    names: Iterable[str], fields: list[pa.Field], dialect: Dialect, first_row: Callable[[str], int]
) -> dict[str, str]:
    """The field that each name stands for: its own, or the only one that is spelled alike."""
    exact = [field.name for field in fields]
    alike: dict[str, list[str]] = {}
    for name in exact:
        alike.setdefault(fold(name), []).append(name)
    targets = {}
    for name in names:
        candidates = [name] if name in exact else alike.get(fold(name), [])
        if len(candidates) == 1:
            targets[name] = candidates[0]
        elif not dialect.options.ignore_unknown_columns:
            known = ", ".join(map(describe, exact[:30])) + (", …" if len(exact) > 30 else "")
            error = CellError(0, f"unknown column; the schema has {known}")
            raise error.within(first_row(name), f".{name}")
    return targets


def _offsets(lengths: Any) -> Any:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _elements(values: Values, field: pa.Field, offsets: Any, dialect: Dialect) -> pa.Array:
    try:
        return _field(values, field, True, dialect)
    except CellError as error:
        raise _in_row(error, offsets) from None


def _in_row(error: CellError, offsets: Any) -> CellError:
    row = int(np.searchsorted(offsets, error.index, side="right")) - 1
    return error.within(row, f"[{error.index - offsets[row]}]")


def _flatten(values: Values) -> tuple[Values, Any]:
    if isinstance(values, list):
        lengths = [len(items or ()) for items in values]
        return [item for items in values for item in items or ()], _offsets(lengths)
    return values.flatten(), _offsets(pc.list_value_length(values).fill_null(0).to_numpy())


def _list(values: Values, kind: pa.DataType, dialect: Dialect) -> pa.Array:
    if not _is_arrow(values, types.is_list, types.is_large_list, types.is_fixed_size_list):
        values = _containers(values, "an array", (list,))
    flat, offsets = _flatten(values)
    elements = _elements(flat, kind.value_field, offsets, dialect)
    array_class = pa.ListArray if types.is_list(kind) else pa.LargeListArray
    return array_class.from_arrays(offsets, elements, type=kind, mask=pa.array(_nulls(values)))


def _map(values: Values, kind: pa.DataType, dialect: Dialect) -> pa.Array:
    if not isinstance(values, list) and types.is_map(values.type):
        entry = pa.struct([values.type.key_field, values.type.item_field])
        values = values.cast(pa.list_(pa.field("entries", entry, nullable=False)))
        flat, offsets = _flatten(values)
        assert not isinstance(flat, list)
        keys, items = flat.flatten()
    else:
        values = _containers(values, "an object", (dict, list))
        pairs, offsets = _flatten([_pairs(value, index) for index, value in enumerate(values)])
        keys, items = [key for key, _ in pairs], [item for _, item in pairs]
    keys = _elements(keys, kind.key_field, offsets, dialect)
    items = _elements(items, kind.item_field, offsets, dialect)
    mask = pa.array(_nulls(values))
    return pa.MapArray.from_arrays(offsets, keys, items, type=kind, mask=mask)


def _pairs(value: Any, index: int) -> list[Any]:
    """From an object, or from the entries that Polars and pandas write for a map."""
    if not isinstance(value, list):
        return list((value or {}).items())
    pairs = [
        (entry["key"], entry["value"])
        if isinstance(entry, dict) and entry.keys() == {"key", "value"}
        else entry
        for entry in value
    ]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise CellError(index, scalars.unexpected("an object", value))
    return pairs
