import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from trace_platform.cli.commands.check import app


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


@pytest.fixture
def gate(configure, monkeypatch):
    """Runs `trace-platform check` on some checks in this process, where faults can be planted."""
    # The runner's stream is closed afterwards, and must not stay in the root logger.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)

    def run(*only, options=()):
        arguments = ["--json", "--no-record", *(f"--only={each}" for each in only), *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return Run(result.exit_code, json.loads(result.stdout))

    return run
