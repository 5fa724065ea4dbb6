"""Users' records as the body of a request."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from trace_platform.client.arguments import json_body
from trace_platform.errors import InvalidInputError

Records = Iterable[Mapping[str, Any] | BaseModel] | pl.DataFrame | Path
"""Dictionaries, Pydantic models, a Polars or Arrow table, or the path of a file."""


def records_body(records: Records | pa.Table) -> bytes:
    if isinstance(records, Path):
        return records.read_bytes()
    if hasattr(records, "__arrow_c_stream__"):
        table = records.to_arrow() if isinstance(records, pl.DataFrame) else pa.table(records)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())
    if isinstance(records, str | bytes | Mapping | BaseModel):
        raise InvalidInputError(
            f"Expected a list of records, a frame or a pathlib.Path, not {type(records).__name__}."
        )
    return json_body(list(records))
