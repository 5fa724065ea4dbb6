"""Running the last release's real code, which is taken from git's history."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from trace_platform_tests.processes import eventually, free_port, http_client

COMMIT = "7d3b9d6"
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Ended:
    status: int
    output: str


class Release:
    """Each command is a process, forked from one that has imported the release already."""

    def __init__(self, folder, launcher):
        self.folder, self._launcher = folder, launcher

    def run(self, *arguments, **variables):
        log = self.folder / "command.log"
        return Ended(self._launch(arguments, variables, log, wait=True), log.read_text())

    def succeed(self, *arguments, **variables):
        ended = self.run(*arguments, **variables)
        assert ended.status == 0, ended.output
        return ended.output

    @contextmanager
    def serving(self, **variables):
        """Gives an HTTP client."""
        port = free_port()
        arguments = ("serve", "--port", port, "--grpc-port", 0)
        pid = self._launch(arguments, variables, self.folder / f"server-{port}.log", wait=False)
        with ExitStack() as stack:
            stack.callback(self._ask, {"stop": pid, "signal": signal.SIGTERM})
            client = stack.enter_context(http_client(port))

            def ready():
                with suppress(httpx.TransportError):
                    return client.get("/readyz").is_success

            eventually(ready, 120)
            yield client

    def _launch(self, arguments, variables, log, *, wait):
        request = {"arguments": list(map(str, arguments)), "log": str(log), "wait": wait}
        return self._ask(request | {"environment": os.environ | variables})

    def _ask(self, request):
        print(json.dumps(request), file=self._launcher.stdin, flush=True)
        return int(self._launcher.stdout.readline())


@contextmanager
def released_code(folder):
    command = ["git", "-C", _HERE.parents[1], "archive", COMMIT]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"commit {COMMIT} is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    with subprocess.Popen(
        [sys.executable, "-P", _HERE / "released_launcher.py"],
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as launcher:
        assert Path(launcher.stdout.readline().strip()).is_relative_to(folder)
        yield Release(folder, launcher)
