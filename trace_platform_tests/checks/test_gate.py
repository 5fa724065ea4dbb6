"""The gate as a whole: deployments that it lets through, waivers, and what it reports."""

from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import dagster as dg
import pytest
from typer.testing import CliRunner

from trace_platform import times
from trace_platform.checks.junit import junit_xml
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.checks.registry import checks_for
from trace_platform.checks.results import CheckResult
from trace_platform.cli.commands.check import app
from trace_platform.errors import InvalidInputError
from trace_platform.orchestration import gate as gate_job
from trace_platform.orchestration.local_instance import open_instance
from trace_platform.orchestration.resources import PlatformResource, Watcher
from trace_platform.postgres import gate as records
from trace_platform.postgres import migrations
from trace_platform.postgres.database import Database
from trace_platform.settings import load_settings
from trace_platform.tables import TABLES
from trace_platform_tests.checks.lakes import add_orders, add_traffic, maintain, stored_objects
from trace_platform_tests.maintenance.lakes import append_as_another_tool, expire
from trace_platform_tests.processes import free_port
from trace_platform_tests.spans import DAY, span, trace_id

PROFILE = "trace_spans:writer_profile"
SCRATCH = ("written_layout", "lookup_latency", "search_latency", "dashboard_latency")
LIVE = [*{check.name for check in checks_for(TABLES)} - {*SCRATCH}]


def test_a_healthy_lake_passes_unchanged_and_the_results_reach_junit_and_dagster(
    scratch, on_s3, proxy, client, gate, configure, tmp_path, monkeypatch
):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    lake = client.platform.lake
    add_traffic(lake, ago=DAY)
    add_orders(lake)
    for task in ("derive", "compact", "index"):
        maintain(lake, task)
    add_traffic(lake)
    configure(gate_server_url=client.base_url)
    proxy.reset()

    report = gate(options=["--record", f"--junit={tmp_path / 'gate.xml'}"]).report

    tables = [h.table for h in lake.catalog.handles.values()]
    assert [check for check in report["checks"] if not check["passed"]] == []
    assert report["passed"]
    assert {(c["asset"], c["name"]) for c in report["checks"]} == {
        (check.asset, check.name) for check in checks_for(tables)
    }
    filled = {name for name in lake.catalog.handles if lake.catalog.snapshot(name).file_count}
    assert not {c["asset"] for c in report["checks"] if c["status"] == "skipped"} & filled
    sizes = {c["name"]: c["figures"].get("sample_size") for c in report["checks"]}
    assert sizes["fast_path"] == sizes["live_lookup_latency"] == lake.settings.gate_sample_traces
    written = [r.key for r in proxy.requests() if r.kind in ("put", "delete")]
    assert len(written) == 2, "the canary's file and its commit"
    assert len(ElementTree.parse(tmp_path / "gate.xml").findall(".//testcase")) == len(
        report["checks"]
    )
    with open_instance(tmp_path / "home" / "dagster") as instance:
        key = dg.AssetCheckKey(dg.AssetKey("trace_spans"), "lookup_latency")
        [recorded] = instance.event_log_storage.get_asset_check_execution_history(key, limit=5)
    assert recorded.evaluation.metadata["lookup_warm/requests"].value == 1


def test_a_first_deployment_passes_and_nothing_is_created(gate, postgres_url, configure):
    configure(gate_server_url=f"http://127.0.0.1:{free_port()}")
    run, settings = gate(*LIVE), load_settings()
    run.assert_clean()
    assert {name.split(":")[1] for name in run.having("passed")} == {
        "control_schema",
        "vacuum_safety",
    }
    assert "does not exist yet" in run["trace_spans:control_schema"]["detail"]
    assert "does not exist yet" in run["eval_scenarios:partition_column"]["detail"]
    assert not Path(settings.lake).exists()
    assert Database(postgres_url, settings.postgres_schema).pending_migrations()[0] == 1
    with pytest.raises(InvalidInputError, match="never migrates"):
        gate("schema", options=["--accept-baseline"])


def test_an_upgrade_passes_and_nothing_is_migrated(lake, gate, monkeypatch):
    add_traffic(lake)
    before, coming = stored_objects(lake), migrations.Migration(900, False, "SELECT")
    monkeypatch.setattr(migrations, "known", lambda known=migrations.known: [*known(), coming])
    run = gate(*LIVE)
    run.assert_clean()
    assert "lacks version 900" in run["trace_spans:control_schema"]["detail"]
    assert (lake.database.pending_migrations(), stored_objects(lake)) == ([900], before)


def test_a_newer_postgres_schema_fails_by_name(lake, gate):
    with lake.database.connection() as connection:
        connection.execute("INSERT INTO schema_versions VALUES (900, false)")
    gate(*LIVE).assert_blocked_by("trace_spans:control_schema", "version 900", "Upgrade")


def test_a_check_that_cannot_reach_postgres_blocks(lake, gate, configure):
    configure(postgres_url=f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    run = gate("control_schema", "fast_path", "lookup_latency")
    for name in ("control_schema", "fast_path", "lookup_latency"):
        run.assert_blocked_by(f"trace_spans:{name}", "Could not run: Postgres is unavailable")


def test_even_a_warning_blocks_if_it_cannot_reach_the_store(on_s3, proxy, lake, gate):
    with proxy.outage():
        gate("freshness").assert_blocked_by("trace_spans:freshness", "The object store failed")


def test_a_waiver_lets_one_fault_through_until_it_expires_or_is_revoked(lake, gate):
    append_as_another_tool(lake, [span(trace_id(1))])
    waive = ["--waive", PROFILE, "--reason", "The next release rewrites it."]
    gate(PROFILE, options=["--waive", "span_metrics:writer_profile", "--reason", "Another."])
    gate(PROFILE).assert_blocked_by(PROFILE)

    gate(PROFILE, options=waive)
    gate(PROFILE).assert_warned_by(PROFILE, "Waived by", "The next release rewrites it.")
    expire(lake, "gate_waivers")
    gate(PROFILE).assert_blocked_by(PROFILE)
    gate(PROFILE, options=waive).assert_warned_by(PROFILE)
    gate(PROFILE, options=["--revoke", PROFILE]).assert_blocked_by(PROFILE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--waive", PROFILE], "needs a reason"),
        (["--waive", PROFILE, "--reason", "a\x00"], "needs a reason"),
        (["--waive", PROFILE, "--reason", "r", "--waive-for", "15d"], "up to 14 days"),
        (["--waive", "trace_spans:lookup_latency", "--reason", "r"], "Only a fault in the live"),
        (["--waive", "trace_spans:vacuum_safety", "--reason", "r"], "Only a fault in the live"),
        (["--waive", "writer_profile", "--reason", "r"], "There is no check"),
        (["--revoke", PROFILE], "has no waiver"),
        (["--only", "profile"], "No check or table matches 'profile'"),
    ],
)
def test_bad_options_are_refused_with_their_cause(lake, gate, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        gate(PROFILE, options=options)
    assert records.waivers(lake.database) == {}


def test_the_terminal_ends_with_what_blocks_and_what_to_do(lake, gate):
    append_as_another_tool(lake, [span(trace_id(1))])
    done = CliRunner().invoke(app, ["--only=writer_profile", "--no-record"])
    assert done.exit_code == 1
    blocker, _, tally, advice = done.stdout.splitlines()[-4:]
    assert blocker.startswith(f"FAILED  {PROFILE}")
    assert tally == f"The gate FAILED: {len(TABLES) - 1} skipped, 1 failed."
    assert f"--waive {PROFILE}" in advice


def test_the_dagster_job_records_the_same_checks_and_fails_with_the_gate(lake, gate):
    [job], only = gate_job.definitions(lake.settings).jobs, ["writer_profile", "freshness"]
    resources = {"platform": PlatformResource(watcher=Watcher(lake.settings))}
    config = {"ops": {"run_checks": {"config": {"only": only}}}}
    assert job.execute_in_process(config, resources=resources).success

    append_as_another_tool(lake, [span(trace_id(1))])
    result = job.execute_in_process(config, resources=resources, raise_on_error=False)
    assert not result.success
    assert {
        (each.asset_key.to_user_string(), each.check_name, each.passed)
        for each in result.get_asset_check_evaluations()
    } == {
        (c["asset"], c["name"], c["passed"])
        for c in gate(*only).report["checks"]
        if c["status"] != "skipped"
    }


def test_junit_tells_failures_errors_and_warnings_apart_and_text_stays_text():
    check, text = checks_for(TABLES)[0], "<a & \x1b]]>"
    failed = Verdict(passed=False, detail=text, violations=[Violation(text, "is wrong")])
    outcomes = [
        CheckResult(check, Verdict(passed=True, detail="")),
        CheckResult(check, skipped("it is empty")),
        CheckResult(check, failed),
        CheckResult(check, failed, ran=False),
        CheckResult(check, Verdict(passed=False, detail="", only_warns=True)),
    ]
    [suite] = ElementTree.fromstring(junit_xml(outcomes))
    assert [case[0].tag for case in suite] == [
        "system-out",
        "skipped",
        "failure",
        "error",
        "skipped",
    ]
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == [*"5112"]
    assert suite[2][0].get("message") == "<a & \ufffd]]>"


def test_only_the_scratch_schemas_of_long_dead_gates_are_dropped(postgres_url):
    now = times.now()
    schemas = [records.scratch_schema(now - timedelta(hours=age)) for age in (25, 1)]
    old, recent = (Database(postgres_url, schema) for schema in schemas)
    for database in (old, recent):
        with database.session() as connection:
            migrations.migrate(connection, database.schema)
    records.drop_abandoned_schemas(recent, now)
    assert old.pending_migrations()
    assert not recent.pending_migrations()
    recent.drop_schema()


def test_the_runbook_covers_every_check():
    page = (Path(__file__).parents[2] / "docs" / "gate.md").read_text()
    assert {check.name for check in checks_for(TABLES) if f"`{check.name}`" not in page} == set()
