from datetime import timedelta

import pytest

from trace_platform import times
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.maintenance.lease import hold
from trace_platform.orchestration.reports import SKIPPED_TAG
from trace_platform.tables import TABLES
from trace_platform_tests.spans import DAY, NOON, ingest, span, trace_id

DERIVED = {table.name for table in TABLES if table.written_by == "derive"}


def materialized(result):
    return {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}


def summaries(lake):
    return lake.catalog.handle("trace_summaries").refresh("background")


def test_new_spans_start_one_run_that_derives_every_table(lake, daemon):
    ingest(lake, [span(trace_id(1)), span(trace_id(2))])
    assert len(daemon.sense("underived_spans").run_requests) == 1

    result = daemon.run("derive")
    assert result.success
    assert materialized(result) == DERIVED
    assert summaries(lake).row_count == 2
    assert covered_version(summaries(lake)) == lake.catalog.snapshot("trace_spans").version
    assert not daemon.sense("underived_spans").run_requests


def test_no_second_run_starts_beside_the_first(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    daemon.leave_running("derive")
    tick = daemon.sense("underived_spans")
    assert not tick.run_requests
    assert "has not finished" in tick.skip_message


def test_an_idle_lake_stays_fresh_with_no_run_and_a_lagging_one_does_not(lake, daemon, monkeypatch):
    ingest(lake, [span(trace_id(1))])
    daemon.run("derive")
    assert not daemon.sense("underived_spans").asset_events

    graph = daemon.repository.asset_graph
    [window] = {
        graph.get(key).freshness_policy.warn_window for key in graph.materializable_asset_keys
    }
    later = times.now() + window.to_timedelta() - timedelta(minutes=2)
    monkeypatch.setattr(times, "now", lambda: later)
    tick = daemon.sense("underived_spans")
    assert {event.asset_key.path[-1] for event in tick.asset_events} == DERIVED
    assert not tick.run_requests

    ingest(lake, [span(trace_id(2))])
    assert not daemon.sense("underived_spans").asset_events


def test_a_held_lease_skips_only_its_table(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    with hold(lake, "derive", "span_metrics"):
        result = daemon.run("derive")
    assert result.success
    assert materialized(result) == DERIVED - {"span_metrics"}
    assert SKIPPED_TAG in daemon.instance.get_run_by_id(result.run_id).tags


def test_a_range_of_dates_is_rebuilt_and_other_dates_are_left_alone(lake, daemon):
    ingest(lake, [span(trace_id(day), start=NOON + day * DAY) for day in range(3)])
    daemon.run("derive")
    before = summaries(lake)

    dates = {"first_date": "2025-03-10", "last_date": "2025-03-11"}
    assert daemon.run("rebuild_derived", dates).success
    after = summaries(lake)
    rebuilt = {str(times.from_day_number(file.day)) for file in after.added_since(before)}
    assert rebuilt == set(dates.values())
    assert after.row_count == 3


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        ({"first_date": "March"}, "'March' is not a date"),
        ({"first_date": "2025-03-11", "last_date": "2025-03-10"}, "last_date must be"),
    ],
)
def test_wrong_dates_fail_the_run_and_say_why(daemon, dates, cause):
    result = daemon.run("rebuild_derived", dates)
    assert cause in result.get_step_failure_events()[0].step_failure_data.error.message
