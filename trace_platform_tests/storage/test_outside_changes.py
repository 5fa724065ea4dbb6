"""Whatever another tool does to a table, answers agree with what the table then holds."""

import shutil
from collections import Counter
from pathlib import Path

import orjson
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from trace_platform.checks.formats import check_format
from trace_platform.derive.engine.update import derive, is_behind
from trace_platform.derive.engine.watermarks import invalidated_days
from trace_platform.errors import ConflictError, IncompatibleError
from trace_platform.maintenance.job import TaskOptions
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.maintenance.tasks.repair import Inspection, repair
from trace_platform.query.search.traces import Search
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.delta import outside_changes
from trace_platform_tests.maintenance.lakes import (
    NO_GRACE,
    SPANS,
    append_as_another_tool,
    files,
    outside,
    run,
)
from trace_platform_tests.spans import DAY, NOON, ingest, moment, span, trace_id

A, B = trace_id("a"), trace_id("b")
WINDOW = {"start": moment(NOON - DAY // 2), "end": moment(NOON + 3 * DAY // 2)}
DERIVED = ("span_metrics", "trace_summaries")


@pytest.fixture
def platform(connect):
    """Trace A has spans on two dates. Some files are compacted, and some are not."""
    platform = connect(**NO_GRACE)
    ingest(platform.lake, [span(A, id=1), span(B, id=1), span(A, parent=1, start=NOON + DAY)])
    run(platform.lake, "compact")
    ingest(platform.lake, [span(B, parent=1), span(A, parent=1, name="late", start=NOON + DAY)])
    derive_all(platform.lake)
    return platform


def derive_all(lake):
    for name in DERIVED:
        derive(lake.catalog, lake.spans, name)
        assert not is_behind(lake.catalog, name)


def table(lake, name=SPANS):
    return DeltaTable(f"{lake.store.url}/{name}")


def assert_right(platform):
    """Returns where the statistics came from."""
    for handle in platform.lake.catalog.handles.values():
        handle.refresh("background")
    truth = outside(platform.lake, "SELECT trace_id, service_name FROM t").to_pydict()
    stats = platform.engine.run(SpanStats(group_by=("service",), **WINDOW))
    counts = {row["service"]: row["count"] for row in stats.rows.to_pylist()}
    assert counts == Counter(truth["service_name"])
    found = platform.engine.run(Search(**WINDOW)).rows.to_pylist()
    assert {row["trace_id"]: row["span_count"] for row in found} == Counter(truth["trace_id"])
    return stats.metadata["source"]


def overwrite(delta):
    rows = pa.table(delta.scan(predicate=f"trace_id = '{B}'").read_all())
    write_deltalake(delta, rows, mode="overwrite")


CHANGES = {
    "optimize": lambda delta: delta.optimize.compact(),
    "delete rows": lambda delta: delta.delete(f"trace_id = '{B}'"),
    "delete a date": lambda delta: delta.delete("partition_date = '2025-03-11'"),
    "update": lambda delta: delta.update({"service_name": "'new'"}, predicate="span_name = 'late'"),
    "overwrite": overwrite,
    "restore": lambda delta: delta.restore(1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_answers_are_right_at_once_from_a_checkpoint_and_after_upkeep(platform, connect, change):
    lake = platform.lake
    assert assert_right(platform) == "rollup"
    CHANGES[change](table(lake))
    assert_right(platform)

    table(lake).create_checkpoint()
    for commit in Path(lake.store.url, SPANS, "_delta_log").glob("*.json"):
        if int(commit.stem) < lake.catalog.snapshot(SPANS).version:
            commit.unlink()
    later = connect(result_cache_size=0)
    assert_right(later)

    ingest(later.lake, [span(B, parent=1)])
    run(later.lake, "checkpoint")
    assert invalidated_days(lake.catalog.handle(SPANS).log.load(), since=3)
    derive_all(later.lake)
    assert_right(later)

    run(later.lake, "compact")
    assert_right(later)
    derive_all(later.lake)
    assert assert_right(later) == assert_right(platform) == "rollup"


def test_rows_that_another_tool_copied_with_their_versions_count_as_new(platform):
    delta = table(platform.lake)
    copies = f"SELECT * REPLACE ('{trace_id('c')}' AS trace_id) FROM t WHERE trace_id = '{A}'"
    write_deltalake(delta, outside(platform.lake, copies), mode="append")
    assert_right(platform)
    run(platform.lake, "compact")
    derive_all(platform.lake)
    assert assert_right(platform) == "rollup"


def test_a_derived_table_that_another_tool_changed_is_derived_again(platform):
    for name in DERIVED:
        table(platform.lake, name).delete("partition_date = '2025-03-10'")
    assert_right(platform)
    derive_all(platform.lake)
    assert assert_right(platform) == "rollup"


def test_appends_by_other_tools_and_older_releases_make_nothing_stale(lake, monkeypatch):
    def stale_from_a_checkpoint():
        table(lake).create_checkpoint()
        return invalidated_days(lake.catalog.handle(SPANS).log.load(), since=0)

    append_as_another_tool(lake, [span(B)])
    assert not stale_from_a_checkpoint()
    ingest(lake, [span(B)])
    monkeypatch.setattr(outside_changes, "to_record", lambda snapshot: {})
    ingest(lake, [span(B)])
    run(lake, "compact")
    assert not stale_from_a_checkpoint()


def test_a_constraint_stops_only_writes_until_it_is_dropped(lake, connect):
    table(lake).alter.add_constraint({"named": "span_name <> ''"})
    later = connect()
    assert_right(later)
    with pytest.raises(IncompatibleError, match=r"writer 3.*Drop the constraints: named"):
        ingest(lake, [span(B)])
    assert not check_format(later, SPANS).passed
    with pytest.raises(IncompatibleError, match="writer 3"):
        run(later.lake, "compact")
    table(lake).alter.drop_constraint("named")
    lake.catalog.handle(SPANS).refresh("background")
    ingest(lake, [span(B)])
    table(lake).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    assert_right(later)
    with pytest.raises(IncompatibleError, match="reads the table but does not write"):
        ingest(lake, [span(B)])


def test_an_append_only_table_is_compacted_but_loses_no_rows(lake):
    table(lake).alter.set_table_properties({"delta.appendOnly": "true"})
    with pytest.raises(ConflictError, match=r"delta\.appendOnly"):
        delete_traces(lake, TracesToDelete(trace_ids=[A]), TaskOptions())
    ingest(lake, [span(B)])
    assert run(lake, "compact").status == "done"
    assert lake.catalog.snapshot(SPANS).row_count == 6


def log_add(lake, uri, like):
    add = {
        "path": uri,
        "partitionValues": like.partition_values,
        "size": like.size,
        "modificationTime": 0,
        "dataChange": True,
    }
    removal = {"remove": like.removal(0, data_change=True)}
    handle = lake.catalog.handle(SPANS)
    lines = b"\n".join(map(orjson.dumps, [removal, {"add": add}]))
    lake.store.put(handle.log.key(handle.snapshot.version + 1), lines)
    handle.refresh("background")


def test_an_absolute_path_is_read_within_the_table_and_named_outside_it(lake, tmp_path):
    folder, before = Path(lake.store.url, SPANS), files(lake)
    for prefix, file in zip(("file://", "file:", ""), before, strict=False):
        log_add(lake, f"{prefix}{folder / file.path}", file)
    run(lake, "vacuum")
    assert len(find_trace(lake.catalog, lake.spans, A).spans) == 3
    run(lake, "compact")
    assert run(lake, "vacuum").details["files_deleted"] == len(before)

    file = files(lake)[0]
    log_add(lake, Path(shutil.copy(folder / file.path, tmp_path / "x.parquet")).as_uri(), file)
    with pytest.raises(IncompatibleError, match=r"x\.parquet, which is outside.*repair"):
        find_trace(lake.catalog, lake.spans, A)
    repair(lake, SPANS, Inspection.SIZES, TaskOptions())
    assert len(find_trace(lake.catalog, lake.spans, A).spans) < 3
