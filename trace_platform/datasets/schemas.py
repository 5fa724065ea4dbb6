"""A dataset's schema, from a file's content."""

from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.tables.datasets import SchemaSource

MAX_SCHEMA_BYTES = 2**20


def read_schema(data: bytes) -> SchemaSource:
    """A JSON Schema, or the schema of Arrow IPC or Parquet data."""
    try:
        if data.startswith(b"PAR1"):
            return pq.read_schema(pa.BufferReader(data))
        if data.startswith(b"ARROW1"):
            return pa.ipc.open_file(data).schema
        if data.startswith(b"\xff\xff\xff\xff"):
            return pa.ipc.read_schema(pa.py_buffer(data))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInputError(f"The Arrow or Parquet schema cannot be read: {error}") from None
    if len(data) > MAX_SCHEMA_BYTES:
        raise TooLargeError(f"A JSON Schema has at most {MAX_SCHEMA_BYTES:,} bytes.")
    try:
        document: Any = orjson.loads(data.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"The schema is not JSON, Arrow or Parquet: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInputError("A JSON Schema must be an object.")
    return document
