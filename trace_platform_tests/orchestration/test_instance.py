import shutil
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest

from trace_platform import times
from trace_platform.errors import UnavailableError
from trace_platform.orchestration import internals
from trace_platform.orchestration.history import prune_runs
from trace_platform.orchestration.internals import prune_events
from trace_platform.orchestration.local_instance import LocalInstance, open_instance
from trace_platform_tests.processes import free_port

TABLE = dg.AssetKey("table")


@dg.asset(check_specs=[dg.AssetCheckSpec("sound", asset=TABLE)])
def table():
    return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])


@pytest.fixture
def instance(configure, postgres_url, tmp_path):
    # The cluster trusts us, so any password will do. This one needs escaping.
    configure(postgres_url=postgres_url.replace("@", ":s3cr3t%40%25@", 1))
    with open_instance(tmp_path) as opened:
        yield opened


def test_the_checkouts_configuration_opens_the_storage_that_up_uses(instance, tmp_path):
    (home := tmp_path / "checkout").mkdir()
    shutil.copy(Path(__file__).parents[2] / "dagster.yaml", home)
    instance.add_run(run := dg.DagsterRun(job_name="any"))
    with dg.DagsterInstance.from_config(str(home)) as checkouts:
        assert checkouts.has_run(run.run_id)


def test_runs_are_launched_side_by_side_within_the_limits(instance):
    queue = instance.get_concurrency_config().run_queue_config
    assert instance.run_coordinator.dequeue_use_threads
    assert queue.max_concurrent_runs > max(each["limit"] for each in queue.tag_concurrency_limits)


def test_storage_is_in_postgres_and_its_url_is_shown_nowhere(instance, tmp_path):
    assert "Postgres" in type(instance.run_storage).__name__
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    shown = [instance.info_str(), dg.serialize_value(instance.get_ref()), *written]
    assert "s3cr3t" not in "".join(shown)


def test_an_unreachable_postgres_is_explained_without_its_password(configure, tmp_path):
    configure(postgres_url=f"postgresql://nobody:s3cr3t@127.0.0.1:{free_port()}/none")
    with pytest.raises(UnavailableError, match="DAGSTER_POSTGRES_URL") as raised:
        open_instance(tmp_path)
    assert "s3cr3t" not in str(raised.value)


def test_pruning_takes_old_history_and_keeps_the_newest_state(instance):
    idle = dg.AssetKey("idle")
    for version in range(3):
        dg.materialize([table], instance=instance)
        instance.report_runless_asset_event(dg.AssetMaterialization(idle, str(version)))
    for day in ("2025-03-10", "2025-03-11"):
        instance.report_runless_asset_event(dg.AssetMaterialization("dated", partition=day))
    unfinished = instance.create_run_for_job(dg.GraphDefinition("empty").to_job())

    past, future = times.now() - timedelta(hours=1), times.now() + timedelta(hours=1)
    assert (prune_runs(instance, past), prune_events(instance, past)) == (0, 0)
    assert (prune_runs(instance, future), prune_events(instance, future)) == (3, 2)

    assert instance.get_run_ids() == [unfinished.run_id]
    [kept] = instance.fetch_materializations(idle, limit=10).records
    assert kept.asset_materialization.description == "2"
    assert len(instance.fetch_materializations(dg.AssetKey("dated"), limit=10).records) == 2
    checks = instance.event_log_storage.get_asset_check_execution_history
    assert len(checks(dg.AssetCheckKey(TABLE, "sound"), limit=10)) == 1


def test_only_one_module_uses_what_dagster_keeps_private():
    sources = Path(internals.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if "dagster._" in path.read_text()] == ["internals.py"]


def test_a_run_whose_process_is_gone_is_closed(instance, tmp_path):
    job = dg.GraphDefinition("empty").to_job()
    run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
    with closing(LocalInstance(tmp_path)) as local:
        local.close_abandoned_runs()
    assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
