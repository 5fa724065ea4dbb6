"""Healthy lakes for faults to be planted in."""

import time
from pathlib import Path

import pyarrow as pa

from trace_platform.demo.traffic import Traffic
from trace_platform.ingest.datasets import insert
from trace_platform.lake import writer
from trace_platform.lake.catalog import register
from trace_platform.lake.handle import Change
from trace_platform.maintenance.tasks import TaskOptions, run_tasks
from trace_platform.tables.datasets import define
from trace_platform_tests.spans import MINUTE, ingest

DATASET = "datasets/shop/sales/orders"


def add_traffic(lake, commits=2, traces=40, ago=5 * MINUTE):
    traffic, start = Traffic(ago), time.time_ns() - ago
    for _ in range(commits):
        ingest(lake, traffic.request(start, start + 2 * MINUTE, traces=traces))


def add_orders(lake):
    columns = pa.schema([("order_id", pa.string()), ("paid", pa.bool_()), ("region", pa.string())])
    register(lake, define("shop.sales.orders", columns, ["region"]))
    insert(lake, "shop.sales.orders", b'[{"order_id": "1", "region": "eu"}, {"paid": true}]')


def maintain(lake, task="all"):
    list(run_tasks(lake, task, options=TaskOptions(thorough=True)))


def set_properties(lake, table, **properties):
    snapshot = lake.snapshot(table)
    named = {f"trace_platform.{name}": value for name, value in properties.items()}
    metadata = snapshot.metadata | {"configuration": snapshot.properties | named}
    lake.handle(table).log.write(snapshot.version + 1, [{"metaData": metadata}])


def replace_rows(lake, table, change):
    """Puts `change(rows)` in place of a table's rows, through the one writer."""
    snapshot = lake.snapshot(table)
    files = writer.write(lake.store, snapshot.table, change(lake.reader.scan(snapshot)))
    lake.handle(table).commit(Change(operation="WRITE", add=files, remove=[*snapshot.files()]))


def stored_objects(lake):
    return sorted(Path(lake.store.url).rglob("*"))
