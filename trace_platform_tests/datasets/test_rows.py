import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trace_platform import times
from trace_platform.datasets.inserts import insert
from trace_platform.datasets.queries import DatasetPreview, DatasetStatistics
from trace_platform.errors import ConflictError, InvalidInputError, TooLargeError
from trace_platform.maintenance.runner import TaskOptions, run_task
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


def parquet(rows):
    pq.write_table(rows, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def arrow(rows):
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as stream:
        stream.write(rows)
    return sink.getvalue().to_pybytes()


def compact(lake):
    return run_task(lake, "compact", TABLE, TaskOptions(thorough=True))


def test_every_format_goes_in_over_http(client):
    client.put(URL, json=JSON_SCHEMA, params={"partition_by": "region"})
    table = pa.Table.from_pylist(ROWS)
    csv = b"Order ID;Region;Total\na;north;1,5\nb;south;\nc;north;4,5\n"
    bodies = [json.dumps(ROWS), csv, arrow(table), parquet(table)]
    answers = [client.post(f"{URL}/rows", content=body).json() for body in bodies]
    assert [answer["rows"] for answer in answers] == [3] * 4
    assert stored(client.platform.lake) == [row for row in ROWS for _ in bodies]

    newest = client.get(f"{URL}/preview", params={"limit": 3}).json()["rows"]
    assert {(row["insert_batch_id"], row["inserted_at"]) for row in newest} == {
        (answers[-1]["batch_id"], answers[-1]["inserted_at"])
    }
    [listed] = client.get("/v1/datasets").json()["datasets"]
    assert (listed["name"], listed["rows"], listed["partition_by"]) == (NAME, 12, ["region"])
    stats = client.get(f"{URL}/stats").json()
    assert (stats["rows"], stats["files"]) == (12, 8)
    assert stats["columns"][1:3] == [
        {"name": "region", "type": "string", "nulls": 0, "min": "north", "max": "south"}
        | {"mean": None},
        {"name": "total", "type": "double", "nulls": 4, "min": "1.5", "max": "4.5", "mean": 3},
    ]


def test_refusals_over_http_name_their_cause_and_write_nothing(client):
    assert client.post(f"{URL}/rows", json=ROWS).status_code == 404
    assert client.put("/v1/datasets/a.b.%2E%2E", json=JSON_SCHEMA).status_code == 400
    assert client.put(URL, content=b"{").status_code == 400
    client.put(URL, json=JSON_SCHEMA)
    bad = client.post(f"{URL}/rows", json=[*ROWS, {"order_id": "d", "total": "lots"}])
    assert bad.status_code == 400
    assert bad.json()["detail"].startswith("Row 4")
    assert "total" in bad.json()["detail"]
    extra = [ROWS[0] | {"colour": "red"}]
    assert client.post(f"{URL}/rows", json=extra).status_code == 400
    assert client.get(f"{URL}/preview").json()["rows"] == []
    assert client.get(f"{URL}/stats").json()["rows"] == 0
    assert client.post(f"{URL}/rows?ignore_unknown_columns=true", json=extra).json()["rows"] == 1
    assert client.put(URL, json=JSON_SCHEMA, params={"partition_by": "region"}).status_code == 409
    keyed = {"Idempotency-Key": "k"}
    assert client.post(f"{URL}/rows", json=ROWS, headers=keyed).is_success
    assert client.post(f"{URL}/rows", json=ROWS[:1], headers=keyed).status_code == 409


def test_every_type_comes_back_and_polars_reads_it(platform):
    row = {
        "id": 2**63 - 1,
        "größe-1": 2**64 - 1,
        "small": -3,
        "Flag": True,
        "ratio": 0.5,
        "price": Decimal("12.34"),
        "at": datetime(1, 1, 1, 0, 0, 0, 1, tzinfo=UTC),
        "day": date(9999, 12, 31),
        "blob": b"\0\xff",
        "lines": [{"sku": "x", "sizes": [1, None]}],
    }
    kinds = {"größe-1": pa.uint64(), "small": pa.int8(), "ratio": pa.float32()}
    schema = pa.schema(f.with_type(kinds.get(f.name, f.type)) for f in _inferred(row))
    lake = platform.lake
    make(lake, schema)
    insert(lake.datasets, NAME, parquet(pa.Table.from_pylist([row], schema)))
    assert stored(lake, schema.names) == [row]
    assert pl.read_delta(f"{lake.store.url}/{TABLE}").select(schema.names).to_dicts() == [row]
    columns = platform.engine.run(DatasetStatistics(name=NAME)).rows.to_pylist()
    assert [column["max"] for column in columns[:4]] == [
        str(2**63 - 1),
        str(2**64 - 1),
        "-3",
        "true",
    ]


def _inferred(row):
    return pa.Table.from_pylist([row | {"größe-1": 0}]).schema


def test_a_free_form_column_holds_json_text(lake):
    make(lake, {"properties": {"extra": {"type": "object"}}})
    add(lake, [{"extra": {"a": [1, None]}}, {"extra": "1"}, {"extra": None}])
    insert(lake.datasets, NAME, b'extra\n"[0.10, 100000000000000000000]"\nplain\n')
    expected = ['"1"', '"plain"', "[0.10,100000000000000000000]", '{"a":[1,null]}', None]
    assert [row["extra"] for row in stored(lake, ["extra"])] == expected
    for bad in (b"NaN", b"[" * 65 + b"]" * 65):
        with pytest.raises(InvalidInputError, match="column 'extra'"):
            insert(lake.datasets, NAME, b'{"extra": %s}' % bad)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_awkward_partition_values_come_back_and_stay_inside_the_table(place, request, connect):
    if place == "s3":
        request.getfixturevalue("on_s3")
    lake = connect().lake
    columns = pa.schema({"n": pa.int32(), "text": pa.string(), "on": pa.bool_(), "d": pa.date32()})
    make(lake, columns, ["text", "on", "d", "n"])
    texts = ["../../x", "a/b", "a_b", "a%2Fb", "a=b c", "雪\n", " ", "null", None]
    rows = [
        {"n": n - 2, "text": text, "on": n % 2 == 0, "d": date(2025, 1, n + 1)}
        for n, text in enumerate(texts)
    ]
    add(lake, rows)
    assert stored(lake, columns.names) == rows
    assert all(".." not in file.path for file in lake.catalog.snapshot(TABLE).files())
    frame = pl.read_delta(f"{lake.store.url}/{TABLE}")
    assert frame.select(columns.names).sort("n").to_dicts() == rows


@pytest.mark.parametrize("value", ["", "__HIVE_DEFAULT_PARTITION__", "x" * 257])
def test_a_partition_value_that_delta_cannot_keep_is_refused(lake, value):
    make(lake, partition_by=["region"])
    with pytest.raises(InvalidInputError, match="Row 2, column 'region'"):
        add(lake, [ROWS[0], ROWS[1] | {"region": value}])
    assert stored(lake) == []


def test_one_insert_is_limited_in_rows_and_partitions(connect):
    lake = connect(max_insert_partitions=1, max_insert_rows=3).lake
    make(lake, partition_by=["region"])
    with pytest.raises(TooLargeError, match="2 partitions"):
        add(lake)
    with pytest.raises(TooLargeError, match="3 rows"):
        add(lake, ROWS[:1] * 4)


def test_files_have_blooms_on_id_like_columns(lake):
    make(lake)
    add(lake)
    [file] = lake.catalog.snapshot(TABLE).files()
    group = pq.read_metadata(f"{lake.store.url}/{file.key}").row_group(0)
    chunks = map(group.column, range(group.num_columns))
    with_blooms = [chunk.path_in_schema for chunk in chunks if chunk.bloom_filter_offset]
    assert with_blooms == ["order_id", "insert_batch_id"]


def test_a_key_holds_across_compaction_a_new_column_and_a_restart(connect):
    lake = connect().lake
    make(lake, partition_by=["region"])
    first = add(lake, key="k")
    add(lake, key="other")
    assert compact(lake).files_after == 2
    make(lake, COLUMNS.append(pa.field("note", pa.string())), ["region"])
    later = connect().lake
    again = add(later, key="k")
    assert (again.replayed, again.batch_id) == (True, first.batch_id)
    assert again.inserted_at == first.inserted_at
    for other in (ROWS[:2], [], [*ROWS[:2], ROWS[2] | {"total": 4.6}]):
        with pytest.raises(ConflictError, match="other rows"):
            add(later, other, key="k")
    assert len(stored(later)) == 6


def test_racing_writers_with_one_key_insert_once(connect):
    make(connect().lake)
    lakes = [connect().lake for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda lake: add(lake, key="k"), lakes * 2))
    assert sorted(answer.replayed for answer in answers) == [False] + [True] * 5
    assert stored(lakes[0]) == ROWS


def test_a_writer_that_is_behind_still_sees_that_a_key_was_used(connect):
    make(first := connect().lake)
    behind = connect().lake
    add(first, key="k")
    assert add(behind, key="k").replayed
    assert stored(first) == ROWS


def test_a_key_is_free_again_after_its_window(connect):
    make(lake := connect().lake)
    add(lake, key="k")
    assert not add(connect(clock=lambda: times.now() + timedelta(days=8)).lake, key="k").replayed


def test_a_preview_reads_only_the_newest_rows(platform):
    lake = platform.lake
    make(lake, pa.schema({"n": pa.int64()}))
    for numbers in (range(40_000), range(40_000, 40_002)):
        insert(lake.datasets, NAME, arrow(pa.table({"n": numbers})))
    for _ in ("appended", "compacted"):
        rows = platform.engine.run(DatasetPreview(name=NAME, limit=4)).rows
        assert rows["n"].to_pylist() == [40_001, 40_000, 39_999, 39_998]
        compact(lake)


def test_the_commands_register_insert_and_show(deployment, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps(JSON_SCHEMA))
    assert "created" in deployment.run("datasets", "register", NAME, schema).stdout
    csv = "order_id|total\n\x1b[31ma|1,250\n"
    done = deployment.run("datasets", "insert", NAME, "-", "--decimal-mark", ",", stdin=csv)
    assert "Inserted 1 rows" in done.stdout
    shown = deployment.run("datasets", "preview", NAME).stdout
    assert "1.25" in shown
    assert "\x1b" not in shown
    assert "order_id" in deployment.run("datasets", "describe", NAME).stdout
    missing = deployment.run("datasets", "insert", NAME, tmp_path / "none.csv", expect=1)
    assert "Cannot read" in missing.stderr
