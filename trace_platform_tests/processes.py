"""Running the product as users do."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn

from trace_platform.server.app import create_app
from trace_platform.server.service import open_service
from trace_platform_tests.forking import command, fork

COMMAND = [sys.executable, "-m", "trace_platform"]
_COMMAND_SECONDS = 240


def eventually(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def http_client(port):
    return httpx.Client(
        base_url=f"http://127.0.0.1:{port}", timeout=120, verify=False, trust_env=False
    )


@contextmanager
def in_process_server(platform):
    with open_service(platform) as service, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(
            uvicorn.Config(create_app(service), log_config=None, lifespan="off")
        )
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with http_client(listener.getsockname()[1]) as client:
                eventually(lambda: server.started)
                client.platform, client.service = platform, service
                yield client
        finally:
            server.should_exit = True
            thread.join(30)


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def run(self, *arguments, expect=0, stdin=None, **variables):
        """A finished command. It is forked, unless it reads a pipe."""
        arguments, environment = [*map(str, arguments)], os.environ | variables
        if stdin is None:
            done = self._forked(arguments, environment)
        else:
            done = subprocess.run(
                [*COMMAND, *arguments],
                input=stdin,
                capture_output=True,
                text=not isinstance(stdin, bytes),
                env=environment,
                timeout=_COMMAND_SECONDS,
            )
        assert done.returncode == expect, (done.stdout, done.stderr)
        return done

    @staticmethod
    def _forked(arguments, environment):
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("stdout", "stderr")]
            process = fork(command, arguments, environment, *streams)
            try:
                process.join(_COMMAND_SECONDS)
            finally:
                process.kill()
            printed = (stream.read_text() for stream in streams)
            return subprocess.CompletedProcess(arguments, process.exitcode, *printed)

    def serve(self, *arguments, wait=True, **variables):
        """An HTTP client for a new server. It also has `.process` and `.log`."""
        port = free_port()
        client = self.enter_context(http_client(port))
        client.log = self._folder / f"server-{port}.log"
        with client.log.open("w") as log:
            client.process = subprocess.Popen(
                [*COMMAND, "serve", "--port", str(port), "--grpc-port", "0", *map(str, arguments)],
                stdout=log,
                stderr=log,
                env=os.environ | variables,
            )
        self.callback(client.process.wait)
        self.callback(client.process.kill)
        return self.ready(client) if wait else client

    @staticmethod
    def ready(client):
        def answers():
            assert client.process.poll() is None, client.log.read_text()
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        eventually(answers, 120)
        return client
