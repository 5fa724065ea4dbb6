"""Work that is split by date among runs, on one S3 server."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget

from trace_platform.checks.attribute_index import check_attribute_index
from trace_platform.checks.derived import check_derived
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.runner import needs
from trace_platform.orchestration.reports import SKIPPED_TAG
from trace_platform.times import day_number
from trace_platform_tests.checks.lakes import maintain
from trace_platform_tests.maintenance.lakes import assert_holds, fill
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import DAY, NOON, ingest, moment, span, trace_id

DATES = ["2025-03-10", "2025-03-11", "2025-03-12"]


def dates(request):
    [op] = request.run_config["ops"].values()
    return op["config"]["dates"]


@pytest.fixture
def three_dates(on_s3, lake):
    for day in range(3):
        fill(lake, commits=2, start=NOON + day * DAY)


def test_clustering_and_indexing_get_a_run_for_each_few_dates(three_dates, lake, load):
    daemon = load(dagster_dates_per_run=2)
    for task, table in (("cluster", "trace_spans"), ("index", "attribute_index")):
        newer, older = daemon.schedule(f"{task}_schedule").run_requests
        assert (dates(older), dates(newer)) == (DATES[:1], DATES[1:])
        assert daemon.run(task, newer.run_config).success
        [left] = daemon.schedule(f"{task}_schedule").run_requests
        assert dates(left) == DATES[:1]
        assert daemon.run(task, left.run_config).success
        assert not needs(lake, task, table)


def test_a_backfill_works_beside_that_of_another_date_and_beside_new_spans(
    three_dates, platform, load
):
    lake, daemon = platform.lake, load(dagster_dates_per_run=1, dagster_first_date=DATES[0])
    graph = daemon.repository.asset_graph
    assert graph.get(dg.AssetKey("span_metrics")).backfill_policy == dg.BackfillPolicy.multi_run(1)
    maintain(lake, "derive")
    before = lake.catalog.snapshot("span_metrics")
    ingest(lake, [span(trace_id(1), start=NOON + 2 * DAY)])

    with hold(lake, "derive", "span_metrics", day_number(moment(NOON).date())):
        assert daemon.backfill(DATES[1], DATES[1]).success
    added = lake.catalog.handle("span_metrics").refresh("background").added_since(before)
    assert {file.partition_values["partition_date"] for file in added} == {DATES[1]}
    maintain(lake, "derive")
    for derivation in DERIVATIONS.values():
        assert check_derived(platform, derivation).passed


@pytest.fixture
def launch(configure, on_s3, tmp_path):
    """Hands runs to Dagster's own launcher all at once, and gives the ids of their processes."""
    configure(dagster_dates_per_run=1, dagster_first_date=DATES[0])
    target = ModuleTarget("trace_platform.definitions", None, "defs", "lake")
    # Or the code server would outlive the test, and its Postgres.
    waiting = "code_servers: {wait_for_local_processes_on_shutdown: true}\n"
    usual = (Path(__file__).parents[2] / "dagster.yaml").read_text()
    (tmp_path / "dagster.yaml").write_text(usual + waiting)
    with (
        dg.DagsterInstance.from_config(str(tmp_path)) as instance,
        WorkspaceProcessContext(instance, target) as process,
        ThreadPoolExecutor() as threads,
    ):
        workspace = process.create_request_context()
        [repository] = workspace.get_code_location("lake").get_repositories().values()

        def work(job, request):
            remote = repository.get_full_job(job.name)
            run_id = instance.create_run_for_job(
                job,
                run_config=request.run_config,
                tags=request.tags,
                remote_job_origin=remote.get_remote_origin(),
                job_code_origin=remote.get_python_origin(),
            ).run_id
            instance.launch_run(run_id, workspace)
            eventually(lambda: time.sleep(0.3) or instance.get_run_by_id(run_id).is_finished, 240)
            run, log = instance.get_run_by_id(run_id), instance.all_logs(run_id)
            assert run.is_success, [entry.message for entry in log]
            assert SKIPPED_TAG not in run.tags
            return max(e.dagster_event.pid or 0 for e in log if e.dagster_event and e.step_key)

        yield lambda runs: list(threads.map(lambda run: work(*run), runs))


def test_worker_processes_share_the_dates_of_one_bucket(launch, platform, load):
    lake, daemon, days = platform.lake, load(), DATES[:2]
    sent = {}
    for day in range(len(days)):
        sent |= fill(lake, commits=2, start=NOON + day * DAY)
    maintain(lake, "derive")
    before = lake.catalog.snapshot("span_metrics")

    def scheduled(task):
        requests = daemon.schedule(f"{task}_schedule").run_requests
        return [(daemon.repository.get_job(task), request) for request in requests]

    backfill = daemon.repository.get_job("backfill_derived")
    backfills = [(backfill, dg.RunRequest(tags={"dagster/partition": day})) for day in days]
    workers = launch([*scheduled("cluster"), *backfills]) + launch(scheduled("index"))

    assert len(set(workers) - {os.getpid()}) == 3 * len(days)
    assert not needs(lake, "cluster", "trace_spans")
    assert not needs(lake, "index", "attribute_index")
    for handle in lake.catalog.handles.values():
        handle.refresh("background")
    rebuilt = lake.catalog.snapshot("span_metrics").added_since(before)
    assert {file.partition_values["partition_date"] for file in rebuilt} == set(days)
    assert_holds(lake, sent)
    assert check_attribute_index(platform).figures["files_covered"] == len(days)
    assert all(check_derived(platform, each).passed for each in DERIVATIONS.values())
