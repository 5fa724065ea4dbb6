import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import dagster as dg
import pytest

from trace_platform.maintenance.runner import TASKS
from trace_platform.orchestration.platforms import SharedPlatform
from trace_platform.postgres import embedded, pins
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.tables import TABLES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.orchestration.lakes import add_dataset, values
from trace_platform_tests.processes import eventually, free_port
from trace_platform_tests.spans import ingest, span, trace_id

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
        assert asset.is_materializable == (table.written_by == "derive")
        assert (asset.freshness_policy is not None) == asset.is_materializable
        assert graph.get_check_spec(dg.AssetCheckKey(asset.key, "partition_column")).blocking


def test_datasets_whose_names_differ_only_in_punctuation_both_load(lake, load):
    add_dataset(lake, "a_b.c.d")
    add_dataset(lake, "a.b_c.d")
    keys = {key.to_user_string() for key in load().repository.asset_graph.get_all_asset_keys()}
    assert {"datasets/a_b/c/d", "datasets/a/b_c/d"} <= keys


def test_each_task_has_a_job_with_a_time_limit_that_starts_by_itself(daemon):
    sensors, schedules = daemon.repository.sensor_defs, daemon.repository.schedule_defs
    assert {starter.default_status.value for starter in (*sensors, *schedules)} == {"RUNNING"}
    started = {target.job_name for sensor in sensors for target in sensor.targets}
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
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    workspace = Path(__file__).parents[2] / "workspace.yaml"
    command = [sys.executable, "-m", "dagster", "definitions", "validate", "-w", workspace]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert not embedded.stop(tmp_path / "home")
    assert done.returncode == 0, done.stderr


def test_each_new_version_is_reported_once_with_rows_files_and_bytes(lake, daemon):
    daemon.sense("new_versions")
    assert not daemon.sense("new_versions").asset_events
    ingest(lake, [span(trace_id(1)), span(trace_id(2))])

    event, check = daemon.sense("new_versions").asset_events
    size = lake.catalog.snapshot(TRACE_SPANS).size
    assert (event.asset_key, check.asset_key, check.passed) == (SPANS, SPANS, True)
    assert values(event) == {"delta_version": 1, "dagster/row_count": 2, "files": 1, "bytes": size}
    assert not daemon.sense("new_versions").asset_events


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

    shared_platform = SharedPlatform(lake.settings, idle_seconds=0.05)
    for _ in range(2):
        with shared_platform.platform():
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


def test_a_misplaced_file_is_named_and_blocks_deriving(lake, daemon):
    ingest(lake, [span(trace_id(1))])
    rows = lake.scanner.scan(lake.catalog.snapshot(TRACE_SPANS))
    [file] = writer.write(lake.store, TRACE_SPANS, rows)
    action = file.action | {"partitionValues": {"partition_date": "2001-01-01"}}
    lake.catalog.handle(TRACE_SPANS).commit(
        CommitRequest(operation="WRITE", add=[replace(file, action=action)])
    )

    reported = [e for e in daemon.sense("new_versions").asset_events if e.asset_key == SPANS]
    assert not reported[-1].passed

    result = daemon.run("derive")
    [failed] = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert [record.data["subject"] for record in failed.metadata["offences"].records] == [file.path]
    assert not result.success
    assert not result.get_asset_materialization_events()
