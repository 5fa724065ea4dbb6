import json
from datetime import datetime

import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform_tests.spans import NOON, moment, post, span, trace_id

ORDERS = "shop.sales.orders"


class Order(BaseModel):
    number: int
    placed: datetime
    tags: list[str]


def test_a_dataset_takes_models_dictionaries_frames_and_files(api, tmp_path):
    empty = api.datasets.list()
    assert api.datasets.register(ORDERS, Order, description="Sold") == "created"
    assert api.datasets.register(ORDERS, Order.model_json_schema()) == "unchanged"
    orders = [Order(number=2**62 + n, placed=moment(NOON), tags=["a"]) for n in range(5)]
    rows = [order.model_dump() for order in orders]
    (file := tmp_path / "orders.jsonl").write_text(orders[4].model_dump_json())
    tables = pl.DataFrame(rows[2:3]), pa.Table.from_pylist(rows[3:4])
    for batch in (orders[:1], iter(rows[1:2]), *tables, file):
        assert api.datasets.insert(ORDERS, batch).rows == 1
    assert api.datasets.insert(ORDERS, []).rows == 0
    assert api.sql(f"SELECT number, placed, tags FROM {ORDERS} ORDER BY 1").to_dicts() == rows
    listed = api.datasets.list()
    assert listed.select("name", "description", "rows").rows() == [(ORDERS, "Sold", 5)]
    assert listed.schema == empty.schema
    assert api.datasets.columns(ORDERS)["name"][:3].to_list() == ["number", "placed", "tags"]


def test_a_key_writes_once_and_cannot_be_used_for_other_rows(api):
    api.datasets.register(ORDERS, pa.schema({"number": pa.int64()}))
    assert api.datasets.register(ORDERS, pl.Schema({"number": pl.Int64})) == "unchanged"
    tries = [api.datasets.insert(ORDERS, [{"number": 1}], idempotency_key="k") for _ in range(2)]
    assert [each.replayed for each in tries] == [False, True]
    with pytest.raises(ConflictError):
        api.datasets.insert(ORDERS, [{"number": 2}], idempotency_key="k")
    with pytest.raises(InvalidInputError, match="list of records"):
        api.datasets.insert(ORDERS, {"number": 2})


def test_scenarios_come_back_as_saved_and_an_empty_list_deletes_nothing(api):
    scenarios = [{"id": "a", "ask": "Why?"}, {"id": "b", "steps": [1, {"x": None}]}]
    assert api.scenarios.save("smoke", scenarios, id_field="id").saved == 2
    loaded = api.scenarios.load("smoke")
    assert [json.loads(text) for text in loaded["scenario"]] == scenarios
    api.scenarios.save("copy", loaded)
    assert api.scenarios.load("copy").equals(loaded)
    with pytest.raises(InvalidInputError):
        api.scenarios.delete("smoke", [])
    assert api.scenarios.delete("smoke", "a") == 1
    assert api.scenarios.delete("copy") == 2
    assert api.scenarios.list().select("collection", "scenarios").rows() == [("smoke", 1)]


def test_pending_pairs_are_acknowledged_as_they_came(client, api):
    [key, *_] = client.platform.settings.entity_attributes
    post(client, [span(trace_id(n), attributes={key: "support"}) for n in range(3)])
    pending = api.dispatch.pending("support")
    assert sorted(pending["trace_id"]) == sorted(map(trace_id, range(3)))
    post(client, [span(trace_id(0))])
    receipt = api.dispatch.acknowledge(pending)
    assert (receipt.acknowledged, [pair.trace_id for pair in receipt.grown]) == (2, [trace_id(0)])
    assert api.dispatch.entities(trace_id(1))["state"].to_list() == ["acknowledged"]
    assert api.dispatch.acknowledge(api.dispatch.pending()).acknowledged == 1
    left = api.dispatch.pending()
    assert (left.height, left.schema) == (0, pending.schema)
