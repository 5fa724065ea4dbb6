"""Every registration of a dataset."""

import pyarrow as pa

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

DATASET_REGISTRY = Table(
    name="dataset_registry",
    description="Users' datasets: a row for each registration that made or changed one.",
    schema=pa.schema(
        [
            column("name", pa.string(), "`catalog.schema.name`.", nullable=False),
            column("revision", pa.int64(), "From 1; the highest is in force.", nullable=False),
            column("registered_at", TIMESTAMP, "When this revision was made.", nullable=False),
            column("description", pa.string(), "As the user gave it."),
            column("columns", pa.binary(), "The user's columns, as an Arrow IPC schema."),
            column("partition_by", pa.list_(pa.string()), "The user's partition columns."),
            COMMIT_VERSION,
            partition_date("partition_date", "registered_at"),
        ]
    ),
    time_column="registered_at",
    written_by="api",
    profile=WriterProfile(
        version=1,
        reason="It is small, and read whole at start. Statistics on the name let a running "
        "server read only the file of a dataset that has changed.",
        sort_by=("name", "revision"),
        row_group_rows=1024,
        target_file_rows=100_000,
        statistics=("name", "registered_at", "commit_version"),
    ),
    maintenance=MaintenancePolicy(
        reason="Each registration adds a file, and every start reads them all. The rows are the "
        "only record of which datasets exist, so they never expire.",
        merge=Merge.KEEP,
        expires=False,
    ),
)
