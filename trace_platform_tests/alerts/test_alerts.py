import json
import shutil
import subprocess
import threading
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from typer.testing import CliRunner

from trace_platform import times
from trace_platform.alerts.rules import Rule, read_rules
from trace_platform.alerts.runner import BROKEN_RULE, AlertState, run_round
from trace_platform.cli import build
from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform.settings import load_settings
from trace_platform_tests.processes import eventually, free_port
from trace_platform_tests.spans import MINUTE, NOON, SECOND, ingest, moment, span, trace_id

ERRORS = """
rules:
  - name: errors
    query: '{ status = error } | count_over_time() by (resource.service.name)'
    above: 1
    for: 2m
    labels: {severity: page}
"""
SILENCE = """
rules:
  - {name: silence, query: '{ } | rate() by (resource.service.name)', below: 0.01, for: 2m}
"""


@pytest.fixture
def rules(tmp_path, configure):
    path = tmp_path / "rules.yaml"
    path.write_text(ERRORS)
    configure(alert_rules=path)
    return path


@pytest.fixture
def webhook(configure):
    """The documents that it was sent. It refuses them while `.is_down` is set."""

    class Received(list):
        is_down = False

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not received.is_down:
                received.append(document)
            self.send_response(500 if received.is_down else 200)
            self.end_headers()

    received = Received()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configure(alert_webhook_url=f"http://127.0.0.1:{server.server_port}/secret")
        yield received
        server.shutdown()


class Rounds:
    """Evaluates the rules at chosen minutes. `pay` fails twice a minute in minutes 1 to 3."""

    def __init__(self, connect, zero=NOON):
        self.zero, self.state, self.now = zero, AlertState(), moment(zero)
        self.platform = connect(clock=lambda: self.now)
        spans = [
            span(trace_id((minute, n, service)), service=service, start=zero + minute * MINUTE,
                 error=service == "pay" and 1 <= minute <= 3)
            for minute in range(6) for n in range(2) for service in ("pay", "cart")
        ]  # fmt: skip
        ingest(self.platform.lake, spans)

    def at(self, minute, open_engine=None):
        self.now = moment(self.zero + minute * MINUTE + 30 * SECOND)
        open_engine = open_engine or (lambda: nullcontext(self.platform.engine))
        found = run_round(load_settings(), open_engine, self.state, self.now)
        self.state, self.undelivered = found.state, found.undelivered
        return {name: status.state for name, status in found.rules.items()}


def told(webhook):
    return [(a["labels"]["alertname"], a["status"]) for sent in webhook for a in sent["alerts"]]


def test_a_series_fires_after_its_duration_and_is_told_once(rules, webhook, connect):
    rounds = Rounds(connect)
    states = [rounds.at(minute)["errors"] for minute in range(1, 7)]
    assert states == ["quiet", "quiet", "firing", "firing", "quiet", "quiet"]
    assert told(webhook) == [("errors", "firing"), ("errors", "resolved")]
    [alert] = webhook[0]["alerts"]
    labels = {"alertname": "errors", "resource_service_name": "pay", "severity": "page"}
    assert alert["labels"] == labels
    search = TraceQLSearch(**dict(parse_qsl(urlsplit(alert["generatorURL"]).query)))
    examples = rounds.platform.engine.run(search).rows
    assert set(examples["root_service"].to_pylist()) == {"pay"}
    assert set(examples["error_count"].to_pylist()) == {1}


def test_a_series_that_falls_silent_stays_below_its_threshold(rules, connect):
    rules.write_text(SILENCE)
    rounds = Rounds(connect)
    states = [rounds.at(minute)["silence"] for minute in (6, 7, 8, 60)]
    assert states == ["quiet", "quiet", "firing", "firing"]
    assert len(rounds.state.active) == 2


def test_an_alert_that_was_not_taken_is_sent_again(rules, webhook, connect):
    rounds, webhook.is_down = Rounds(connect), True
    rounds.at(3)
    assert rounds.undelivered == ["The alert webhook did not take the alert: status 500."]
    webhook.is_down = False
    rounds.at(4)
    assert told(webhook) == [("errors", "firing")]


@pytest.mark.parametrize("fault", ["the lake", "the rule", "the file"])
def test_a_rule_that_cannot_be_evaluated_alerts_and_resolves_nothing(
    rules, webhook, connect, fault
):
    def down():
        raise UnavailableError("The object store failed.")

    rounds = Rounds(connect)
    rounds.at(3)
    rules.write_text(
        {"the rule": ERRORS.replace("{ s", "{{ s"), "the file": "{"}.get(fault, ERRORS)
    )
    assert [*rounds.at(5, down if fault == "the lake" else None).values()] == ["broken"]
    assert told(webhook) == [("errors", "firing"), (BROKEN_RULE, "firing")]
    rules.write_text(ERRORS)
    assert rounds.at(6) == {"errors": "quiet"}
    assert sorted(told(webhook)[2:]) == [(BROKEN_RULE, "resolved"), ("errors", "resolved")]


def test_alertmanager_takes_firing_and_resolved_alerts(rules, connect, configure, tmp_path):
    if not (program := shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")):
        pytest.skip("Alertmanager is not installed")
    address, config = f"127.0.0.1:{free_port()}", tmp_path / "alertmanager.yaml"
    config.write_text("route: {receiver: none}\nreceivers: [{name: none}]")
    options = [f"--config.file={config}", f"--storage.path={tmp_path}", "--cluster.listen-address="]
    configure(alertmanager_url=f"http://{address}")

    def active():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/api/v2/alerts", trust_env=False)

    rounds = Rounds(connect, times.micros(times.now()) * 1000 // MINUTE * MINUTE - 7 * MINUTE)
    with subprocess.Popen([program, *options, f"--web.listen-address={address}"]) as process:
        try:
            eventually(active, 60)
            rounds.at(3)
            [alert] = active().json()
            assert alert["labels"]["resource_service_name"] == "pay"
            assert "/ui/search?q=" in alert["generatorURL"]
            rounds.at(5)
            assert (active().json(), rounds.undelivered) == ([], [])
        finally:
            process.kill()


def test_a_rule_is_tried_on_past_data(rules, connect, monkeypatch):
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)
    Rounds(connect)
    window = ["--start", "2025-03-10", "--end", "2025-03-11", "--json"]
    result = CliRunner().invoke(build(), ["alerts", "try", "errors", *window])
    assert json.loads(result.stdout)["alerts"] == [
        {
            "rule": "errors",
            "labels": {"resource.service.name": "pay"},
            "fired_at": "2025-03-10T12:03:00Z",
            "resolved_at": "2025-03-10T12:05:00Z",
            "value": 2,
        }
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_are_read_as_editors_save_them(rules, encoding):
    text = ERRORS.replace("above: 1", "above: 250 ms").replace("\n", "\r\n")
    rules.write_bytes(text.encode(encoding))
    assert read_rules(rules)["errors"].above == 0.25


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("above", "abvoe", "abvoe"),
        ("above: 1", "above: 1,5", "valid number"),
        ("above: 1", "above: yes", "a number or a duration"),
        ("above: 1", "above: 1\n    below: 2", "either"),
        ("for: 2m", "for: soon", "for"),
        (" | count_over_time() by (resource.service.name)", "", "metrics function"),
        ("- name: errors\n   ", "-", "has no name"),
    ],
)
def test_a_wrong_rule_names_its_fault_and_spares_the_others(rules, old, new, cause):
    rules.write_text(ERRORS.replace(old, new) + SILENCE.replace("rules:", ""))
    wrong, right = read_rules(rules).values()
    assert cause in str(wrong)
    assert (type(wrong), type(right)) == (InvalidInputError, Rule)


def test_a_repeated_key_is_refused(rules):
    rules.write_text(ERRORS + SILENCE)
    with pytest.raises(InvalidInputError, match="`rules` is repeated"):
        read_rules(rules)
