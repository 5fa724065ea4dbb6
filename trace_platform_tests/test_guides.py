"""Runs each guide's own code blocks. A `text` block has lines that the block before it prints."""

import io
import json
import os
import re
import shlex
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, redirect_stdout
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from typer.testing import CliRunner

from trace_platform.cli import build
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform_tests.processes import in_process_server
from trace_platform_tests.spans import MINUTE, MS, NOON, SECOND, ingest, span, trace_id

GUIDES = sorted((Path(__file__).parents[1] / "docs/guides").glob("*.md"))
ADMIN, LANGFUSE_KEY = "a" * 16, "sk-lf-0123456789abcdef"
IN_TEMPO, IN_JAEGER = "5b8efff798038103d269b633813fc60c", "a3ce929d0e0e4736"
TEMPO_SPAN = {"traceId": IN_TEMPO, "spanId": "01", "name": "GET /cart", "startTimeUnixNano": NOON}
CART = {"attributes": [{"key": "service.name", "value": {"stringValue": "cart"}}]}
JAEGER_SPAN = {
    "traceID": IN_JAEGER,
    "spanID": "01",
    "operationName": "invoice",
    "startTime": NOON // 1000,
    "duration": 5,
    "processID": "p1",
    "tags": [{"key": "error", "type": "bool", "value": True}],
}
BILLING = {"p1": {"serviceName": "billing"}}
OLD_ANSWERS = {
    f"tempo/api/traces/{IN_TEMPO}": {
        "batches": [{"resource": CART, "scopeSpans": [{"spans": [TEMPO_SPAN]}]}]
    },
    "jaeger/api/traces": {
        "data": [{"traceID": IN_JAEGER, "spans": [JAEGER_SPAN], "processes": BILLING}]
    },
}


def checkouts():
    """Sixty, of which the last twenty fail in a new version of `payments`."""
    began = time.time_ns() - 10 * MINUTE
    for n in range(60):
        trace = "4bf92f3577b34da6a3ce929d0e0e4736" if n == 59 else trace_id(n)
        both = {"start": began + n * SECOND, "error": n >= 40, "kind": 2}
        yield span(
            trace,
            id=1,
            service="checkout",
            name="POST /checkout",
            duration=120 * MS,
            attributes={"customer.id": "acme" if n % 4 else "globex"},
            **both,
        )
        version = {"service.version": "2.4.0" if n >= 40 else "2.3.9"}
        yield span(
            trace,
            parent=1,
            service="payments",
            name="charge",
            duration=80 * MS,
            resource=version,
            **both,
        )


@pytest.fixture(scope="module")
def places(tmp_path_factory, postgres_url):
    """The lake, and the servers that stand in for those that the guides name."""
    folder = tmp_path_factory.mktemp("guides")
    for path, answer in OLD_ANSWERS.items():
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(json.dumps(answer))
    settings = load_settings(
        home=folder / "home",
        postgres_url=postgres_url,
        postgres_schema=f"test_{uuid.uuid4().hex}",
        ingest_interval="0",
        admin_tokens=ADMIN,
        ingest_tokens=LANGFUSE_KEY,
    )
    with ExitStack() as stack:
        platform = stack.enter_context(open_platform(settings, "server"))
        spans = [*checkouts()]
        for _ in range(2):  # So that a guide which counts a repeat twice fails.
            ingest(platform.lake, spans)
        server = stack.enter_context(in_process_server(platform))
        files = partial(SimpleHTTPRequestHandler, directory=folder)
        old = stack.enter_context(HTTPServer(("127.0.0.1", 0), files))
        threading.Thread(target=old.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(old.shutdown)
        addresses = {
            "http://localhost:4318": str(server.base_url),
            "http://tempo:3200": f"http://127.0.0.1:{old.server_port}/tempo",
            "http://jaeger:16686": f"http://127.0.0.1:{old.server_port}/jaeger",
        }
        yield settings.lake, addresses


def run_shell(code, monkeypatch):
    """Our own command runs in this process, which saves a second each time."""
    printed = ""
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = map(os.path.expandvars, shlex.split(line, comments=True))
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("=", 1))
        elif program == "trace-platform":
            done = CliRunner().invoke(build(), arguments, catch_exceptions=False)
            assert done.exit_code == 0, (line, done.output)
            printed += done.output
        else:
            printed += subprocess.check_output([program, *arguments], text=True)
    return printed


def has_line(printed, expected):
    """Spacing does not count, and `…` stands for anything."""
    pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("…")))
    return any(re.fullmatch(pattern, " ".join(line.split())) for line in printed.splitlines())


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_runs_and_prints_what_it_shows(guide, places, monkeypatch, tmp_path):
    lake, addresses = places
    text = guide.read_text("utf-8")
    assert {*re.findall(r"https?://[\w.:-]+", text)} <= addresses.keys()
    for named, real in addresses.items():
        text = text.replace(named, real)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TRACE_PLATFORM_TOKEN", ADMIN)
    monkeypatch.setenv("TRACE_PLATFORM_LAKE_URL", lake)
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)

    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert "text" in dict(blocks)
    names, printed = {}, ""
    for language, code in blocks:
        if language == "sh":
            printed = run_shell(code, monkeypatch)
        elif language == "python":
            with redirect_stdout(io.StringIO()) as out:
                exec(code, names)
            printed = out.getvalue()
        else:
            assert language == "text"
            missing = [line for line in code.splitlines() if line and not has_line(printed, line)]
            assert not missing, printed
