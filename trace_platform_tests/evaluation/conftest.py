import pytest
from typer.testing import CliRunner

from trace_platform.cli import build


@pytest.fixture
def command(configure, monkeypatch):
    """Runs a command in this process, and gives what it printed."""
    # The handler would outlive the stream that the runner captures.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)

    def run(*arguments, stdin=None, expect=0):
        result = CliRunner().invoke(build(), list(map(str, arguments)), input=stdin)
        assert result.exit_code == expect, (result.output, result.exception)
        return result.stdout

    return run
