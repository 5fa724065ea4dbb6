"""Saved evaluation scenarios."""

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.tables.declaration import (
    COMMIT_VERSION,
    TIMESTAMP,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    column,
    partition_date,
)

MAX_NAME_BYTES = 128
"""The longest text that the Delta log keeps statistics for."""

EVAL_SCENARIOS = Table(
    name="eval_scenarios",
    description="Saved evaluation scenarios: one row for each id of each collection.",
    schema=pa.schema(
        [
            column("collection", pa.string(), "The collection's name.", nullable=False),
            column("created_at", TIMESTAMP, "As given, or else when saved.", nullable=False),
            column("position", pa.int64(), "Its place in what was saved with it.", nullable=False),
            column("scenario_id", pa.string(), "Unique within its collection.", nullable=False),
            COMMIT_VERSION,
            column("scenario", pa.string(), "A JSON object.", nullable=False),
            column("trace_id", pa.string(), "The trace that it was made from, if any."),
            partition_date("created_date", "created_at"),
        ]
    ),
    time_column="created_at",
    partition_column="created_date",
    written_by="api",
    format_version=2,
    profile=WriterProfile(
        version=3,
        reason="A collection is loaded whole and in order, so its rows are adjacent. Blooms "
        "find the older copy of a scenario that is saved again, and the scenarios of a trace.",
        sort_by=("collection", "created_at", "position"),
        row_group_rows=2048,
        target_file_rows=20_000,
        statistics=("collection", "created_at", "commit_version"),
        bloom_filters=("scenario_id", "trace_id"),
        encodings=(("position", "DELTA_BINARY_PACKED"), ("scenario", "DELTA_LENGTH_BYTE_ARRAY")),
    ),
    maintenance=MaintenancePolicy(
        reason="A save takes out the copies that it replaces in the same commit, so there is "
        "nothing to merge, and neither a date filter nor retention can uncover an old copy. It "
        "rewrites their files, which therefore stay small. Test sets outlive traces.",
        merge=Merge.KEEP,
        expires=False,
    ),
)


def require_collection_name(name: str) -> None:
    if not name.isprintable() or "/" in name or not name.strip(". "):
        raise InvalidInputError(
            f"{name[:80]!r} cannot name a collection: use printable characters other than /."
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InvalidInputError(f"A collection's name may have {MAX_NAME_BYTES} bytes at most.")
