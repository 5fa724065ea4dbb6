"""Maintenance keeps the index in step with the span files."""

import tarfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from trace_platform.checks.attribute_index import check_attribute_index, check_index_freshness
from trace_platform.maintenance.runner import TaskOptions, needs, run_tasks
from trace_platform.maintenance.tasks import index as index_task
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform.maintenance.tasks.repair import Inspection, repair
from trace_platform.spans.attribute_index.reader import AttributeIndex
from trace_platform.storage.scan.expressions import Attribute
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.compatibility.stored import FOLDER
from trace_platform_tests.maintenance.lakes import NO_GRACE, files, later, outside, run
from trace_platform_tests.spans import DAY, HOUR, NOON, ingest, moment, span, trace_id

INDEX = "attribute_index"
SECRET = "zzz-a-secret"


def fill(lake, starts=(NOON, NOON + HOUR)):
    for start in starts:
        users = ["ann", SECRET] if start == NOON else ["bob"]
        ingest(lake, [span(trace_id(u), start=start, attributes={"user": u}) for u in users])
    run(lake, "compact")


def opened(lake):
    return AttributeIndex(lake.scanner, lake.catalog.snapshot(INDEX))


def users(lake):
    """In the index's live files, as another reader of Delta sees them."""
    found = outside(lake, "SELECT value FROM t WHERE key = 'user'", INDEX)
    return sorted(found["value"].to_pylist())


def is_covered(lake):
    return all(map(opened(lake).covers, files(lake)))


def test_an_open_date_has_a_run_for_each_file_and_a_closed_one_is_merged(connect):
    today = connect(clock=lambda: moment(NOON + 2 * HOUR)).lake
    fill(today)
    assert not any(map(opened(today).covers, files(today)))
    assert run(today, "index", INDEX, dry_run=True).details["files_indexed"] == 2
    assert not files(today, INDEX)
    assert run(today, "index", INDEX).files_after == 2
    assert is_covered(today)
    assert not needs(today, "index", INDEX)

    later = connect().lake
    assert needs(later, "index", INDEX)
    assert run(later, "index", INDEX).files_after == 1
    assert is_covered(later)
    assert users(later) == ["ann", "bob", SECRET]
    assert pl.read_delta(f"{later.store.url}/{INDEX}")["value"].is_in(["ann"]).sum() == 1


def test_maintain_all_indexes_a_late_span_and_leaves_nothing_to_do(lake):
    fill(lake)
    run(lake, "index", INDEX)
    ingest(lake, [span(trace_id("late"), attributes={"user": "late"})])
    list(run_tasks(lake, "all", None, TaskOptions(thorough=True)))
    assert is_covered(lake)
    assert users(lake) == ["ann", "bob", "late", SECRET]
    assert len(files(lake, INDEX)) == 1
    assert run(lake, "index", INDEX).status == "nothing_to_do"


def test_a_deleted_value_is_in_no_file_of_the_index_after_a_vacuum(connect):
    lake = connect(**NO_GRACE).lake
    fill(lake)
    run(lake, "index", INDEX)
    delete_traces(lake, TracesToDelete(attributes=[("user", SECRET)]), TaskOptions())
    assert users(lake) == ["bob"]
    lake.catalog.heartbeat()
    run(lake, "vacuum", INDEX)
    folder = Path(lake.store.url, INDEX)
    assert not [log for log in folder.rglob("*.json") if SECRET in log.read_text()]
    assert not [f for f in folder.rglob("*.parquet") if SECRET in str(pq.read_table(f).to_pydict())]
    run(lake, "index", INDEX)
    assert users(lake) == ["ann", "bob"]


def test_a_damaged_index_file_does_not_hold_up_a_delete(lake):
    fill(lake)
    run(lake, "index", INDEX)
    Path(lake.store.url, files(lake, INDEX)[0].key).write_bytes(b"torn")
    delete_traces(lake, TracesToDelete(trace_ids=[trace_id(SECRET)]), TaskOptions())
    assert not files(lake, INDEX)
    run(lake, "index", INDEX)
    assert users(lake) == ["ann", "bob"]


def test_a_file_that_is_erased_while_it_is_indexed_leaves_no_entries(connect, monkeypatch):
    lake, other = connect().lake, connect().lake
    fill(lake, [NOON])
    as_run = index_task.as_run

    def erasing_first(*arguments):
        monkeypatch.setattr(index_task, "as_run", as_run)
        delete_traces(other, TracesToDelete(trace_ids=[trace_id(SECRET)]), TaskOptions())
        return as_run(*arguments)

    monkeypatch.setattr(index_task, "as_run", erasing_first)
    run(lake, "index", INDEX)
    assert SECRET not in users(lake)


def test_retention_drops_the_entries_with_their_spans(connect):
    lake = connect(clock=lambda: moment(NOON + 3 * DAY), retention=timedelta(days=2)).lake
    fill(lake, [NOON, NOON + 2 * DAY])
    run(lake, "index", INDEX)
    run(lake, "retention")
    assert users(lake) == ["bob"]


@pytest.mark.parametrize("mishap", ["lost file", "another tool's delete", "rebuild"])
def test_the_index_is_made_again(lake, mishap):
    fill(lake)
    run(lake, "index", INDEX)
    [before] = files(lake, INDEX)
    if mishap == "lost file":
        Path(lake.store.url, before.key).unlink()
        [damaged] = repair(lake, None, Inspection.SIZES, TaskOptions())
        assert not damaged.rows_lost
    elif mishap == "rebuild":
        assert rebuild(lake, TaskOptions()).files_indexed == 2
    else:
        DeltaTable(f"{lake.store.url}/{INDEX}").delete("value = 'ann'")
        lake.catalog.handle(INDEX).refresh("maintenance")
        assert not any(map(opened(lake).covers, files(lake)))
        run(lake, "index", INDEX)
    assert not lake.catalog.snapshot(INDEX).holds(before)
    assert is_covered(lake)
    assert users(lake) == ["ann", "bob", SECRET]


def test_a_rare_value_costs_one_small_read_however_many_values_its_key_has(connect):
    lake = connect(range_cache_size=0).lake
    spans = [span(trace_id(n // 50), attributes={"id": trace_id(n)}) for n in range(12_000)]
    ingest(lake, spans)
    run(lake, "compact")
    run(lake, "index", INDEX)
    test, [file] = Attribute("id", "=", trace_id(7)), files(lake)
    with profiled("search") as profile:
        found = opened(lake).lookup([file], [test])[file].matches(test)
    assert len(found.passing) == 1
    [scan] = profile.scans
    assert [len(groups) for groups in scan.files.values()] == [1]


def test_the_checks_notice_an_index_that_is_behind_or_wrong(connect, monkeypatch):
    platform = connect()
    ingest(platform.lake, [span(trace_id(n), attributes={"user": str(n)}) for n in range(3)])
    run(platform.lake, "compact")
    assert check_index_freshness(platform).passed
    assert not check_index_freshness(connect(clock=later(days=1))).passed
    run(platform.lake, "index", INDEX)
    assert check_index_freshness(connect(clock=later(days=1))).passed
    assert check_attribute_index(platform).figures["sample_size"] == 1
    assert check_attribute_index(platform).passed

    real = index_task.entries_of
    monkeypatch.setattr(
        index_task,
        "entries_of",
        lambda file, spans, memory: real(file, (each.take([1, 2, 0]) for each in spans), memory),
    )
    rebuild(platform.lake, TaskOptions())
    assert "'user'" in check_attribute_index(platform).violations[0].fault


def test_a_lake_of_the_first_format_gains_the_index(connect, tmp_path):
    with tarfile.open(FOLDER / "format_1.tar.gz") as stored:
        stored.extractall(tmp_path, filter="data")
    platform = connect()
    for task, table in [("compact", "trace_spans"), ("index", INDEX)]:
        assert run(platform.lake, task, table).status == "done"
    assert is_covered(platform.lake)
    assert check_attribute_index(platform).passed
