"""The outbox for evaluators: what could be evaluated, and what has been."""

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

_ENTITY = column("entity_id", pa.string(), "The value of an entity attribute.", nullable=False)
_TRACE = column("trace_id", pa.string(), "32 lower-case hex digits.", nullable=False)
_LAST_START = column(
    "last_start_time", TIMESTAMP, "The start of the trace's latest span.", nullable=False
)
_ORDER = ("entity_id", "last_start_time", "trace_id")

TRACE_DISPATCH = Table(
    name="trace_dispatch",
    description="Candidates for evaluation: a row for each trace and each entity that it names.",
    schema=pa.schema(
        [
            _ENTITY,
            _LAST_START,
            _TRACE,
            column("span_count", pa.int64(), "The trace's distinct spans.", nullable=False),
            column("start_time", TIMESTAMP, "The earliest span's start.", nullable=False),
            column("end_time", TIMESTAMP, "The latest end: quiet counts from it.", nullable=False),
            partition_date("partition_date", "last_start_time"),
        ]
    ),
    time_column="last_start_time",
    upstream=("trace_spans",),
    written_by="derive",
    format_version=2,
    profile=WriterProfile(
        version=1,
        reason="An evaluator asks for one entity's traces, oldest first, which are adjacent rows. "
        "The bloom finds a trace's rows when a late span changes them.",
        sort_by=_ORDER,
        row_group_rows=8192,
        target_file_rows=131_072,
        statistics=("entity_id", "last_start_time"),
        bloom_filters=("trace_id",),
        encodings=(
            *((n, "DELTA_BINARY_PACKED") for n in ("last_start_time", "start_time", "end_time")),
            ("trace_id", "DELTA_LENGTH_BYTE_ARRAY"),
        ),
    ),
    maintenance=MaintenancePolicy(
        reason="Each derive run adds a file, and evaluators poll. Nothing here says what is "
        "pending, so the table can be derived again from scratch.",
        merge=Merge.KEEP,
    ),
)

DISPATCH_ACKS = Table(
    name="trace_dispatch_acks",
    description="Evaluators' acknowledgements. They cannot be worked out from spans, so they are "
    "kept apart from `trace_dispatch`, which a rebuild replaces, and out of Postgres.",
    schema=pa.schema(
        [
            _ENTITY,
            _LAST_START,
            _TRACE,
            column("span_count", pa.int64(), "How many spans the trace had then.", nullable=False),
            column("acknowledged_at", TIMESTAMP, "When it was acknowledged.", nullable=False),
            COMMIT_VERSION,
            partition_date("partition_date", "last_start_time"),
        ]
    ),
    time_column="last_start_time",
    written_by="api",
    profile=WriterProfile(
        version=1,
        reason="Partitioned and sorted like `trace_dispatch`, so that the acknowledgements of a "
        "range of candidates are the same range here.",
        sort_by=_ORDER,
        row_group_rows=16_384,
        target_file_rows=1_000_000,
        statistics=("entity_id", "last_start_time", "commit_version"),
        encodings=(
            ("last_start_time", "DELTA_BINARY_PACKED"),
            ("trace_id", "DELTA_LENGTH_BYTE_ARRAY"),
        ),
    ),
    maintenance=MaintenancePolicy(
        reason="Each acknowledgement adds a file, and two consumers may both write one. They are "
        "exempt from lake-wide retention: a trace that outlived its own would be delivered again.",
        merge=Merge.LATEST,
        key=("entity_id", "trace_id", "last_start_time", "span_count"),
        expires=False,
    ),
)
