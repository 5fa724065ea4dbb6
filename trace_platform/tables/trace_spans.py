"""Every span, with every OTLP field."""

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

ATTRIBUTES = pa.map_(pa.string(), pa.string())
EVENT = pa.struct(
    [
        ("offset_ns", pa.int64()),
        ("name", pa.string()),
        ("attributes", ATTRIBUTES),
        ("attribute_types", pa.string()),
        ("dropped_attributes", pa.int64()),
    ]
)
LINK = pa.struct(
    [
        ("trace_id", pa.string()),
        ("span_id", pa.string()),
        ("trace_state", pa.string()),
        ("flags", pa.int64()),
        ("attributes", ATTRIBUTES),
        ("attribute_types", pa.string()),
        ("dropped_attributes", pa.int64()),
    ]
)

KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")
"""The names of `span_kind`'s and `status_code`'s numbers."""
STATUS_ERROR = 2
UNKNOWN_SERVICE = "unknown_service"
CANARY_SERVICE = "trace-platform-canary"
CANARY_DAY = 1
"""In days since 1970. The gate's canary spans start on it, and only a lookup or SQL shows them."""

# A read covers the first to the last column that it needs, so the small, much-used ones lead.
_SCHEMA = pa.schema(
    [
        column("trace_id", pa.string(), "32 lower-case hex digits.", nullable=False),
        column("span_id", pa.string(), "16 lower-case hex digits.", nullable=False),
        column("parent_span_id", pa.string(), "Hex; null for a root."),
        column("service_name", pa.string(), f"`service.name`, or `{UNKNOWN_SERVICE}`."),
        column("service_namespace", pa.string(), "`service.namespace`."),
        column("service_version", pa.string(), "`service.version`."),
        column("service_instance_id", pa.string(), "`service.instance.id`."),
        column(
            "deployment_environment",
            pa.string(),
            "`deployment.environment.name`, or the older `deployment.environment`.",
        ),
        column("span_name", pa.string(), "The operation."),
        column("span_kind", pa.int32(), "1 internal, 2 server, 3 client, 4 producer, 5 consumer."),
        column("start_time", TIMESTAMP, "The start, cut to the microsecond.", nullable=False),
        column("start_time_nanos", pa.int32(), "The nanoseconds cut from `start_time`: 0 to 999."),
        column("duration_ns", pa.int64(), "End less start; negative if it was sent so."),
        column("status_code", pa.int32(), "0 unset, 1 ok, 2 error."),
        COMMIT_VERSION,
        column("status_message", pa.string(), "Null if the span had no status."),
        column("attributes", ATTRIBUTES, "Each value as text, in the order sent."),
        column(
            "attribute_types",
            pa.string(),
            "A letter for each attribute: `s` string, `i` integer, `d` double, `b` boolean, "
            "`y` bytes as base64, `j` array or map as plain JSON, `x` array or map as OTLP/JSON "
            "(where plain JSON would lose something), `e` empty, `n` no value.",
        ),
        column("resource_attributes", ATTRIBUTES, "The resource's attributes."),
        column("resource_attribute_types", pa.string(), "Null if the span had no resource."),
        column("scope_name", pa.string(), "Null if the span had no instrumentation scope."),
        column("scope_version", pa.string(), "The scope's version."),
        column("scope_attributes", ATTRIBUTES, "The scope's attributes."),
        column("scope_attribute_types", pa.string(), "As `attribute_types`."),
        column("events", pa.list_(EVENT), "`offset_ns` is the time since the span's start."),
        column("links", pa.list_(LINK), "Links to other spans."),
        column("trace_state", pa.string(), "The W3C `tracestate`."),
        column("flags", pa.int64(), "The W3C trace flags and OTLP's remote bits."),
        column(
            "other_fields",
            pa.string(),
            "A JSON object of OTLP's remaining fields, where set: schema URLs, entity references "
            "and the counts of dropped attributes, events and links.",
        ),
        partition_date("partition_date", "start_time"),
    ]
)

TRACE_SPANS = Table(
    name="trace_spans",
    description="Every span, with every OTLP field.",
    schema=_SCHEMA,
    time_column="start_time",
    written_by="ingest",
    profile=WriterProfile(
        version=3,
        reason="A trace is adjacent rows of one small row group, so a lookup is one range read. "
        "Blooms rule out files that overlap in time, and row groups that lack a service or an "
        "operation. Attributes are found through `attribute_index`.",
        sort_by=("trace_id", "service_name", "span_name", "start_time"),
        row_group_rows=4096,
        target_file_rows=500_000,
        statistics=(
            "trace_id",
            "start_time",
            "commit_version",
            "service_name",
            "duration_ns",
            "status_code",
        ),
        bloom_filters=("trace_id", "service_name", "span_name"),
        encodings=(
            ("trace_id", "DELTA_LENGTH_BYTE_ARRAY"),
            ("span_id", "DELTA_LENGTH_BYTE_ARRAY"),
            ("parent_span_id", "DELTA_LENGTH_BYTE_ARRAY"),
            ("start_time", "PLAIN"),
            ("start_time_nanos", "PLAIN"),
            # BYTE_STREAM_SPLIT would be smaller, but not every engine reads it for integers.
            ("duration_ns", "PLAIN"),
            ("events.list.element.offset_ns", "DELTA_BINARY_PACKED"),
        ),
        # Appended files keep their dictionaries and blooms: they cost little, and queries use them.
        appended_codec_level=1,
    ),
    maintenance=MaintenancePolicy(
        reason="Ingest adds a small file with each commit, and senders retry. Files of one hour "
        "let a trace's bounds pick a single file.",
        merge=Merge.DISTINCT,
        key=("trace_id", "span_id", "start_time"),
        file_span="hour",
    ),
)
