import json
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from trace_platform.checks.latency import budgets, checks, meter
from trace_platform.checks.latency.scratch import open_scratch
from trace_platform.cli.commands.check import app
from trace_platform.orchestration.gate_server import serve_in_process
from trace_platform.settings import load_settings


@dataclass
class Run:
    exit_code: int
    report: dict

    def __getitem__(self, check_id):
        [found] = [c for c in self.report["checks"] if f"{c['asset']}:{c['name']}" == check_id]
        return found

    def having(self, *statuses):
        checks = self.report["checks"]
        return {f"{c['asset']}:{c['name']}": c["detail"] for c in checks if c["status"] in statuses}

    def assert_clean(self):
        assert self.having("failed", "error", "warning", "waived") == {}
        assert (self.exit_code, self.report["passed"]) == (0, True)

    def assert_passed(self, check_id):
        self.assert_clean()
        assert self[check_id]["status"] == "passed"

    def assert_blocked_by(self, check_id, *words):
        assert (self.exit_code, self.report["passed"]) == (1, False)
        assert (self[check_id]["passed"], self[check_id]["blocking"]) == (False, True)
        for word in words:
            assert word in self[check_id]["detail"]

    def assert_warned_by(self, check_id, *words):
        assert (self.exit_code, self.report["passed"]) == (0, True)
        assert (self[check_id]["passed"], self[check_id]["blocking"]) == (False, False)
        for word in words:
            assert word in self[check_id]["detail"]


@pytest.fixture(scope="package")
def built_scratch(postgres_url, tmp_path_factory):
    settings = load_settings(home=tmp_path_factory.mktemp("home"), postgres_url=postgres_url)
    with open_scratch(settings, serve_in_process) as scratch:
        yield scratch


@pytest.fixture
def scratch(built_scratch, monkeypatch):
    """The scratch lake is the same in every run, so tests that only read it share one."""
    monkeypatch.setattr(checks, "open_scratch", lambda *_: nullcontext(built_scratch))


@pytest.fixture
def gate(configure, monkeypatch):
    """Runs `trace-platform check` on some checks in this process, where faults can be planted."""
    # The runner's stream is closed afterwards, and must not stay in the root logger.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)
    monkeypatch.setattr(budgets, "_ROUNDS", 1)
    monkeypatch.setattr(meter, "_SPIN_SECONDS", 0.004)

    def run(*only, options=()):
        arguments = ["--json", "--no-record", *(f"--only={each}" for each in only), *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return Run(result.exit_code, json.loads(result.stdout))

    return run
