"""The built-in tables, from the snapshots at hand."""

from trace_platform.storage.delta.catalog import Catalog
from trace_platform.tables import TABLES


def describe_tables(catalog: Catalog) -> list[dict[str, str | int]]:
    return [
        {
            "name": snapshot.table.name,
            "description": snapshot.table.description,
            "written_by": snapshot.table.written_by,
            "version": snapshot.version,
            "rows": snapshot.row_count,
            "files": snapshot.file_count,
            "bytes": snapshot.size,
        }
        for snapshot in map(catalog.snapshot, TABLES)
    ]
