"""Lakes in the states that Dagster reacts to."""

import time

import pyarrow as pa

from trace_platform.datasets.registry import register
from trace_platform.tables.datasets import define
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.spans import HOUR, ingest, span, trace_id

SMALL_FILES = TRACE_SPANS.maintenance.compact_min_files + 2


def add_small_files(lake):
    start = time.time_ns() // HOUR * HOUR
    for number in range(SMALL_FILES):
        ingest(lake, [span(trace_id(number), start=start + number)])


def add_dataset(lake, name="shop.sales.orders", *columns):
    schema = pa.schema([("order_id", pa.string()), *((c, pa.int64()) for c in columns)])
    return register(lake.datasets, define(name, schema, (), "")).table


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}
