import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from trace_platform.datasets import registry
from trace_platform.errors import ConflictError, TooLargeError, UnavailableError
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform_tests.datasets.orders import (
    COLUMNS,
    JSON_SCHEMA,
    NAME,
    ROWS,
    TABLE,
    URL,
    add,
    make,
    stored,
)
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import metric

GROWN = COLUMNS.append(pa.field("coupon_id", pa.string()))


def test_registering_again_commits_nothing(lake):
    assert make(lake).outcome == "created"
    versions = {name: handle.snapshot.version for name, handle in lake.catalog.handles.items()}
    assert make(lake, JSON_SCHEMA).outcome == "unchanged"
    assert make(lake, pa.schema(reversed(list(COLUMNS)))).outcome == "unchanged"
    assert {
        name: handle.snapshot.version for name, handle in lake.catalog.handles.items()
    } == versions


def test_an_added_column_is_null_in_older_rows_for_us_and_for_polars(lake):
    make(lake)
    add(lake, ROWS[:1])
    assert make(lake, GROWN).outcome == "changed"
    add(lake, [{"order_id": "z", "coupon_id": "half"}])
    expected = [{"order_id": "a", "coupon_id": None}, {"order_id": "z", "coupon_id": "half"}]
    assert stored(lake, ["order_id", "coupon_id"]) == expected
    path = f"{lake.store.url}/{TABLE}"
    assert pl.read_delta(path).sort("order_id")["order_id", "coupon_id"].to_dicts() == expected
    assert DeltaTable(path).protocol()[:2] == (1, 2)


def test_datasets_survive_the_loss_of_postgres(connect):
    lake = connect().lake
    make(lake, partition_by=["region"])
    table = make(lake, GROWN, ["region"]).table
    add(lake)
    fresh = connect(postgres_schema=f"empty_{uuid.uuid4().hex}").lake
    assert registry.datasets(fresh.catalog) == [table]
    assert stored(fresh) == ROWS


def test_maintenance_that_started_earlier_keeps_a_new_column_and_every_registration(connect):
    make(lake := connect().lake)
    add(lake, ROWS[:1])
    earlier = connect().lake
    table = make(lake, GROWN).table
    add(lake, [{"order_id": "z", "coupon_id": "half"}])
    for task in ("compact", "checkpoint"):
        reports = run_tasks(earlier, task, options=TaskOptions(thorough=True))
        assert {TABLE, "dataset_registry"} <= {r.table for r in reports if r.status == "done"}
    fresh = connect().lake
    assert registry.datasets(fresh.catalog) == [table]
    assert stored(fresh, ["coupon_id"]) == [{"coupon_id": "half"}, {"coupon_id": None}]
    make(fresh, GROWN.append(pa.field("note", pa.string())))
    frame = pl.read_delta(f"{lake.store.url}/{TABLE}").sort("order_id")
    assert frame["coupon_id", "note"].rows() == [(None, None), ("half", None)]


def test_of_rival_registrations_exactly_one_wins(connect):
    lakes = [connect().lake for _ in range(4)]
    kinds = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]

    def attempt(lake, kind):
        make(lake, name=f"own.by.{kind}")
        try:
            return make(lake, pa.schema({"a": kind})).table
        except ConflictError:
            return None

    with ThreadPoolExecutor(4) as pool:
        [winner] = filter(None, pool.map(attempt, lakes, kinds))
    fresh = connect().lake
    assert len(registry.datasets(fresh.catalog)) == 5
    assert registry.find(fresh.catalog, NAME) == winner


def test_another_server_learns_of_a_dataset_and_its_new_column_in_the_background(serve):
    first, second = serve(), serve()
    before = metric("snapshot_refreshes_total", origin="request")
    assert first.put(URL, json=JSON_SCHEMA).status_code == 201
    eventually(lambda: second.get(URL).is_success)
    assert first.put(URL, content=GROWN.serialize().to_pybytes()).json()["outcome"] == "changed"
    eventually(lambda: second.get(URL).json()["revision"] == 2)
    assert metric("snapshot_refreshes_total", origin="commit")
    assert metric("snapshot_refreshes_total", origin="request") == before


def test_a_writer_need_not_wait_to_hear_of_a_dataset_or_column(connect):
    registrar, writer = connect().lake, connect().lake
    make(registrar)
    add(writer, ROWS[:1])
    make(registrar, GROWN)
    add(writer, [{"order_id": "z", "coupon_id": "half"}])
    assert stored(registrar, ["coupon_id"]) == [{"coupon_id": "half"}, {"coupon_id": None}]


def test_looking_for_new_datasets_costs_no_request_when_there_are_none(on_s3, lake, proxy):
    make(lake)
    proxy.reset()
    registry.open_registered(lake.datasets)
    assert proxy.counts().total == 0


def test_the_next_insert_finishes_a_registration_that_crashed(connect, monkeypatch):
    lake = connect().lake
    make(lake)
    with monkeypatch.context() as crash:
        crash.setattr(registry, "publish_columns", lambda *_: None)
        make(lake, GROWN)
    path = f"{lake.store.url}/{TABLE}"
    assert "coupon_id" not in pl.scan_delta(path).collect_schema()
    add(connect().lake, [{"order_id": "z", "coupon_id": "half"}])
    assert pl.read_delta(path)["coupon_id"].to_list() == ["half"]


def test_a_registered_table_that_was_never_made_is_made_by_the_next_insert(connect):
    lake = connect().lake
    make(lake)
    shutil.rmtree(f"{lake.store.url}/{TABLE}")
    later = connect().lake
    assert TABLE not in later.catalog.handles
    add(later)
    assert stored(later) == ROWS


def test_a_dataset_that_another_tool_spoiled_does_not_stop_the_rest(connect):
    lake = connect().lake
    make(lake)
    make(lake, name="still.here.too")
    lake.catalog.handle(TABLE).log.write(
        1, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7}}]
    )
    later = connect().lake
    assert [table.dataset.name for table in registry.datasets(later.catalog)] == ["still.here.too"]
    with pytest.raises(UnavailableError, match="not open"):
        registry.find(later.catalog, NAME)


def test_the_number_of_datasets_is_limited(connect):
    lake = connect(max_datasets=1).lake
    make(lake)
    assert make(lake, GROWN).outcome == "changed"
    with pytest.raises(TooLargeError, match="MAX_DATASETS"):
        make(lake, name="one.too.many")
