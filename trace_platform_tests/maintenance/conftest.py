import json

import pytest
from typer.testing import CliRunner

from trace_platform import cli


@pytest.fixture
def command(configure, monkeypatch):
    # The handler would outlive the stream that the runner captures.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)

    def invoke(*arguments, expect=0):
        result = CliRunner().invoke(cli.build(), arguments, catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke
