"""The spans' attributes, laid out by key, so that a question reads only the keys that it names."""

from enum import IntEnum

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

LONGEST_VALUE = 256
"""In bytes. Of a longer value, such as a prompt, the index holds only which spans have it."""

INDEXED_COLUMNS = (
    "service_name",
    "service_namespace",
    "service_version",
    "service_instance_id",
    "deployment_environment",
    "span_name",
    "span_kind",
    "status_code",
    "scope_name",
    "scope_version",
)
"""The columns of `trace_spans` that the index holds too."""

GROUPED_SCOPES = ("resource", "scope")
"""Their attributes repeat from span to span, so their entries list groups instead of rows. A
*group* is the spans of one file that agree in these attributes and in `INDEXED_COLUMNS`."""


class Section(IntEnum):
    """What an entry of the index holds. These numbers are stored."""

    VALUES = 0
    """A distinct value. If many spans have it, their numbers are under `FREQUENT_VALUES`, so that
    testing a key's values reads no more for a million spans than for a thousand."""
    IRREGULAR_VALUES = 1
    """A value that an equality cannot find by its text, and so always tests: an array or a map,
    or a number that another tool spelled its own way. An array of one plain string is regular."""
    LONG_VALUES = 2
    """The spans whose value was left out."""
    FREQUENT_VALUES = 3
    COLUMNS = 4
    """A value of the column that `key` names, and the groups that have it."""
    GROUPS = 5
    """Each span's group, in `by_row`. `value` is the number of the first of those rows."""
    START_SECONDS = 6
    """As `GROUPS`, for the second of the day in which each span starts."""
    KEYS = 7
    """An attribute's key, in `value`."""


_NUMBERS = pa.list_(pa.int32())

ATTRIBUTE_INDEX = Table(
    name="attribute_index",
    description="For each compacted file of spans, which of its rows have each attribute value.",
    schema=pa.schema(
        [
            column("key", pa.string(), "The attribute's key.", nullable=False),
            column(
                "section",
                pa.int32(),
                "0 a value, 1 an array, a map or an unusually spelled number, 2 values too long to "
                "index, 3 the `numbers` of a frequent value, 4 a value of the span column `key`, "
                "5 each span's group, 6 each span's second of the day, 7 the name of a key.",
                nullable=False,
            ),
            column("value", pa.string(), "As the span holds it.", nullable=False),
            column("scope", pa.string(), "`span`, `resource`, `scope`, `event` or `link`."),
            column("type", pa.string(), "The value's letter, as in `attribute_types`."),
            column("span_file", pa.int64(), "A hash of the span file's path.", nullable=False),
            column("spans", pa.int32(), "How many of that file's spans have the value."),
            column(
                "numbers",
                _NUMBERS,
                "Their row numbers. For a resource, a scope or a column, the numbers of their "
                "groups: spans that agree in all three.",
            ),
            column("by_row", _NUMBERS, "In sections 5 and 6, a number for each row from `value`."),
            column("span_day", TIMESTAMP, "The start of the span file's date.", nullable=False),
            partition_date("partition_date", "span_day"),
        ]
    ),
    time_column="span_day",
    written_by="index",
    upstream=("trace_spans",),
    profile=WriterProfile(
        version=1,
        reason="A key is adjacent rows, in the order of its values. So any test of a key is one "
        "range read, and statistics lead an equality to one small row group.",
        sort_by=("key", "section", "value"),
        row_group_rows=8192,
        row_group_bytes=2**20,
        target_file_rows=2_000_000,
        target_file_bytes=128 * 2**20,
        large_runs_apart=("key", "section"),
        statistics=("key", "section", "value", "span_file", "span_day"),
        abridged_in_log=("value",),
        encodings=(
            ("value", "DELTA_BYTE_ARRAY"),
            ("numbers.list.element", "DELTA_BINARY_PACKED"),
        ),
    ),
    maintenance=MaintenancePolicy(
        reason="The `index` task adds each compacted span file, drops the entries of those that "
        "are gone, and merges a closed date, so that a search over weeks reads a range a day.",
        merge=Merge.INDEX,
        expires=False,
    ),
)
