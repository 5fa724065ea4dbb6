"""The processes of a soak: each is started again whenever it ends."""

import os
import shutil
import signal
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import httpx
import psutil
import psycopg

from trace_platform import times
from trace_platform.bench.proxy import Proxy, run_proxy
from trace_platform.bench.s3 import S3Server, run_s3_server
from trace_platform.postgres import embedded
from trace_platform_tests.forking import command, fork
from trace_platform_tests.processes import eventually, free_port, http_client
from trace_platform_tests.soak import programs
from trace_platform_tests.soak.ledger import WINDOW
from trace_platform_tests.soak.orders import Orders
from trace_platform_tests.soak.steps import Traps

ROOT = Path(__file__).parents[2]
# Short enough that pauses outlast leases and pins, and that only pins protect readers.
HOSTILE_SETTINGS = {
    "LEASE_LIFETIME": "2s",
    "PIN_LIFETIME": "4s",
    "VACUUM_GRACE": "0",
    "UNSAFE_VACUUM": "true",
    "STORE_TIMEOUT": "3s",
    "POLL_INTERVAL": "1s",
    "RANGE_CACHE_SIZE": "0",
    "WARMUP_FILES": "10",
    "DAGSTER_DERIVE_INTERVAL": "30s",
    "DAGSTER_COMPACT_INTERVAL": "30s",
}
RETENTION_SETTINGS = {
    # So that the dates before the ledger's window have expired.
    "RETENTION": f"{(times.now().date() - date.fromisoformat(WINDOW['start'])).days}d",
    "KEEP": '[{"query": "{ status = error }", "for": "20000d"}]',
}


class Kept:
    """A program that runs again and again."""

    def __init__(self, *launch):
        self._launch, self._closed, self._process = launch, threading.Event(), None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    def processes(self):
        """Its own, and those of its workers or runs."""
        with suppress(psutil.NoSuchProcess):
            if (process := self._process) and process.is_running():
                return [process, *process.children(recursive=True)]
        return []

    def leads(self, session):
        return (process := self._process) is not None and process.pid == session

    def close(self):
        self._closed.set()
        while self._thread.is_alive():
            send_signal(self.processes(), signal.SIGKILL)
            self._thread.join(0.1)

    def _keep(self):
        while not self._closed.wait(0.05):
            forked = fork(*self._launch)
            with suppress(psutil.NoSuchProcess):
                self._process = psutil.Process(forked.pid)
            forked.join()


def send_signal(processes, number):
    """False if all of them had ended already."""
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached


@dataclass
class Cluster:
    folder: Path
    environment: dict
    store: S3Server
    proxy: Proxy
    traps: Traps
    orders: Orders
    workers: tuple
    servers: list = field(default_factory=list)
    clients: list = field(default_factory=list)
    maintainers: list = field(default_factory=list)

    def own_process(self, pid):
        """In a list, which is empty unless it is still one of the cluster's."""
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            process, session = psutil.Process(pid), os.getsid(pid)
            if any(kept.leads(session) for kept in self.servers + self.maintainers):
                return [process]
        return []

    def sql(self, statement, *parameters):
        url = self.environment["TRACE_PLATFORM_POSTGRES_URL"]
        with psycopg.connect(url, options="-c search_path=trace_platform") as connection:
            return connection.execute(statement, parameters or None).fetchall()

    def run(self, *arguments):
        log = self.folder / "commands.log"
        process = fork(command, arguments, self.environment, log)
        process.join()
        assert process.exitcode == 0, (arguments, log.read_text()[-2000:])

    def logs(self):
        """Of the product's own processes, by file."""
        return {log: log.read_text() for log in self.folder.glob("[smc]*.log")}

    def tasks_done(self):
        return Counter(self.traps.work_done())

    def await_servers(self):
        def ready(client):
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        eventually(lambda: all(map(ready, self.clients)), 180)


@contextmanager
def run_cluster(folder, *, workers, maintainers, dagster):
    """`workers` has a number for each server."""
    with ExitStack() as stack:
        stack.callback(embedded.stop, folder)
        store = stack.enter_context(run_s3_server(folder / "s3"))
        proxy = stack.enter_context(run_proxy(store, 5))
        foreign = ("TRACE_PLATFORM_", "AWS_", "OTEL_", "DAGSTER_")
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(foreign)
        }
        settings = {
            **HOSTILE_SETTINGS,
            **RETENTION_SETTINGS,
            "HOME": str(folder),
            "LAKE_URL": store.make_bucket("soak"),
            "POSTGRES_URL": embedded.ensure_running(folder),
        }
        environment |= proxy.environment() | {f"TRACE_PLATFORM_{k}": v for k, v in settings.items()}
        cluster = Cluster(folder, environment, store, proxy, Traps(folder), Orders(folder), workers)

        def keep(name, program, *arguments, **variables):
            kept = Kept(program, arguments, environment | variables, folder / f"{name}.log")
            stack.callback(kept.close)
            return kept

        for count in workers:
            port = free_port()
            cluster.servers.append(keep(f"server-{port}", programs.server, port, count))
            cluster.clients.append(stack.enter_context(http_client(port)))
        cluster.await_servers()
        for number in range(maintainers):
            cluster.maintainers.append(
                keep(f"maintainer-{number}", programs.maintainer, number == 0)
            )
        if dagster:
            (home := folder / "dagster").mkdir()
            shutil.copy(ROOT / "dagster.yaml", home)
            workspace = str(ROOT / "workspace.yaml")
            daemon = keep("dagster", programs.dagster, workspace, DAGSTER_HOME=str(home))
            cluster.maintainers.append(daemon)
        yield cluster
