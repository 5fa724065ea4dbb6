"""The built-in tables, from the snapshots at hand."""

from trace_platform.lake.lake import Lake
from trace_platform.tables import TABLES


def describe_tables(lake: Lake) -> list[dict[str, str | int]]:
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
        for snapshot in map(lake.snapshot, TABLES)
    ]
