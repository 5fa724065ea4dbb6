"""Alert rules as Dagster evaluates and shows them. What makes a rule fire is tested in alerts/."""

from datetime import timedelta

import dagster as dg
import pytest

from trace_platform import times
from trace_platform.checks.registry import checks_for
from trace_platform.tables import TABLES
from trace_platform_tests.orchestration.lakes import values
from trace_platform_tests.spans import MINUTE, ingest, span, trace_id

RULES = """
rules:
  - {name: pay-errors, query: '{ status = error } | rate()', above: 0, step: 1h, delay: 0s}
  - {name: slow, query: '{ } | max_over_time(duration)', above: 1h}
"""
ERRORS = dg.AssetCheckKey(dg.AssetKey(["alerts", "pay-errors"]), "is_quiet")


@pytest.fixture
def rules(tmp_path, configure, webhook):
    path = tmp_path / "rules.yaml"
    path.write_text(RULES)
    configure(alert_rules=path, alert_webhook_url=webhook.url)
    return path


def add_errors(lake):
    """In the last whole hour, and in this one in case it ends during the test."""
    now = times.micros(times.now()) * 1000
    ingest(lake, [span(trace_id(ago), start=now - ago * MINUTE, error=True) for ago in (0, 60)])


def told(webhook):
    return [(a["labels"]["alertname"], a["status"]) for s in webhook.alerts for a in s["alerts"]]


def test_a_rule_is_red_while_it_fires_and_each_change_is_told_once(rules, webhook, lake, daemon):
    assert daemon.sense("alert_rules").skip_message == "Quiet: pay-errors, slow."
    assert daemon.shown("alerts/pay-errors", "is_quiet").passed

    add_errors(lake)
    webhook.status = 500
    assert "did not take the alert" in daemon.sense("alert_rules").skip_message
    webhook.status, webhook.alerts = 204, []
    for _ in range(2):
        assert daemon.sense("alert_rules").skip_message == "Firing: pay-errors. Quiet: slow."
    assert told(webhook) == [("pay-errors", "firing")]
    shown = daemon.shown("alerts/pay-errors", "is_quiet")
    assert not shown.passed
    assert "/ui/search?q=" in values(shown)["example_traces"]

    rules.write_text(RULES.replace("above: 0", "above: 9"))
    daemon.sense("alert_rules")
    assert told(webhook)[1:] == [("pay-errors", "resolved")]
    assert daemon.shown("alerts/pay-errors", "is_quiet").passed
    assert "the changed alert rules" in daemon.sense("new_datasets").skip_message


def test_an_unchanged_rule_adds_no_event_for_some_minutes(rules, daemon, monkeypatch):
    now = times.now()
    monkeypatch.setattr(times, "now", lambda: now)
    assert [bool(daemon.sense("alert_rules").asset_events) for _ in range(2)] == [True, False]
    now += timedelta(minutes=10)
    assert daemon.sense("alert_rules").asset_events


def test_a_firing_rule_blocks_nothing_and_executing_its_check_sends_nothing(
    rules, webhook, lake, daemon
):
    add_errors(lake)
    job = daemon.repository.get_implicit_global_asset_job_def()
    result = job.get_subset(asset_check_selection={ERRORS}).execute_in_process()
    assert result.success
    assert [each.passed for each in result.get_asset_check_evaluations()] == [False]
    assert not webhook.alerts
    assert ERRORS.name not in {check.name for check in checks_for(TABLES)}


@pytest.mark.parametrize(
    ("text", "asset", "cause"),
    [
        ("rules: [", "rules_file", "Cannot read the alert rules"),
        ("rules: [{name: a, query: '{', above: 1}]", "a", "at "),
        ("rules: [{name: 'a/ b', query: '{ } | rate()', above: 1}]", "a__b_", "name"),
    ],
)
def test_broken_rules_are_red_assets_in_definitions_that_still_load(
    rules, webhook, load, text, asset, cause
):
    rules.write_text(text)
    daemon = load()
    graph = daemon.repository.asset_graph
    [key] = graph.asset_keys_for_group("alerts")
    assert key.path[-1].startswith(asset)
    daemon.sense("alert_rules")
    assert cause in values(daemon.shown(key.to_user_string(), "is_quiet"))["cause"]
    assert told(webhook) == [("TracePlatformRuleBroken", "firing")]


def test_no_rule_looks_quiet_while_the_file_or_the_store_cannot_be_read(
    rules, on_s3, proxy, lake, load
):
    daemon = load(store_timeout="200ms")
    with proxy.outage():
        assert daemon.sense("alert_rules").skip_message == "Broken: pay-errors, slow."
    daemon = load()
    daemon._cursors["alert_rules"] = "edited by hand"
    daemon.sense("alert_rules")
    assert daemon.shown("alerts/slow", "is_quiet").passed
    rules.unlink()
    assert "Cannot read the alert rules" in daemon.sense("alert_rules").skip_message
    assert not daemon.shown("alerts/slow", "is_quiet").passed
