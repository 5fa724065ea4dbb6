"""Healthy lakes for faults to be planted in."""

import time
from pathlib import Path

import pyarrow as pa

from trace_platform.datasets.inserts import insert
from trace_platform.datasets.registry import register
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.tables.datasets import define
from trace_platform.workloads.traffic.generator import Traffic
from trace_platform_tests.spans import MINUTE, ingest

DATASET = "datasets/shop/sales/orders"


def add_traffic(lake, commits=2, traces=40, ago=5 * MINUTE):
    traffic, start = Traffic(ago), time.time_ns() - ago
    for _ in range(commits):
        ingest(lake, traffic.request(start, start + 2 * MINUTE, traces=traces))


def add_orders(lake):
    columns = pa.schema([("order_id", pa.string()), ("paid", pa.bool_()), ("region", pa.string())])
    register(lake.datasets, define("shop.sales.orders", columns, ["region"]))
    insert(
        lake.datasets, "shop.sales.orders", b'[{"order_id": "1", "region": "eu"}, {"paid": true}]'
    )


def maintain(lake, task="all"):
    list(run_tasks(lake, task, options=TaskOptions(thorough=True)))


def set_properties(lake, table, **properties):
    snapshot = lake.catalog.snapshot(table)
    named = {f"trace_platform.{name}": value for name, value in properties.items()}
    metadata = snapshot.metadata | {"configuration": snapshot.properties | named}
    lake.catalog.handle(table).log.write(snapshot.version + 1, [{"metaData": metadata}])


def replace_rows(lake, table, change):
    """Puts `change(rows)` in place of a table's rows, through the one writer."""
    snapshot = lake.catalog.snapshot(table)
    files = writer.write(lake.store, snapshot.table, change(lake.scanner.scan(snapshot)))
    lake.catalog.handle(table).commit(
        CommitRequest(operation="WRITE", add=files, remove=[*snapshot.files()])
    )


def stored_objects(lake):
    return sorted(Path(lake.store.url).rglob("*"))
