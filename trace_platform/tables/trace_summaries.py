"""One row for each trace."""

import pyarrow as pa

from trace_platform.tables.declaration import (
    TIMESTAMP,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    column,
    partition_date,
)

_TEXTS = pa.list_(pa.string())

TRACE_SUMMARIES = Table(
    name="trace_summaries",
    description="One row for each trace: its root, times, counts, services and entities.",
    schema=pa.schema(
        [
            column("start_time", TIMESTAMP, "The earliest span's start.", nullable=False),
            column("duration_ns", pa.int64(), "From the earliest start to the latest end."),
            column("error_count", pa.int64(), "Spans whose status is error."),
            column("span_count", pa.int64(), "Distinct spans."),
            column(
                "root_service",
                pa.string(),
                "The service of the earliest span with no parent, or else of the earliest span.",
            ),
            column("root_name", pa.string(), "That span's name."),
            column("has_root", pa.bool_(), "Whether some span has no parent."),
            column("services", _TEXTS, "The services that took part, sorted."),
            column("entity_ids", _TEXTS, "The values of the entity attributes, sorted."),
            column("last_start_time", TIMESTAMP, "The latest span's start."),
            column("trace_id", pa.string(), "32 lower-case hex digits.", nullable=False),
            partition_date("partition_date", "start_time"),
        ]
    ),
    time_column="start_time",
    upstream=("trace_spans",),
    written_by="derive",
    format_version=2,
    profile=WriterProfile(
        version=2,
        reason="Search pages through traces by start time, so a page is one row group. The bloom "
        "finds a trace's row when a late span changes it.",
        sort_by=("start_time", "trace_id"),
        row_group_rows=8192,
        target_file_rows=131_072,
        statistics=("start_time", "last_start_time", "duration_ns", "error_count"),
        bloom_filters=("trace_id",),
        encodings=(
            ("start_time", "DELTA_BINARY_PACKED"),
            ("last_start_time", "DELTA_BINARY_PACKED"),
            ("duration_ns", "PLAIN"),
            ("trace_id", "DELTA_LENGTH_BYTE_ARRAY"),
        ),
    ),
    maintenance=MaintenancePolicy(
        reason="Each derive run adds a file. Files stay modest, since a late span rewrites the one "
        "that holds its trace.",
        merge=Merge.KEEP,
    ),
)
