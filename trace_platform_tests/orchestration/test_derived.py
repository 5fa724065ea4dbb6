from datetime import timedelta

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from trace_platform import times
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.maintenance.lease import hold
from trace_platform.orchestration import computed
from trace_platform.orchestration.reports import SKIPPED_TAG
from trace_platform.tables import TABLES
from trace_platform_tests.checks.lakes import maintain, replace_rows
from trace_platform_tests.maintenance.lakes import fill, later
from trace_platform_tests.orchestration.lakes import values
from trace_platform_tests.spans import DAY, NOON, ingest, span, trace_id

DERIVED = {table.name for table in TABLES if table.written_by == "derive"}


def materialized(result):
    return {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}


def summaries(lake):
    return lake.catalog.handle("trace_summaries").refresh("background")


def test_new_spans_start_one_run_that_derives_every_table(on_s3, lake, daemon):
    ingest(lake, [span(trace_id(1)), span(trace_id(2))])
    assert len(daemon.sense("underived_spans").run_requests) == 1

    result = daemon.run("derive")
    assert result.success
    assert materialized(result) == DERIVED
    assert summaries(lake).row_count == 2
    assert covered_version(summaries(lake)) == lake.catalog.snapshot("trace_spans").version
    assert not daemon.sense("underived_spans").run_requests


def test_a_table_that_cannot_be_derived_fails_only_its_own_step(lake, load, monkeypatch):
    monkeypatch.setattr(computed, "RETRIES", None)
    ingest(lake, [span(trace_id(1))])
    daemon, run_task = load(), computed.run_task

    def broken(lake, task, table):
        if table == "span_metrics":
            raise ValueError("a bug")
        return run_task(lake, task, table)

    monkeypatch.setattr(computed, "run_task", broken)
    monkeypatch.setattr(computed, "run_tasks", lambda *a: (broken(*a, t) for t in sorted(DERIVED)))
    result = daemon.run("derive")
    assert result.get_failed_step_keys() == {"span_metrics"}
    assert materialized(result) == DERIVED - {"span_metrics"}


def test_no_second_run_starts_beside_the_first(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    daemon.leave_running("derive")
    tick = daemon.sense("underived_spans")
    assert not tick.run_requests
    assert "has not finished" in tick.skip_message


def test_an_idle_table_is_observed_and_a_lagging_one_names_its_dates(
    lake, load, connect, monkeypatch
):
    ingest(lake, [span(trace_id(1))])
    maintain(lake, "derive")
    daemon = load()
    daemon.sense("new_versions")
    assert [event.partition for event in daemon.events("gen_ai_spans")] == ["2025-03-10"]
    assert daemon.shown("gen_ai_spans", "freshness").passed

    ingest(connect(clock=later(hours=-2)).lake, [span(trace_id(2), start=NOON + DAY)])
    soon = times.now() + timedelta(minutes=11)
    monkeypatch.setattr(times, "now", lambda: soon)
    daemon.sense("new_versions")
    assert len(daemon.events("gen_ai_spans")) == 1
    assert len(daemon.events("gen_ai_spans", "observations")) == 1
    lag = daemon.shown("gen_ai_spans", "freshness")
    assert not lag.passed
    assert [row.data["subject"] for row in lag.metadata["offences"].records] == ["2025-03-11"]


def test_dagster_tells_derived_dates_from_unsynced_and_missing_ones(lake, load):
    ingest(lake, [span(trace_id(day), start=NOON + day * DAY) for day in range(2)])
    maintain(lake, "derive")
    daemon = load(dagster_first_date="2025-03-10")

    def statuses():
        daemon.sense("new_versions")
        instance, graph = daemon.instance, daemon.repository.asset_graph
        resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
        key = dg.AssetKey("span_metrics")
        return [resolver.get_status(key, f"2025-03-{day}").value for day in (10, 11, 12)]

    assert statuses() == ["FRESH", "FRESH", "MISSING"]
    ingest(lake, [span(trace_id(day), id=9, start=NOON + day * DAY) for day in (1, 2)])
    assert statuses() == ["FRESH", "STALE", "MISSING"]
    maintain(lake, "derive")
    assert statuses() == ["FRESH"] * 3


def test_a_failed_check_stays_red_until_a_backfill_mends_the_table(lake, load):
    ingest(lake, [span(trace_id(1)), span(trace_id(2))])
    maintain(lake, "derive")
    replace_rows(lake, "trace_summaries", lambda rows: rows.slice(1))
    daemon, check = load(dagster_first_date="2025-03-10"), ("trace_summaries", "matches_spans")
    daemon.sense("new_versions")
    only = {"ops": {"run_checks": {"config": {"only": [":".join(check)]}}}}
    assert not daemon.run("deployment_gate", only).success

    ingest(lake, [span(trace_id(3))])
    for step in (lambda: daemon.run("derive"), lambda: daemon.sense("new_versions")):
        step()
        assert not daemon.shown(*check).passed
        assert daemon.shown(*check).description.count("Still failing") == 1
    assert daemon.materialize("trace_summaries", "2025-03-11").success
    assert not daemon.shown(*check).passed
    assert daemon.backfill("2025-03-10", "2025-03-10").success
    assert daemon.shown(*check).passed


def test_the_index_shows_its_dates_and_is_backfilled_like_a_derived_table(lake, load):
    fill(lake, commits=2)
    maintain(lake, "compact")
    daemon = load(dagster_first_date="2025-03-10")
    daemon.sense("new_versions")
    assert values(daemon.shown("attribute_index", "freshness"))["dates_behind"] == 1
    maintain(lake, "index")
    daemon.sense("new_versions")
    assert [event.partition for event in daemon.events("attribute_index")] == ["2025-03-10"]

    before = lake.catalog.snapshot("attribute_index")
    assert daemon.materialize("attribute_index", "2025-03-10").success
    assert lake.catalog.handle("attribute_index").refresh("background").added_since(before)
    assert daemon.shown("attribute_index", "matches_spans").passed


def test_a_held_lease_skips_only_its_table(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    with hold(lake, "derive", "span_metrics"):
        result = daemon.run("derive")
    assert result.success
    assert materialized(result) == DERIVED - {"span_metrics"}
    assert SKIPPED_TAG in daemon.instance.get_run_by_id(result.run_id).tags


@pytest.mark.parametrize("by_partitions", [False, True])
def test_a_range_of_dates_is_rebuilt_and_other_dates_are_left_alone(lake, load, by_partitions):
    daemon = load(dagster_first_date="2025-03-10")
    ingest(lake, [span(trace_id(day), start=NOON + day * DAY) for day in range(3)])
    maintain(lake, "derive")
    before = summaries(lake)

    dates = {"first_date": "2025-03-10", "last_date": "2025-03-11"}
    run = (
        daemon.backfill(*dates.values()) if by_partitions else daemon.run("rebuild_derived", dates)
    )
    assert run.success
    after = summaries(lake)
    rebuilt = {str(times.from_day_number(file.day)) for file in after.added_since(before)}
    assert rebuilt == set(dates.values())
    assert after.row_count == 3


def test_a_rebuild_of_wrong_dates_or_of_none_fails_and_says_why(daemon):
    for dates, cause in [
        ({"first_date": "March"}, "'March' is not a date"),
        ({"first_date": "2025-03-11", "last_date": "2025-03-10"}, "last_date must be"),
        ({"first_date": ""}, "Choose the dates"),
        ({"first_date": "2052-03-11"}, "no spans of those dates"),
    ]:
        result = daemon.run("rebuild_derived", dates)
        assert cause in result.get_step_failure_events()[0].step_failure_data.error.message
    with pytest.raises(dg.DagsterInvalidConfigError, match="first_date"):
        daemon.run("rebuild_derived")
