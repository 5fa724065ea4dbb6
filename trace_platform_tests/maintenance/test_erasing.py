"""Retention, `delete` and `rebuild`."""

import json
import time
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from trace_platform.derive.registry import DERIVATIONS
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.maintenance.runner import TaskOptions, needs, run_tasks
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform.postgres import state
from trace_platform.query.traces.lookup import find_trace
from trace_platform_tests.maintenance.lakes import NO_GRACE, SPANS, assert_holds, fill, outside, run
from trace_platform_tests.spans import (
    DAY,
    NOON,
    by_trace,
    ingest,
    key_values,
    moment,
    payload,
    span,
    trace_id,
)

A, B, C = map(trace_id, "abc")


def everything(lake):
    return list(run_tasks(lake, "all", None, TaskOptions(thorough=True)))


def derived(lake):
    """Spans by trace, and the spans and calls that the rollups count."""
    summaries = outside(lake, "SELECT trace_id, span_count FROM t", "trace_summaries").to_pydict()
    total = "SELECT coalesce(sum(count), 0) AS n FROM t WHERE grain = '{}'"
    return (
        dict(zip(*summaries.values(), strict=True)),
        outside(lake, total.format("hour/total"), "span_metrics")["n"][0].as_py(),
        outside(lake, total.format("hour"), "service_edges")["n"][0].as_py(),
    )


def call(trace, start=NOON, child_start=None, **child):
    root = span(trace, start=start)
    return [root, span(trace, parent=root.id, service="db", start=child_start or start, **child)]


def delete(lake, options=None, **selection):
    return delete_traces(lake, TracesToDelete(**selection), options or TaskOptions())


def three_days_on():
    return moment(NOON + 3 * DAY)


def test_retention_is_off_by_default(lake):
    fill(lake)
    assert {report.status for report in run_tasks(lake, "retention")} == {"nothing_to_do"}


@pytest.mark.parametrize("setting", [{"retention": "2d"}, {"table_retention": {SPANS: "2d"}}])
def test_retention_drops_old_dates_and_rederives_traces_that_began_in_them(connect, setting):
    lake = connect(clock=three_days_on, **setting).lake
    straddling, recent = call(B, NOON, NOON + 2 * DAY), call(C, NOON + DAY)
    ingest(lake, [*call(A), *straddling, *recent])
    list(run_tasks(lake, "derive"))
    assert run(lake, "retention", dry_run=True).details["rows_dropped"] == 3
    assert derived(lake) == ({A: 2, B: 2, C: 2}, 6, 3)

    assert run(lake, "retention").details["dates_dropped"] == 1

    assert derived(lake) == ({B: 1, C: 2}, 3, 1)
    assert_holds(lake, by_trace(payload([straddling[1], *recent])))
    assert not needs(lake, "retention", SPANS)


def test_a_span_that_arrives_while_its_traces_start_is_dropped_is_derived_right(connect):
    lake, other = connect(clock=three_days_on, retention="2d").lake, connect().lake
    root, child = call(A, NOON, NOON + 2 * DAY)
    ingest(lake, [root])
    commit = lake.catalog.handle(SPANS).commit

    def after_a_late_span(change):
        lake.catalog.handle(SPANS).commit = commit
        ingest(other, [child])
        for name in DERIVATIONS:
            run(other, "derive", name)
        return commit(change)

    lake.catalog.handle(SPANS).commit = after_a_late_span
    run(lake, "retention")
    assert derived(lake) == ({A: 1}, 1, 0)


def test_past_the_bounds_own_limit_the_fallback_serves(connect):
    lake = connect(clock=three_days_on, bounds_retention="1d").lake
    sent = fill(lake)
    assert run(lake, "retention").details == {"bounds_from": "2025-03-12T12:00:00Z"}
    assert lake.time_index.locate(lake.catalog.snapshot(SPANS), list(sent), deep=False).fallback
    assert_holds(lake, sent)
    assert delete(lake, trace_ids=list(sent)[:1]).spans == 5


@pytest.mark.parametrize(("name", "cause"), [("spans", "not a table"), ("span_metrics", "agree")])
def test_a_retention_that_cannot_be_kept_is_refused(connect, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        run(connect(table_retention={name: "1d"}).lake, "retention")


def test_a_deleted_trace_leaves_every_table_and_after_a_vacuum_every_file(connect):
    lake = connect(**NO_GRACE).lake
    kept = call(B)
    ingest(lake, [*call(A, NOON, NOON + DAY), *kept])
    everything(lake)
    assert delete(lake, TaskOptions(dry_run=True), trace_ids=[A]).spans == 2

    report = delete(lake, trace_ids=[A.upper(), C])

    assert (report.traces, report.spans, report.dates) == (1, 2, ["2025-03-10", "2025-03-11"])
    with pytest.raises(NotFoundError):
        find_trace(lake.catalog, lake.spans, A)
    assert_holds(lake, by_trace(payload(kept)))
    assert derived(lake) == ({B: 2}, 2, 1)
    everything(lake)
    stored = [pq.ParquetFile(path).read() for path in Path(lake.store.url).glob("*/*=*/*.parquet")]
    ids = {
        i
        for rows in stored
        if "trace_id" in rows.column_names
        for i in rows["trace_id"].to_pylist()
    }
    assert ids == {B}


SECRET = {"user.email": "o'brien@example.com"}


@pytest.mark.parametrize(
    "place",
    [
        {"attributes": [("user.email", "first"), *SECRET.items()]},
        {"resource": SECRET},
        {"events": [{"name": "other"}, {"name": "login", "attributes": key_values(SECRET)}]},
    ],
)
def test_an_attribute_erases_whole_traces_and_is_not_in_the_record(connect, place):
    lake = connect(clock=three_days_on).lake
    kept = call(B, attributes={"other.key": SECRET["user.email"], "user.email": "someone"})
    ingest(lake, [*call(A, **place), *kept])

    report = delete(lake, attributes=list(SECRET.items()))

    assert_holds(lake, by_trace(payload(kept)))
    assert report.bytes_gone_after == three_days_on() + timedelta(hours=24)
    text = lake.store.get(report.record).decode()
    assert "brien" not in text
    expected = {"trace_ids": [A], "attribute_keys": ["user.email"], "spans": 2, "version": 2}
    assert expected.items() <= json.loads(text).items()


def test_attributes_must_all_hold_and_within_the_window(lake):
    both = {"a": 1, "b": "x"}
    ingest(lake, [*call(A, attributes=both), *call(B, attributes={"a": 1})])
    ingest(lake, call(C, NOON + DAY, attributes=both))
    delete(lake, attributes=[("a", "1"), ("b", "x")], end=moment(NOON + DAY))
    assert derived(lake)[0] == {B: 2, C: 2}


def test_deleting_nothing_commits_nothing(lake):
    fill(lake, 1)
    assert delete(lake, trace_ids=[A]).record is None
    assert delete(lake, attributes=[("a", "b")]).traces == 0
    assert lake.catalog.snapshot(SPANS).version == 1
    with pytest.raises(InvalidInputError, match="either"):
        delete(lake)


def test_rebuild_restores_postgres_and_tampered_derived_tables(lake, connect):
    spans = [*call(A), *call(B, NOON + DAY), *call(C)]
    ingest(lake, spans)
    delete(lake, trace_ids=[C])
    metrics = lake.catalog.handle("span_metrics")
    lake.catalog.append(metrics.table, lake.scanner.scan(metrics.snapshot))
    lake.database.drop_schema()
    fresh = connect().lake

    rebuild(fresh, TaskOptions())

    assert derived(fresh) == ({A: 2, B: 2}, 4, 2)
    assert not fresh.time_index.locate(fresh.catalog.snapshot(SPANS), [A, B], deep=False).fallback
    assert_holds(fresh, by_trace(payload(spans[:4])))
    versions = {
        each.name: each.delta_version for each in state.table_states(fresh.database).values()
    }
    assert versions == {
        name: handle.snapshot.version for name, handle in fresh.catalog.handles.items()
    }


def test_rebuild_rewinds_state_that_is_ahead_of_the_lake_and_restores_dropped_bounds(lake):
    sent = fill(lake)
    table_id = lake.catalog.snapshot(SPANS).table_id
    state.advance(lake.database, table_id, SPANS, 1000)
    lake.time_index.bounds.drop_before((NOON + DAY) // 1000)
    rebuild(lake, TaskOptions())
    assert state.table_states(lake.database)[table_id].delta_version == 5
    location = lake.time_index.locate(lake.catalog.snapshot(SPANS), list(sent), deep=False)
    assert location.candidates
    assert not location.fallback


def test_all_leaves_nothing_for_the_next_run(connect):
    lake = connect(retention="3d", **NO_GRACE).lake
    for days in (5, 2, 0):
        fill(lake, 3, time.time_ns() - days * DAY)
        list(run_tasks(lake, "derive"))
    worked = {report.task for report in everything(lake) if report.status == "done"}
    assert worked >= {"retention", "compact", "checkpoint", "vacuum"}
    assert [report for report in everything(lake) if report.status != "nothing_to_do"] == []
