"""A sample dataset."""

import orjson
import pyarrow as pa

from trace_platform.datasets.inserts import insert
from trace_platform.datasets.registry import register
from trace_platform.tables.datasets import define

NAME = "shop.sales.orders"
TABLE = "datasets/shop/sales/orders"
URL = f"/v1/datasets/{NAME}"
COLUMNS = pa.schema(
    [pa.field("order_id", pa.string(), False), ("region", pa.string()), ("total", pa.float64())]
)
JSON_SCHEMA = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string"},
        "region": {"type": "string"},
        "total": {"type": "number"},
    },
    "required": ["order_id"],
}
ROWS = [
    {"order_id": "a", "region": "north", "total": 1.5},
    {"order_id": "b", "region": "south", "total": None},
    {"order_id": "c", "region": "north", "total": 4.5},
]


def make(lake, columns=COLUMNS, partition_by=(), name=NAME):
    return register(lake.datasets, define(name, columns, partition_by))


def add(lake, rows=ROWS, name=NAME, **options):
    return insert(lake.datasets, name, orjson.dumps(rows), **options)


def stored(lake, columns=COLUMNS.names):
    snapshot = lake.catalog.handle(TABLE).refresh("background")
    return lake.scanner.scan(snapshot, columns=columns).sort_by(columns[0]).to_pylist()
