"""Tells a file's format by its content, and reads it as a table or as records."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.datasets.tabular import arrow_files, columns, csv_rows, json_rows
from trace_platform.datasets.tabular.options import DEFAULTS, ReadOptions
from trace_platform.datasets.tabular.scalars import CellError
from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.ingest.files import streams
from trace_platform.ingest.formats.fields import describe
from trace_platform.ingest.text import UNICODE_OR_WINDOWS, detect_encoding

_SPREADSHEET_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CONTROL_CHARACTER = re.compile("[\0-\x08]")


def read_rows(data: bytes, schema: pa.Schema, options: ReadOptions = DEFAULTS) -> pa.Table:
    """JSON, CSV, Arrow IPC or Parquet, plain or compressed, as a table of exactly this schema.

    Raises InvalidInputError, naming the row (from 1) and column, or TooLargeError.
    """
    data = _expand(data, options)
    lines: Sequence[int | None] = ()
    rows: columns.Values
    if arrow_files.is_arrow(data):
        rows = arrow_files.read(data, options)
    elif json_rows.is_json(text := _decode(data, options)):
        rows, lines = json_rows.read(
            text,
            options,
            lambda document: None if "rows" in schema.names else _array(document, "rows"),
            exact=any(_has_decimal(field.type) for field in schema),
        )
    else:
        table, lines, delimiter = csv_rows.read(text, options, schema.names)
        cells = [pc.if_else(pc.equal(c, ""), None, c).combine_chunks() for c in table.columns]
        rows = pa.StructArray.from_arrays(cells, table.column_names)
        options = replace(options, point_is_usual=delimiter == ",")
    try:
        return columns.coerce_rows(rows, schema, options)
    except CellError as error:
        line = lines[error.index] if lines else None
        row = json_rows.name_row(error.index, line) if len(rows) else "The header"
        raise InvalidInputError(f"{row}, column {describe(error.path[1:])}: {error}.") from None


def read_records(data: bytes, options: ReadOptions = DEFAULTS) -> list[dict[str, Any]]:
    """The objects of a JSON, JSON Lines or CSV file, as they are. Every CSV value is text."""
    data = _expand(data, options)
    if arrow_files.is_arrow(data):
        raise InvalidInputError("This is Arrow or Parquet. Send JSON, JSON Lines or CSV.")
    if not json_rows.is_json(text := _decode(data, options)):
        return list(csv_rows.read(text, options)[0].to_pylist())
    records, lines = json_rows.read(text, options, _enveloped_records)
    for index, record in enumerate(records):
        if json_rows.is_too_deep(record):
            row = json_rows.name_row(index, lines[index])
            raise InvalidInputError(f"{row} nests more than {json_rows.MAX_DEPTH} levels deep.")
    return records


def _array(document: dict[str, Any], key: str) -> list[Any] | None:
    items = document.get(key)
    return items if isinstance(items, list) else None


def _enveloped_records(document: dict[str, Any]) -> list[Any] | None:
    """A record may have a field named `rows` of its own, so that key must stand alone."""
    alone = document.keys() <= {"rows", "truncated"}
    return _array(document, "rows" if alone else "scenarios")


def _has_decimal(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_decimal(kind) or any(map(_has_decimal, children))


def _expand(data: bytes, options: ReadOptions) -> bytes:
    options.check_size(size=len(data))
    try:
        return streams.expand(data, options.max_bytes)
    except (InvalidInputError, TooLargeError) as error:
        raise type(error)(f"The file cannot be read: {error}.") from None


def _decode(data: bytes, options: ReadOptions) -> str:
    if data.startswith(_SPREADSHEET_OR_ZIP):
        raise InvalidInputError("This is a workbook or a zip archive. Save the sheet as CSV.")
    encoding = options.encoding or detect_encoding(data, UNICODE_OR_WINDOWS)
    # Windows-1252 hardly ever forms a UTF-8 character, so a file with one is damaged UTF-8.
    if not options.encoding and encoding == "cp1252" and not data.decode(errors="ignore").isascii():
        encoding = "utf-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
        text.encode()  # Some codecs let through half a surrogate pair.
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInputError(
            f"Line {line} is not valid {encoding}. Save the file as UTF-8, or set encoding."
        ) from None
    if not text or text.isspace():
        raise InvalidInputError("The file is empty.")
    if _CONTROL_CHARACTER.search(text[:200].partition("\n")[0]):
        raise InvalidInputError("The file is not JSON, CSV, Arrow or Parquet.")
    return text
