import runpy
import time
import uuid
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
import yaml

from trace_platform.maintenance.runner import TASKS
from trace_platform.orchestration import sensors, table_events
from trace_platform.orchestration.resources import Watcher
from trace_platform.postgres import embedded, pins
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.tables import TABLES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.orchestration.lakes import add_dataset, add_small_files, values
from trace_platform_tests.processes import eventually, free_port
from trace_platform_tests.spans import DAY, NOON, ingest, post, span, trace_id

SPANS = dg.AssetKey("trace_spans")


def test_each_table_is_an_asset_that_shows_its_declaration(lake, load):
    dataset = add_dataset(lake)
    graph = load().repository.asset_graph
    assert len(graph.get_all_asset_keys()) == len(lake.catalog.handles)
    for table in (*TABLES, dataset):
        asset = graph.get(dg.AssetKey(table.name.split("/")))
        assert asset.metadata["writer_profile"].value["sort_by"] == list(table.profile.sort_by)
        assert asset.metadata["maintenance_policy"].value["merge"] == table.maintenance.merge
        columns = asset.metadata["dagster/column_schema"].columns
        assert [column.name for column in columns] == table.schema.names
        assert {key.to_user_string() for key in asset.parent_keys} == set(table.upstream)
        assert asset.is_materializable == (table.written_by in ("derive", "index"))
        assert asset.is_partitioned == (table.written_by != "api")
        assert asset.code_version == str(table.format_version)
        if asset.is_materializable:
            assert asset.backfill_policy == dg.BackfillPolicy.single_run()
        assert graph.get_check_spec(dg.AssetCheckKey(asset.key, "partition_column")).blocking


def test_datasets_whose_names_differ_only_in_punctuation_can_be_told_apart(lake, load):
    add_dataset(lake, "a_b.c.d")
    add_dataset(lake, "a.b_c.d")
    graph = load().repository.asset_graph
    for group in ("datasets/a_b/c", "datasets/a/b_c"):
        assert graph.get(dg.AssetKey([*group.split("/"), "d"])).group_name == group


def test_each_task_has_a_job_with_a_time_limit_that_starts_by_itself(daemon):
    starters, schedules = daemon.repository.sensor_defs, daemon.repository.schedule_defs
    assert {starter.default_status.value for starter in (*starters, *schedules)} == {"RUNNING"}
    started = {target.job_name for sensor in starters for target in sensor.targets} & {*TASKS}
    started |= {schedule.job_name for schedule in schedules}
    assert started >= {*TASKS, "prune_history", "deployment_gate"}
    for job in started:
        assert int(daemon.repository.get_job(job).run_tags["dagster/max_runtime"]) > 0


def test_definitions_load_while_postgres_is_down(load):
    url = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    assert load(postgres_url=url).repository.asset_graph.has(SPANS)


def test_definitions_load_while_the_store_is_down(on_s3, proxy, load):
    with proxy.outage():
        assert load().repository.asset_graph.has(SPANS)


def test_the_workspace_loads_and_starts_no_postgres(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACE_PLATFORM_HOME", str(tmp_path / "home"))
    [source] = yaml.safe_load((Path(__file__).parents[2] / "workspace.yaml").read_text())[
        "load_from"
    ]
    module = source["python_module"]
    dg.Definitions.validate_loadable(runpy.run_module(module["module_name"])[module["attribute"]])
    assert not embedded.stop(tmp_path / "home")


def test_each_new_version_is_reported_once_on_its_dates(lake, daemon):
    daemon.sense("new_versions")
    assert not daemon.events("trace_spans")
    ingest(lake, [span(trace_id(1)), span(trace_id(2)), span(trace_id(3), start=NOON + DAY)])
    for _ in range(2):
        daemon.sense("new_versions")

    first, second = daemon.events("trace_spans")
    assert (first.partition, second.partition) == ("2025-03-10", "2025-03-11")
    assert values(first) == {
        "delta_version": 1,
        "dagster/row_count": 3,
        "dagster/partition_row_count": 2,
        "files": 2,
        "bytes": lake.catalog.snapshot(TRACE_SPANS).size,
    }
    assert daemon.shown("trace_spans", "partition_column").passed


def test_a_long_history_is_reported_over_several_ticks_after_an_upgrade(lake, daemon, monkeypatch):
    ingest(lake, [span(trace_id(day), start=NOON + day * DAY) for day in range(3)])
    daemon._cursors["new_versions"] = '{"trace_spans": "0a1b2c3d/1"}'
    clock = SimpleNamespace(monotonic=lambda: len(daemon.events("trace_spans")))
    for module in (sensors, table_events):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(sensors, "_TICK_SECONDS", 1)
    for reported in (2, 3, 3):
        daemon.sense("new_versions")
        assert len(daemon.events("trace_spans")) == reported


def test_partitions_begin_with_the_lake_and_ignore_wrong_clocks(lake, load):
    daemon, week_ago = load(), time.time_ns() - 7 * DAY
    ingest(lake, [span(trace_id(1), start=week_ago), span(trace_id(2), start=400 * DAY)])
    daemon.sense("new_versions")
    assert "dates from" in daemon.sense("new_datasets").skip_message
    assert load().repository.asset_graph.get(SPANS).partitions_def.get_num_partitions() == 8


def test_watching_an_idle_lake_costs_the_same_however_many_commits_it_has(
    on_s3, proxy, lake, daemon
):
    def requests_of_a_tick():
        daemon.sense("new_versions")
        proxy.reset()
        daemon.sense("new_versions")
        return len(proxy.requests())

    when_new = requests_of_a_tick()
    for number in range(5):
        ingest(lake, [span(trace_id(number))])
    assert requests_of_a_tick() == when_new <= 2


def test_sensors_share_one_reader_whose_pins_go_when_ticks_stop(lake):
    def readers():
        return [reader for reader in pins.live_readers(lake.database) if reader.kind == "dagster"]

    watcher = Watcher(lake.settings)
    for _ in range(2):
        with watcher.platform(idle_seconds=0.05):
            assert len(readers()) == 1
        eventually(lambda: not readers())


@pytest.mark.parametrize("registered_before", [False, True])
def test_a_new_dataset_or_column_is_noticed(lake, load, registered_before):
    if registered_before:
        add_dataset(lake)
    daemon = load()
    assert daemon.sense("new_datasets").skip_message == "Every table has its asset."
    add_dataset(lake, "shop.sales.orders", "cents")
    assert "datasets/shop/sales/orders" in daemon.sense("new_datasets").skip_message


def test_cursors_that_the_first_release_left_are_taken_over(lake, daemon):
    daemon._cursors["finished_rewrites"] = str(uuid.uuid4())
    daemon._cursors["new_datasets"] = '["datasets/shop/sales/orders", 5000000.0]'
    assert daemon.sense("new_datasets").skip_message == "Every table has its asset."
    daemon.sense("finished_rewrites")
    add_small_files(lake)
    daemon.run("compact", {"ops": {"compact_tables": {"config": {"tables": ["trace_spans"]}}}})
    assert daemon.sense("finished_rewrites").run_requests


def test_a_table_that_users_write_is_materialized_by_each_write(client, daemon):
    post(client, [span(trace_id(1))]).raise_for_status()
    daemon.sense("new_versions")
    score = {"id": "a", "trace_id": trace_id(1), "name": "helpful", "value": 1}
    client.post("/v1/scores", json={"scores": [score]}).raise_for_status()
    daemon.sense("new_versions")
    assert [values(event)["dagster/row_count"] for event in daemon.events("scores")] == [0, 1]
    assert [values(event)["dagster/row_count"] for event in daemon.events("kept_traces")] == [0]


def test_a_misplaced_file_is_named_and_blocks_deriving(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    rows = lake.scanner.scan(lake.catalog.snapshot(TRACE_SPANS))
    [file] = writer.write(lake.store, TRACE_SPANS, rows)
    action = file.action | {"partitionValues": {"partition_date": "2001-01-01"}}
    lake.catalog.handle(TRACE_SPANS).commit(
        CommitRequest(operation="WRITE", add=[replace(file, action=action)])
    )

    daemon.sense("new_versions")
    assert not daemon.shown("trace_spans", "partition_column").passed

    result = daemon.run("derive")
    [failed] = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert [record.data["subject"] for record in failed.metadata["offences"].records] == [file.path]
    assert not result.success
    assert not result.get_asset_materialization_events()
