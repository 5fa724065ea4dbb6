"""Dropping datasets, and deleting their rows."""

from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from trace_platform.datasets import registry
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.maintenance.erasure.datasets import delete_rows, drop_dataset
from trace_platform.maintenance.runner import TaskOptions, needs, run_task, run_tasks
from trace_platform_tests.datasets.orders import NAME, TABLE, URL, add, make, stored
from trace_platform_tests.maintenance.lakes import NO_GRACE, later, on_disk
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import metric

REGISTRY = "dataset_registry"


def test_rows_are_deleted_and_a_dataset_is_dropped_over_http(serve):
    client, other = serve(), serve()
    lake = client.platform.lake
    make(lake, partition_by=["region"])
    add(lake)
    eventually(lambda: other.get(URL).status_code == 200)
    waits = metric("snapshot_refreshes_total", origin="request")
    north = {"where": ["region=north", "total < 2"]}

    assert client.delete(f"{URL}/rows").status_code == 400
    assert client.delete(f"{URL}/rows", params=north | {"dry_run": True}).json()["rows"] == 1
    assert client.delete(URL, params={"dry_run": True}).json()["rows"] == 3
    assert client.delete(f"{URL}/rows", params=north).json()["rows"] == 1
    assert [row["order_id"] for row in stored(lake)] == ["b", "c"]
    assert client.delete(f"{URL}/rows", params={"all": True}).json()["rows"] == 2
    add(lake)
    assert client.delete(URL).json()["rows"] == 3

    assert client.get("/v1/datasets").json() == {"datasets": []}
    assert client.delete(URL).status_code == 404
    assert client.post("/v1/sql", json={"query": f"SELECT * FROM {NAME}"}).status_code == 400
    assert other.post(f"{URL}/rows", json=[{"order_id": "late"}]).status_code == 404
    eventually(lambda: other.get(URL).status_code == 404)
    assert client.delete("/v1/scores?id=none").json() == {"deleted": 0}
    assert metric("snapshot_refreshes_total", origin="request") == waits  # It has an alert.


def test_a_dropped_name_takes_other_columns_and_a_stale_writer_cannot_use_the_old(connect):
    lake, stale = connect().lake, connect().lake
    make(lake, partition_by=["region"])
    add(stale, key="first")
    drop_dataset(lake, NAME, TaskOptions())

    assert make(lake, pa.schema({"order_id": pa.int64()})).outcome == "created"
    with pytest.raises(InvalidInputError):
        add(stale, key="first")
    add(stale, [{"order_id": 7}], key="first")

    list(run_tasks(lake, "all", TABLE, TaskOptions(thorough=True)))
    assert stored(lake, ["order_id"]) == [{"order_id": 7}]
    outside = pl.read_delta(f"{lake.store.url}/{TABLE}")
    assert (outside["order_id"].to_list(), "region" in outside.columns) == ([7], False)


def test_a_dropped_datasets_files_and_log_go_once_nobody_reads_them(connect):
    lake, reader = connect(**NO_GRACE).lake, connect().lake
    make(lake)
    add(reader)
    reader.catalog.heartbeat()
    with reader.catalog.reading():
        drop_dataset(lake, NAME, TaskOptions())
        registry.refresh_registered(reader.datasets, "maintenance")
        reader.catalog.heartbeat()
        run_task(lake, "vacuum", REGISTRY)
        assert on_disk(lake, table=TABLE)
    reader.catalog.heartbeat()

    assert run_task(lake, "vacuum", REGISTRY).details["dropped_datasets_cleared"] == [TABLE]

    assert not on_disk(lake, table=TABLE)
    with pytest.raises(NotFoundError):
        registry.find(reader.catalog, NAME)
    run_task(lake, "checkpoint", REGISTRY)
    assert not needs(lake, "checkpoint", REGISTRY)
    next_week = connect(clock=later(days=7)).lake
    assert needs(next_week, "checkpoint", REGISTRY)
    run_task(next_week, "checkpoint", REGISTRY)
    assert not any(b"order_id" in lake.store.get(each.key) for each in lake.store.list(TABLE))


def test_conditions_follow_each_columns_type_and_doubtful_ones_are_refused(lake):
    kinds = {"text": pa.string(), "n": pa.int8(), "big": pa.decimal128(20, 0), "on": pa.date32()}
    kinds |= {"at": pa.timestamp("us", "UTC"), "ok": pa.bool_(), "tags": pa.list_(pa.string())}
    make(lake, pa.schema(kinds))
    full = {"text": "a and b=c", "n": 3, "big": str(Decimal(2**64 - 1)), "on": "2025-03-10"}
    batch = add(lake, [full | {"at": "2025-03-10T12:00:00Z", "ok": True}, {"text": ""}]).batch_id

    def count(*where):
        return delete_rows(lake, NAME, where, TaskOptions(dry_run=True)).rows

    for one in (
        *('text="a and b=c"', 'text=""', "text != ''", "n>=3", "n is null", f"big={2**64 - 1}"),
        *("on<2025-03-11", "at=2025-03-10T13:00:00+01:00", "ok=true"),
    ):
        assert count(one) == 1, one
    assert (count("n!=3"), count(f"insert_batch_id={batch}", "inserted_at>now-1h")) == (0, 2)
    for bad in ("text!=a and n=3", "text==a", "text<>a", "text=", "n=300", "tags=a", "x=1", "n"):
        with pytest.raises(InvalidInputError):
            count(bad)
    assert delete_rows(lake, NAME, ["ok=true", "inserted_at>now-1h"], TaskOptions()).rows == 1
    assert stored(lake, ["text"]) == [{"text": ""}]
