"""The traces that someone has asked to keep beyond their retention."""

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

KEPT_TRACES = Table(
    name="kept_traces",
    description="Requests to keep single traces past their retention. A trace's latest row holds.",
    schema=pa.schema(
        [
            column("trace_id", pa.string(), "32 lower-case hex digits.", nullable=False),
            column("kept", pa.bool_(), "False once the trace is released.", nullable=False),
            column("changed_at", TIMESTAMP, "When this was asked for.", nullable=False),
            column("until", TIMESTAMP, "When keeping ends. Null for never."),
            COMMIT_VERSION,
            partition_date("partition_date", "changed_at"),
        ]
    ),
    time_column="changed_at",
    written_by="api",
    profile=WriterProfile(
        version=1,
        reason="A trace's page asks about one id, which the sort and the bloom find.",
        sort_by=("trace_id",),
        row_group_rows=16_384,
        target_file_rows=1_000_000,
        statistics=("trace_id", "changed_at", "commit_version"),
        bloom_filters=("trace_id",),
        encodings=(("trace_id", "DELTA_LENGTH_BYTE_ARRAY"),),
    ),
    maintenance=MaintenancePolicy(
        reason="Each request adds a file. The rows must outlive the retention that they override.",
        merge=Merge.LATEST,
        key=("trace_id",),
        expires=False,
    ),
)
