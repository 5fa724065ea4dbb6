"""The columns that a dataset may have: those that every Delta reader of version 1 understands."""

import re
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from trace_platform.errors import InvalidInputError
from trace_platform.tables.declaration import TIMESTAMP, describe

MAX_DEPTH = 8
MAX_FIELDS = 1000
"""Nested ones included."""
MAX_DESCRIPTION = 2000
JSON_MARK = b"json"
"""In the metadata of a text field that holds any JSON value."""

# Delta needs column mapping for spaces and punctuation, and a dot is ambiguous in a Parquet path.
_NAME = re.compile(r"\w[\w-]{0,127}")
_KEPT = (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64())
_STORED_AS = {
    **{kind: kind for kind in _KEPT},
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    **dict.fromkeys((pa.date32(), pa.date64()), pa.date32()),
    **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), pa.binary()),
}


def storable(columns: pa.Schema) -> pa.Schema:
    """The columns with the types that they are stored as. Raises if one cannot be stored."""
    fields = _fields(columns, "", 1)
    if _count(fields) > MAX_FIELDS:
        raise InvalidInputError(f"A dataset has at most {MAX_FIELDS:,} columns and nested fields.")
    return pa.schema(fields)


def type_name(field: pa.Field) -> str:
    """The whole of a field's type, but for its own nullability."""
    kind = field.type
    if types.is_struct(kind):
        return f"struct<{', '.join(f'{child.name}: {spelled(child)}' for child in kind)}>"
    if types.is_map(kind):
        return f"map<{type_name(kind.key_field)}, {spelled(kind.item_field)}>"
    if types.is_list(kind):
        return f"list<{spelled(kind.value_field)}>"
    if types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    names = {TIMESTAMP: "timestamp", pa.date32(): "date"}
    return "json" if JSON_MARK in (field.metadata or {}) else names.get(kind, str(kind))


def spelled(field: pa.Field) -> str:
    return type_name(field) + ("" if field.nullable else " not null")


def checked_description(text: str, owner: str) -> str:
    if len(text) > MAX_DESCRIPTION:
        raise InvalidInputError(f"The description of {owner} is over {MAX_DESCRIPTION} characters.")
    return text.encode(errors="replace").decode()


def _fields(fields: Iterable[pa.Field], parent: str, depth: int) -> list[pa.Field]:
    stored: dict[str, pa.Field] = {}
    for field in fields:
        path = f"{parent}.{field.name}" if parent else field.name
        if not _NAME.fullmatch(field.name):
            raise InvalidInputError(
                f"The column name {path[:200]!r} cannot be stored. Use up to 128 letters, digits, "
                'underscores and hyphens; a heading such as "User ID" still fills user_id.'
            )
        if field.name.lower() in stored:
            raise InvalidInputError(f"The column {path!r} is given twice; Delta ignores case.")
        stored[field.name.lower()] = _field(field, field.name, path, depth)
    if not stored:
        raise InvalidInputError(f"{f'The column {parent!r}' if parent else 'The schema'} is empty.")
    return list(stored.values())


def _field(field: pa.Field, name: str, path: str, depth: int) -> pa.Field:
    kind, metadata = _type(field.type, path, depth), {}
    if comment := describe(field):
        metadata[b"comment"] = checked_description(comment, repr(path)).encode()
    marked = JSON_MARK in (field.metadata or {}) or isinstance(field.type, pa.JsonType)
    if marked and kind == pa.string():
        metadata[JSON_MARK] = b"text"
    return pa.field(name, kind, field.nullable, metadata or None)


def _type(kind: pa.DataType, path: str, depth: int) -> pa.DataType:
    if depth > MAX_DEPTH:
        raise InvalidInputError(f"The column {path!r} nests more than {MAX_DEPTH} levels deep.")
    if isinstance(kind, pa.BaseExtensionType):
        return _type(kind.storage_type, path, depth)
    if types.is_dictionary(kind):
        return _type(kind.value_type, path, depth)
    if types.is_struct(kind):
        return pa.struct(_fields(kind, path, depth + 1))
    if types.is_map(kind):
        if _type(kind.key_type, path, depth) != pa.string():
            raise InvalidInputError(f"The keys of the map {path!r} must be text.")
        return pa.map_(pa.string(), _field(kind.item_field, "value", path, depth + 1))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(_field(kind.value_field, "element", path, depth + 1))
    if types.is_timestamp(kind):
        return TIMESTAMP
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if kind not in _STORED_AS:
        raise InvalidInputError(
            f"The column {path!r} has the type {kind}, which Delta cannot store. "
            "Declare it as text or as a number."
        )
    return _STORED_AS[kind]


def _count(fields: Iterable[pa.Field]) -> int:
    return sum(1 + _count(map(f.type.field, range(f.type.num_fields))) for f in fields)
