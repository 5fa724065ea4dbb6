import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest

from trace_platform import Client
from trace_platform.errors import AccessDeniedError, InvalidInputError, UnavailableError

ORDERS = "shop.sales.orders"
TOKEN = "r" * 16


@contextmanager
def losing_answers(client, statuses):
    """Passes each POST on. The first answers are replaced by a status, or with None are lost."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = client.post(self.path, content=body, headers=dict(self.headers))
            if status := statuses.pop(0) if statuses else answer.status_code:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(answer.content)

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()


def test_an_insert_whose_answers_are_lost_is_written_once(client, api):
    api.datasets.register(ORDERS, pa.schema({"number": pa.int64()}))
    with losing_answers(client, [None, 503]) as url, Client(url) as relayed:
        assert relayed.datasets.insert(ORDERS, [{"number": 1}]).replayed
    assert api.datasets.list()["rows"].to_list() == [1]


def test_an_insert_that_fails_says_how_to_repeat_it_safely():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        api = Client(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=1)
        with api, pytest.raises(UnavailableError, match=r"did not answer.*idempotency_key='\w+'"):
            api.datasets.insert(ORDERS, [{"number": 1}])


def test_the_address_and_token_come_from_the_environment(serve, monkeypatch):
    monkeypatch.setenv("TRACE_PLATFORM_URL", str(serve(read_tokens=TOKEN).base_url))
    with Client() as api, pytest.raises(AccessDeniedError, match="valid token"):
        api.search()
    monkeypatch.setenv("TRACE_PLATFORM_TOKEN", TOKEN)
    with Client() as api:
        assert api.search().is_empty()
        with pytest.raises(AccessDeniedError, match="ingest scope"):
            api.scenarios.save("smoke", [{"ask": "Why?"}])


@pytest.mark.parametrize("arguments", [{"token": "se\ncret"}, {"url": "http://me:secret@host"}])
def test_a_malformed_secret_is_refused_without_being_quoted(arguments):
    with pytest.raises(InvalidInputError) as refusal:
        Client(**arguments)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("code", "loaded", "unloaded"),
    [
        ("import trace_platform", "trace_platform", {"dagster", "polars", "pyarrow", "httpx"}),
        ("from trace_platform import Client", "polars", {"dagster", "datafusion", "psycopg"}),
        ("from trace_platform.cli import main; main()", "typer", {"dagster"}),
    ],
    ids=["package", "client", "help"],
)
def test_importing_and_help_load_no_more_than_they_need(code, loaded, unloaded):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{report}; {code}", "--help"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert loaded in modules
    assert unloaded.isdisjoint(modules)
