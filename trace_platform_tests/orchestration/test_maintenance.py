from datetime import timedelta

import pytest

from trace_platform import times
from trace_platform.maintenance.erasure.datasets import drop_dataset
from trace_platform.maintenance.erasure.scrub import AttributesToScrub, scrub
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.runner import TASKS, TaskOptions, tables_for
from trace_platform.orchestration.names import asset_key
from trace_platform.orchestration.reports import SKIPPED_TAG
from trace_platform_tests.checks.lakes import maintain
from trace_platform_tests.orchestration.lakes import (
    SMALL_FILES,
    add_dataset,
    add_small_files,
    values,
)
from trace_platform_tests.spans import ingest, span, trace_id

ONLY_SPANS = {"ops": {"compact_tables": {"config": {"tables": ["trace_spans"]}}}}
UNKNOWN_TABLE = {"ops": {"compact_tables": {"config": {"tables": ["nothing", "trace_spans"]}}}}


def observations(result):
    return [
        e.asset_observation_data.asset_observation for e in result.get_asset_observation_events()
    ]


def files(lake, table="trace_spans"):
    return lake.catalog.handle(table).refresh("background").file_count


def tables(request):
    [op] = request.run_config["ops"].values()
    return op["config"]["tables"]


def test_small_files_are_compacted_and_the_servers_then_warmed_once(lake, daemon):
    assert not daemon.sense("small_files").run_requests
    add_small_files(lake)
    [request] = daemon.sense("small_files").run_requests
    assert not daemon.sense("finished_rewrites").run_requests

    [observation] = observations(daemon.run("compact", request.run_config))
    figures = values(observation)
    assert observation.asset_key.path == ["trace_spans"]
    assert (figures["files_before"], figures["files_after"], files(lake)) == (SMALL_FILES, 1, 1)
    assert (
        figures["bytes_before"]
        > figures["bytes_after"]
        == lake.catalog.snapshot("trace_spans").size
    )

    assert not daemon.sense("small_files").run_requests
    assert len(daemon.sense("finished_rewrites").run_requests) == 1
    daemon.run("compact", request.run_config)
    assert not daemon.sense("finished_rewrites").run_requests


def test_warmup_records_what_the_servers_did(lake, daemon, client):
    ingest(lake, [span(trace_id(1))])
    figures = values(
        observations(
            daemon.run("warmup", {"ops": {"warmup_tables": ONLY_SPANS["ops"]["compact_tables"]}})
        )[0]
    )
    assert (figures["warmup/servers"], figures["warmup/files_tried"]) == (1, 1)


def test_a_run_that_fails_on_one_table_still_has_the_others_warmed(lake, daemon):
    add_small_files(lake)
    daemon.sense("partly_finished_rewrites")
    assert not daemon.run("compact", UNKNOWN_TABLE).success
    assert daemon.sense("partly_finished_rewrites").run_requests


@pytest.mark.parametrize("per_table", [False, True])
def test_no_second_compaction_starts_beside_the_first(lake, load, per_table):
    daemon = load(dagster_run_per_table=per_table)
    add_small_files(lake)
    [request] = daemon.sense("small_files").run_requests
    daemon.leave_running("compact", request.tags)
    assert not daemon.sense("small_files").run_requests


def test_a_dataset_is_compacted_before_the_definitions_know_it(lake, daemon, client):
    daemon.sense("small_files")
    table = add_dataset(client.platform.lake)
    for number in range(table.maintenance.compact_min_files + 2):
        rows = [{"order_id": str(number)}]
        client.post("/v1/datasets/shop.sales.orders/rows", json=rows).raise_for_status()
    [request] = daemon.sense("small_files").run_requests
    assert tables(request) == [table.name]
    as_shown = {"ops": {"compact_tables": {"config": {"tables": ["shop.sales.orders"]}}}}
    [observation] = observations(daemon.run("compact", as_shown))
    assert values(observation)["files_after"] < values(observation)["files_before"]


def test_a_held_lease_is_a_skip_that_names_its_holder(lake, daemon):
    add_small_files(lake)
    with hold(lake, "compact", "trace_spans"):
        result = daemon.run("compact", ONLY_SPANS)
    assert result.success
    assert lake.pins.reader_id in observations(result)[0].description
    assert SKIPPED_TAG in daemon.instance.get_run_by_id(result.run_id).tags
    assert files(lake) == SMALL_FILES


def test_a_dry_run_changes_and_plots_nothing(lake, daemon):
    add_small_files(lake)
    result = daemon.run("compact", {"ops": {"compact_tables": {"config": {"dry_run": True}}}})
    assert result.success
    assert (observations(result), files(lake)) == ([], SMALL_FILES)
    said = [e for e in daemon.instance.all_logs(result.run_id) if "Dry run of" in e.user_message]
    assert len({entry.step_key for entry in said}) == len(lake.catalog.handles)


def test_each_task_has_a_step_for_each_of_its_tables(on_s3, lake, daemon):
    ingest(lake, [span(trace_id(1))])
    for task in {*TASKS} - {"derive"}:
        result = daemon.run(task)
        assert result.success
        steps = {event.step_key for event in result.get_step_success_events()}
        assert steps == {f"{task}_tables", *(f"{task}_table[{t}]" for t in tables_for(lake, task))}


def test_a_schedule_starts_a_run_only_when_there_is_work(lake, daemon):
    assert not daemon.schedule("cluster_schedule").run_requests
    for number in range(2):
        ingest(lake, [span(trace_id(number))])
    [request] = daemon.schedule("cluster_schedule").run_requests
    assert daemon.run("cluster", request.run_config).success
    assert files(lake) == 1
    assert not daemon.schedule("cluster_schedule").run_requests


def test_a_failure_spares_other_tables_and_pauses_the_sensor(lake, daemon, monkeypatch):
    add_small_files(lake)
    assert not daemon.run("compact", UNKNOWN_TABLE).success
    assert files(lake) == 1

    add_small_files(lake)
    assert "failed" in daemon.sense("small_files").skip_message
    later = times.now() + timedelta(minutes=6)
    monkeypatch.setattr(times, "now", lambda: later)
    assert daemon.sense("small_files").run_requests


def test_a_failed_run_is_posted_to_the_webhook_once(lake, load, webhook):
    daemon = load(dagster_failure_webhook_url=webhook.url, dagster_url="http://dagster.test")
    daemon.sense("failed_runs")
    daemon.run("compact", ONLY_SPANS)
    failed = daemon.run("compact", UNKNOWN_TABLE)
    daemon.sense("failed_runs")
    daemon.sense("failed_runs")

    [alert] = webhook.alerts
    assert (alert["job"], alert["url"]) == ("compact", f"http://dagster.test/runs/{failed.run_id}")
    assert "There is no table 'nothing'" in alert["text"]


def test_a_refusing_webhook_fails_the_tick_without_giving_its_url_away(lake, load, webhook, caplog):
    caplog.set_level("INFO")
    webhook.status = 500
    daemon = load(dagster_failure_webhook_url=webhook.url)
    daemon.sense("failed_runs")
    daemon.run("compact", UNKNOWN_TABLE)

    [reaction] = daemon.sense("failed_runs").dagster_run_reactions
    assert "status 500" in reaction.error.to_string()
    assert "s3cr3t" not in reaction.error.to_string() + caplog.text


def test_thinning_is_shown_and_a_backfill_says_that_it_left_the_sealed_date(lake, load, configure):
    ingest(lake, [span(trace_id(n), error=n == 0) for n in range(3)])
    maintain(lake, "derive")
    configure(retention="1d", dagster_first_date="2025-03-10")
    daemon = load(keep=[{"query": "{ status = error }", "for": "36500d"}])
    [request] = daemon.schedule("retention_schedule").run_requests
    assert daemon.run("retention", request.run_config).success
    figures = values(daemon.events("trace_spans", "observations")[-1])
    assert (figures["thinned_dates"], figures["retention/traces_dropped"]) == (1, 2)

    assert daemon.backfill("2025-03-10", "2025-03-10").success
    figures = values(daemon.events("span_metrics")[-1])
    assert (figures["sealed_dates"], figures["derive/sealed_and_left"]) == (1, ["2025-03-10"])


def test_a_bad_keep_rule_fails_the_retention_run_and_no_other(lake, load):
    ingest(lake, [span(trace_id(1))])
    daemon = load(retention="1d", keep=[{"query": "{ status = }", "for": "90d"}])
    [request] = daemon.schedule("retention_schedule").run_requests
    [failure] = daemon.run("retention", request.run_config).get_step_failure_events()
    assert "KEEP" in failure.step_failure_data.error.message
    assert daemon.run("derive").success


def test_each_erasure_is_shown_once_and_a_dropped_dataset_loses_its_asset(lake, load):
    ingest(lake, [span(trace_id(1), attributes={"email": "a@b.c"})])
    dataset = add_dataset(lake)
    daemon = load()
    daemon.sense("new_versions")
    scrub(lake, AttributesToScrub(keys=["email"]), TaskOptions())
    drop_dataset(lake, "shop.sales.orders", TaskOptions())

    shown = {e.asset_key.path[0]: values(e) for e in daemon.sense("finished_erasures").asset_events}
    assert shown["trace_spans"]["attribute_keys"] == "email"
    assert shown["dataset_registry"]["dataset"] == "shop.sales.orders"
    assert not daemon.sense("finished_erasures").asset_events
    daemon.sense("new_versions")
    assert f"{dataset.name} is gone" in daemon.sense("new_datasets").skip_message
    assert not load().repository.asset_graph.has(asset_key(dataset.name))
