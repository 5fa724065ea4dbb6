"""Other engines read what we write, and we read what they append."""

from datetime import date

import deltalake
import polars as pl
import pyarrow as pa
import pytest

from trace_platform.errors import IncompatibleError
from trace_platform.ingest.decode import decode
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.delta.files import UNVERSIONED
from trace_platform.storage.format import FORMAT_PROPERTY, OLDEST_READER_PROPERTY
from trace_platform_tests.spans import (
    DAY,
    NOON,
    by_trace,
    ingest,
    looked_up,
    payload,
    span,
    trace_id,
)

A, B = trace_id("a"), trace_id("b")


@pytest.fixture
def path(lake):
    root = span(A, id=1, start=NOON + 123_456, attributes={"http.route": "/cart", "n": 1})
    ingest(lake, [root, span(A, parent=1, start=NOON + DAY, attributes=[("k", 1), ("k", 2)])])
    return f"{lake.store.url}/trace_spans"


def test_polars_reads_every_row(path):
    frame = pl.read_delta(path).sort("start_time")
    assert frame["parent_span_id"].to_list() == [None, "0000000000000001"]
    assert frame["partition_date"].to_list() == [date(2025, 3, 10), date(2025, 3, 11)]


def test_deltalake_prunes_by_our_statistics_and_indexes_attributes(path):
    table = deltalake.DeltaTable(path)
    assert (table.protocol().min_reader_version, table.protocol().min_writer_version) == (1, 2)
    rows = (
        deltalake.QueryBuilder()
        .register("t", table)
        .execute(
            "SELECT attributes['http.route'] AS route, attributes['n'] AS n FROM t "
            f"WHERE trace_id = '{A}' AND start_time = '2025-03-10T12:00:00.000123Z'"
        )
    )
    assert pa.table(rows.read_all()).to_pylist() == [{"route": "/cart", "n": "1"}]


def test_clickhouse_reads_every_row(path, monkeypatch):
    monkeypatch.chdir(path)
    chdb = pytest.importorskip("chdb")
    result = chdb.query(
        f"SELECT count(), max(attributes['http.route']) FROM deltaLakeLocal('{path}')"
    )
    assert str(result).strip() == '2,"/cart"'


def test_a_checkpoint_by_deltalake_keeps_all_that_we_record(path, lake, connect):
    deltalake.DeltaTable(path).create_checkpoint()
    ingest(lake, [span(B)])

    def described(opened):
        snapshot = opened.catalog.snapshot("trace_spans")
        files = {
            f.path: (f.version, f.tail_bytes, f.min_max, f.day, f.rows) for f in snapshot.files()
        }
        return snapshot.version, snapshot.properties, files

    assert described(connect().lake) == described(lake)


def test_rows_appended_by_another_tool_are_found(path, lake):
    theirs = [span(B, attributes={"k": [1]}, events=[{"name": "e"}])]
    rows = decode([payload(theirs)]).spans.append_column("partition_date", [[date(2025, 3, 10)]])
    deltalake.write_deltalake(path, rows, mode="append")
    snapshot = lake.catalog.handle("trace_spans").refresh("background")
    assert max(file.version for file in snapshot.files()) == UNVERSIONED
    assert looked_up(lake, B) == by_trace(payload(theirs))
    assert find_trace(lake.catalog, lake.spans, B).outcome == "fallback"


def test_a_newer_format_is_refused_unless_it_allows_this_release(path, connect):
    def mark(**properties):
        deltalake.DeltaTable(path).alter.set_table_properties(properties, raise_if_not_exists=False)

    mark(**{FORMAT_PROPERTY: "2"})
    assert len(find_trace(connect().lake.catalog, connect().lake.spans, A).spans) == 2
    mark(**{OLDEST_READER_PROPERTY: "2"})
    with pytest.raises(IncompatibleError, match=r"format version 2.*Upgrade"):
        connect()


def test_a_file_with_string_views_is_read(lake):
    theirs = [span(trace_id(n)) for n in range(600)]
    rows = decode([payload(theirs)]).spans
    rows = rows.set_column(0, "trace_id", rows["trace_id"].cast(pa.string_view()))
    rows = rows.append_column("partition_date", [[date(2025, 3, 10)] * 600])
    deltalake.write_deltalake(f"{lake.store.url}/trace_spans", rows, mode="append")
    lake.catalog.handle("trace_spans").refresh("background")
    assert looked_up(lake, trace_id(5)) == by_trace(payload(theirs[5:6]))
