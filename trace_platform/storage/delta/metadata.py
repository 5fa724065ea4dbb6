"""A declaration as Delta's table metadata, and a stored schema back as Arrow."""

import uuid
from collections.abc import Mapping

import pyarrow as pa

from trace_platform.storage.delta.files import Action
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import FORMAT_PROPERTY, OLDEST_READER_PROPERTY
from trace_platform.tables.declaration import Table


def table_metadata(table: Table, at_ms: int, properties: Mapping[str, str]) -> Action:
    return {
        "id": str(uuid.uuid4()),
        "name": table.name,
        "description": table.description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema_string(table.schema),
        "partitionColumns": list(table.partition_columns),
        "createdTime": at_ms,
        "configuration": {
            FORMAT_PROPERTY: str(table.format_version),
            OLDEST_READER_PROPERTY: str(table.oldest_format_reader),
            **properties,
        },
    }


def upgraded_metadata(snapshot: Snapshot) -> Action | None:
    """The metadata with this release's columns and format, if an older release made the table."""
    table = snapshot.table
    if int(snapshot.properties.get(FORMAT_PROPERTY, 1)) >= table.format_version:
        return None
    # A table with sealed dates already shuts out more releases than its declaration does.
    stored = int(snapshot.properties.get(OLDEST_READER_PROPERTY, 1))
    oldest = max(table.oldest_format_reader, stored)
    ours = table_metadata(table, 0, {OLDEST_READER_PROPERTY: str(oldest)})
    return snapshot.metadata | {
        "format": ours["format"],
        "schemaString": ours["schemaString"],
        "configuration": snapshot.properties | ours["configuration"],
    }


def schema_string(schema: pa.Schema) -> str:
    from deltalake import Schema  # Slow to import, and only a new table or column needs it.

    return Schema.from_arrow(schema).to_json()


def stored_schema(snapshot: Snapshot) -> pa.Schema:
    from deltalake import Schema

    return pa.schema(Schema.from_json(snapshot.metadata["schemaString"]).to_arrow())
