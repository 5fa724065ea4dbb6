"""Counts, errors and durations of spans, rolled up."""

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
from trace_platform.tables.histogram import MEASURES
from trace_platform.times import HOUR, MINUTE

_SERVICE = ("service_name", "service_namespace", "service_version", "deployment_environment")
LEVELS: dict[str, tuple[str, ...]] = {
    "total": (),
    "service": _SERVICE,
    "operation": (*_SERVICE, "span_name", "span_kind", "status_code"),
}
"""The span columns that each level keeps, coarsest first."""
RESOLUTIONS = {"hour": HOUR, "minute": MINUTE}
MAX_SPAN_NAMES = 500
"""For one service in one time bucket. The rest, such as URLs with ids in them, share a row."""

_KEYS = [
    column(
        "grain",
        pa.string(),
        "`minute` or `hour`, a slash, then `total`, `service` or `operation`. Every span is "
        "counted once in each of the six, so always filter on this column.",
        nullable=False,
    ),
    column("time", TIMESTAMP, "The start of the minute or hour.", nullable=False),
    *(column(name, pa.string(), "As in `trace_spans`; null in a total.") for name in _SERVICE),
    column("span_name", pa.string(), "Null but for an operation, and in its overflow row."),
    column("span_kind", pa.int32(), "Null but for an operation."),
    column("status_code", pa.int32(), "Null but for an operation."),
    column("overflow", pa.bool_(), f"The row holds a service's names past {MAX_SPAN_NAMES}."),
]

SPAN_METRICS = Table(
    name="span_metrics",
    description="Counts, errors and duration histograms of spans, by minute and by hour. "
    "Rows with one key add up.",
    schema=pa.schema([*_KEYS, *MEASURES, partition_date("partition_date", "time")]),
    time_column="time",
    upstream=("trace_spans",),
    written_by="derive",
    profile=WriterProfile(
        version=2,
        reason="A dashboard reads one grain, which has row groups of its own, so a day of it is "
        "one small range read however many spans it stands for. Within a grain, so has each busy "
        "service, whose dashboard then decodes no other's histograms.",
        sort_by=("grain", "service_name", "time"),
        large_runs_apart=("grain", "service_name"),
        row_group_bytes=2**19,
        row_group_rows=8192,
        row_group_break="grain",
        target_file_rows=1_000_000,
        statistics=("grain", "service_name", "time"),
        encodings=(("histogram_buckets.list.element", "DELTA_BINARY_PACKED"),),
    ),
    maintenance=MaintenancePolicy(
        reason="Each derive run appends only what its new spans add, so a late span costs one "
        "row. Compaction adds those rows together.",
        merge=Merge.SUM,
        key=tuple(field.name for field in _KEYS),
    ),
)
