"""The processes of a soak: each is started again whenever it ends."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from trace_platform.bench.proxy import Proxy, run_proxy
from trace_platform.bench.s3 import run_s3_server
from trace_platform.postgres import embedded
from trace_platform_tests.processes import COMMAND, eventually, free_port, http_client

ROOT = Path(__file__).parents[2]
# Short enough that pauses outlast leases and pins, and that only pins protect readers.
HOSTILE_SETTINGS = {
    "LEASE_LIFETIME": "3s",
    "PIN_LIFETIME": "6s",
    "VACUUM_GRACE": "0",
    "UNSAFE_VACUUM": "true",
    "STORE_TIMEOUT": "3s",
    "POLL_INTERVAL": "1s",
    "RANGE_CACHE_SIZE": "0",
    "DAGSTER_DERIVE_INTERVAL": "30s",
    "DAGSTER_COMPACT_INTERVAL": "30s",
}


class Kept:
    """A command that runs, again and again, in a process group of its own."""

    def __init__(self, command, environment, log):
        self.log = log
        self._command, self._environment = command, environment
        self._closed, self._lock, self._process = threading.Event(), threading.Lock(), None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    @property
    def pid(self):
        return self._process.pid

    def signal(self, number):
        with self._lock, suppress(ProcessLookupError):
            if self._process:
                os.killpg(self._process.pid, number)

    def close(self):
        self._closed.set()
        self.signal(signal.SIGKILL)
        self._thread.join()

    def _keep(self):
        while not self._closed.wait(0.3):
            with self._lock, self.log.open("a") as log:
                if self._closed.is_set():
                    return
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    cwd=ROOT,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self._process.wait()
            with self._lock:
                self._process = None


@dataclass
class Cluster:
    folder: Path
    environment: dict
    proxy: Proxy
    servers: list
    clients: list
    maintainers: list

    def restart_postgres(self, between):
        embedded.stop(self.folder)
        between()
        embedded.ensure_running(self.folder)

    def run(self, *arguments):
        done = subprocess.run(
            [*COMMAND, *arguments], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, (arguments, done.stdout, done.stderr)
        return done.stdout

    def tasks_done(self):
        logs = "".join(log.read_text() for log in self.folder.glob("maintainer-*.log"))
        return Counter(re.findall(r"^done (\w+)$", logs, re.MULTILINE))

    def await_servers(self):
        def ready(client):
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        eventually(lambda: all(map(ready, self.clients)), 180)


@contextmanager
def run_cluster(folder, *, servers, maintainers, dagster):
    with ExitStack() as stack:
        stack.callback(embedded.stop, folder)
        (folder / "s3").mkdir()
        store = stack.enter_context(run_s3_server(folder / "s3"))
        proxy = stack.enter_context(run_proxy(store, 5))
        foreign = ("TRACE_PLATFORM_", "AWS_", "OTEL_", "DAGSTER_")
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(foreign)
        }
        settings = HOSTILE_SETTINGS | {
            "HOME": str(folder),
            "LAKE_URL": store.make_bucket("soak"),
            "POSTGRES_URL": embedded.ensure_running(folder),
        }
        environment |= proxy.environment() | {f"TRACE_PLATFORM_{k}": v for k, v in settings.items()}

        def keep(name, *command, **variables):
            kept = Kept(command, environment | variables, folder / f"{name}.log")
            stack.callback(kept.close)
            return kept

        ports = [free_port() for _ in range(servers)]
        cluster = Cluster(
            folder,
            environment,
            proxy,
            [
                keep(f"server-{p}", *COMMAND, "serve", "--port", str(p), "--grpc-port", "0")
                for p in ports
            ],
            [stack.enter_context(http_client(port)) for port in ports],
            [],
        )
        cluster.await_servers()
        cluster.maintainers += [
            keep(f"maintainer-{n}", sys.executable, "-m", f"{__package__}.maintainer")
            for n in range(maintainers)
        ]
        if dagster:
            (home := folder / "dagster").mkdir()
            shutil.copy(ROOT / "dagster.yaml", home)
            daemon = (
                sys.executable,
                "-m",
                "dagster._daemon",
                "run",
                "-w",
                str(ROOT / "workspace.yaml"),
            )
            cluster.maintainers.append(keep("dagster", *daemon, DAGSTER_HOME=str(home)))
        yield cluster
