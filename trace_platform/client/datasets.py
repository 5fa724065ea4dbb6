"""`client.datasets`: users' own tables. Read them with `client.sql`."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from trace_platform.client.arguments import Values, json_body, name_segment
from trace_platform.client.connection import Connection
from trace_platform.client.frames import FLAG, INTEGER, TEXT, frame
from trace_platform.client.records import Records, records_body
from trace_platform.errors import InvalidInputError, UnavailableError

_DATASETS = {
    **dict.fromkeys(("name", "description", "table"), TEXT),
    "partition_by": pl.List(TEXT),
    **dict.fromkeys(("revision", "version", "rows", "files", "bytes"), INTEGER),
}
_COLUMNS = {"name": TEXT, "type": TEXT, "nullable": FLAG, "bloom_filter": FLAG, "description": TEXT}


class Insertion(BaseModel, frozen=True):
    """The answer to an insert."""

    rows: int
    batch_id: str
    inserted_at: datetime
    replayed: bool
    """An earlier attempt with this key had written the rows, so this one wrote nothing."""


class Erased(BaseModel, frozen=True):
    """The answer to dropping a dataset, or to deleting some of its rows."""

    rows: int
    dry_run: bool
    bytes_gone_after: datetime | None
    """The first vacuum after this time removes the rows' bytes from the bucket."""


class _Registration(BaseModel):
    outcome: Literal["created", "changed", "unchanged"]


class Datasets:
    """Registers, fills and describes your own tables."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def register(
        self,
        name: str,
        schema: Mapping[str, Any] | type[BaseModel] | pa.Schema | pl.Schema,
        *,
        partition_by: str | Sequence[str] = (),
        description: str = "",
    ) -> Literal["created", "changed", "unchanged"]:
        """From a JSON Schema, a Pydantic model, or an Arrow or Polars schema."""
        query = {"partition_by": partition_by or None, "description": description or None}
        response = self._server.send("PUT", _path(name), query, body=_schema_body(schema))
        return _Registration.model_validate_json(response.content).outcome

    def insert(
        self, name: str, rows: Records | pa.Table, *, idempotency_key: str | None = None
    ) -> Insertion:
        """All the rows or none. Without a key one is made up, so that retries write once."""
        key = uuid.uuid4().hex if idempotency_key is None else idempotency_key
        if not (key and key.isascii() and key.isprintable() and key == key.strip()):
            raise InvalidInputError("An idempotency key is printable ASCII, with no outer spaces.")
        path, headers = f"{_path(name)}/rows", {"Idempotency-Key": key}
        try:
            response = self._server.send("POST", path, body=records_body(rows), headers=headers)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} (The rows may have been written. To write them once, insert them again "
                f"with idempotency_key={key!r}.)"
            ) from error
        return Insertion.model_validate_json(response.content)

    def delete(
        self, name: str, where: Values = None, *, all_rows: bool = False, dry_run: bool = False
    ) -> Erased:
        """The rows that pass every condition, such as `region=north`, or else `all_rows`."""
        query = {"where": where, "all": all_rows, "dry_run": dry_run}
        response = self._server.send("DELETE", f"{_path(name)}/rows", query, repeatable=dry_run)
        return Erased.model_validate_json(response.content)

    def drop(self, name: str, *, dry_run: bool = False) -> Erased:
        """Remove a dataset and all its rows, for good."""
        query = {"dry_run": dry_run}
        response = self._server.send("DELETE", _path(name), query, repeatable=dry_run)
        return Erased.model_validate_json(response.content)

    def columns(self, name: str) -> pl.DataFrame:
        return frame(self._server.get(_path(name))["columns"], _COLUMNS)

    def list(self) -> pl.DataFrame:
        return frame(self._server.get("/v1/datasets")["datasets"], _DATASETS)


def _path(name: str) -> str:
    return f"/v1/datasets/{name_segment(name)}"


def _schema_body(schema: object) -> bytes:
    if isinstance(schema, pl.Schema):
        schema = schema.to_frame().to_arrow().schema
    if isinstance(schema, pa.Schema):
        return bytes(schema.serialize())
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema.model_json_schema(mode="serialization")
    return json_body(schema)
