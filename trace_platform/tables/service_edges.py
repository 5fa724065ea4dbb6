"""Calls between services, rolled up."""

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

ONE_ENDED = "/one_ended"
"""Ends the grains of calls of which only one end sent a span. A release of format 1 reads only the
plain grains. It would count such a call a second time when the other end's span came."""
UNLINKED = "/unlinked"
"""Ends the grains that count spans whose caller is unknown because their trace is too large."""
NAMED_SERVICE = "named_service"

_KEYS = [
    column(
        "grain",
        pa.string(),
        "Every call is counted once by minute and once by hour, so always filter on this column. "
        "`minute` and `hour` count the calls whose two ends both sent a span, and "
        "`minute/one_ended` and `hour/one_ended` the others. "
        "`minute/unlinked` and `hour/unlinked` count spans past `MAX_LINKED_SPANS` whose caller is "
        "unknown.",
        nullable=False,
    ),
    column("time", TIMESTAMP, "The minute or hour in which the call began.", nullable=False),
    column("source", pa.string(), "The calling service, or the queue that a consumer read."),
    column("target", pa.string(), "The called service, or the peer that the calling span names."),
]
_MORE_KEYS = [
    column("source_kind", pa.string(), "`service` or `queue`."),
    column(
        "target_kind",
        pa.string(),
        f"`service`, `database`, `queue` or `external`. `{NAMED_SERVICE}` is a service that sent "
        "no span for the call, under the name that its caller gave it.",
    ),
    column("source_environment", pa.string(), "The calling span's `deployment_environment`."),
    column("target_environment", pa.string(), "The called span's `deployment_environment`."),
]
ENDS = ("source", "target", *(field.name for field in _MORE_KEYS))
"""The columns that describe the two ends of a call."""

SERVICE_EDGES = Table(
    name="service_edges",
    description="Calls between services and their peers, by minute and by hour. Rows with one key "
    "add up, and a correction has negative counts.",
    schema=pa.schema([*_KEYS, *MEASURES, partition_date("partition_date", "time"), *_MORE_KEYS]),
    time_column="time",
    upstream=("trace_spans",),
    written_by="derive",
    format_version=2,
    profile=WriterProfile(
        version=2,
        reason="The graph of a day is one small range read of the hourly grain.",
        sort_by=("grain", "time", "source", "target"),
        row_group_rows=16_384,
        row_group_break="grain",
        target_file_rows=1_000_000,
        statistics=("grain", "time"),
        encodings=(("histogram_buckets.list.element", "DELTA_BINARY_PACKED"),),
    ),
    maintenance=MaintenancePolicy(
        reason="Each derive run appends the change in the traces that it touches. Compaction adds "
        "those rows together.",
        merge=Merge.SUM,
        key=tuple(field.name for field in (*_KEYS, *_MORE_KEYS)),
    ),
)
