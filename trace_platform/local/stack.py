"""Starts Postgres, the server and Dagster in order, and stops them in reverse."""

import fcntl
import logging
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote

from trace_platform.checks.local_server import advertised
from trace_platform.errors import ConflictError, InvalidInputError, UnavailableError
from trace_platform.local.supervisor import Supervisor
from trace_platform.postgres import embedded, pins
from trace_platform.postgres.database import Database
from trace_platform.postgres.embedded.locks import locked
from trace_platform.settings import Settings

HOST = "127.0.0.1"
_SERVER, _CODE, _UI, _DAEMON = "server", "dagster-code-server", "dagster-ui", "dagster-daemon"
_LONGEST_SOCKET_PATH = 100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ports:
    """The ports that `up` listens on. Each field is named for its option."""

    port: int
    grpc_port: int
    dagster_port: int

    def claimed(self) -> "Ports":
        """With a free port in place of each 0. Raises if one is busy, before anything starts."""
        with ExitStack() as held:
            found = {}
            for name, port in asdict(self).items():
                try:
                    listener = held.enter_context(socket.create_server((HOST, port)))
                except OSError as error:
                    cause = os.strerror(error.errno or 0).lower()
                    raise InvalidInputError(
                        f"Cannot listen on {HOST}:{port}: {cause}. Stop what is using it, or "
                        f"choose another port with --{name.replace('_', '-')}."
                    ) from None
                found[name] = listener.getsockname()[1]
        return Ports(**found)


class Stack:
    """The processes that `up` runs. They get this process's environment, which it adds to."""

    def __init__(self, settings: Settings, ports: Ports, stop: threading.Event) -> None:
        self._settings, self._ports = settings, ports.claimed()
        self._dagster_home = settings.home / "dagster"
        self.logs = settings.home / "logs"
        scheme = "https" if settings.tls_certificate else "http"
        self.server_url = f"{scheme}://{HOST}:{self._ports.port}"
        self.grpc_address = f"{HOST}:{self._ports.grpc_port}"
        self.dagster_url = f"http://{HOST}:{self._ports.dagster_port}"
        with ExitStack() as exits:
            exits.enter_context(_only_stack(settings.home, self._dagster_home))
            if not settings.postgres_url:
                url = exits.enter_context(_embedded_postgres(settings))
                # Or a child that is on its way out would start it again.
                os.environ["TRACE_PLATFORM_POSTGRES_URL"] = url
            self._code_socket = exits.enter_context(_code_socket(self._dagster_home))
            self._supervisor = exits.enter_context(closing(Supervisor(self.logs, stop)))
            self._exits = exits.pop_all()
        os.environ["DAGSTER_HOME"] = str(self._dagster_home)
        os.environ["TRACE_PLATFORM_DAGSTER_URL"] = self.dagster_url
        if "pages_url" not in settings.model_fields_set:
            os.environ["TRACE_PLATFORM_PAGES_URL"] = self.server_url
        # Or a module in the user's folder could be imported in place of ours.
        os.environ["PYTHONSAFEPATH"] = "1"
        # A launch waits for a new process to load the code, which can take a busy machine minutes.
        os.environ.setdefault("DAGSTER_GRPC_TIMEOUT_SECONDS", "600")

    def start_server(self) -> None:
        """Dagster's storage is made ready while the server starts."""
        ports = [f"--port={self._ports.port}", f"--grpc-port={self._ports.grpc_port}"]
        self._start(_SERVER, "trace_platform", "serve", f"--host={HOST}", *ports)
        from trace_platform.orchestration.local_instance import LocalInstance  # Slow to import.

        self._instance = self._exits.enter_context(closing(LocalInstance(self._dagster_home)))
        self._instance.close_abandoned_runs()
        self._supervisor.wait_until(_SERVER, lambda: _accepts((HOST, self._ports.port)))
        if _admits_canary(self._settings):
            self._exits.enter_context(advertised(self._settings, self.server_url))

    def start_dagster(self) -> None:
        from trace_platform.orchestration.internals import DAEMON_MODULE  # Slow to import.

        self._exits.callback(self._stop_dagster)
        code = self._code_socket
        self._start(
            _CODE,
            *("dagster", "code-server", "start", f"--socket={code}", "--log-level=warning"),
            *("--module-name=trace_platform.definitions", "--attribute=defs"),
            f"--working-directory={self._dagster_home}",
        )
        self._supervisor.wait_until(_CODE, lambda: _accepts(str(code)))
        workspace = f"--workspace={self._instance.write_workspace(code)}"
        self._start(_DAEMON, DAEMON_MODULE, "run", workspace, "--log-level=warning")
        port = self._ports.dagster_port
        self._start(_UI, "dagster_webserver", workspace, f"--host={HOST}", f"--port={port}")
        self._supervisor.wait_until(_UI, lambda: _accepts((HOST, port)))

    def pause(self, seconds: float) -> None:
        """Wait, then raise if a stop was asked for or a part has ended."""
        self._supervisor.pause(seconds)
        if not self._postgres_runs():
            log = self._settings.home / "postgres" / "server.log"
            raise UnavailableError(f"The embedded Postgres has stopped. Its log is {log}")

    def close(self) -> None:
        self._exits.close()

    def _stop_dagster(self) -> None:
        # These hold nothing that a kill would lose, and are slow to leave by themselves.
        self._supervisor.end(_DAEMON, _UI, patience=2)
        try:
            if reachable := self._postgres_runs():
                self._instance.cancel_runs()
            self._supervisor.end(_CODE, patience=3)
            if reachable:
                self._instance.close_abandoned_runs()
        except Exception as error:  # The next start closes them, and the rest must still stop.
            _log.warning("Could not cancel Dagster's runs", extra={"cause": repr(error)})

    def _start(self, name: str, module: str, *arguments: str) -> None:
        self._supervisor.start(name, [sys.executable, "-m", module, *arguments])

    def _postgres_runs(self) -> bool:
        """A user's Postgres counts as running: every part rides out its outages."""
        return bool(self._settings.postgres_url or embedded.running_url(self._settings.home))


@contextmanager
def _only_stack(home: Path, dagster_home: Path) -> Iterator[None]:
    with ExitStack() as held:
        try:
            dagster_home.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(locked(dagster_home, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise ConflictError(f"`trace-platform up` is already running on {home}.") from None
        except OSError as error:
            raise InvalidInputError(f"Cannot use {home} as a home: {error}") from None
        yield


@contextmanager
def _code_socket(dagster_home: Path) -> Iterator[Path]:
    """The same at each start if it can be. Dagster's UI finds a sensor's last tick by it."""
    path = dagster_home.absolute() / "code"
    # gRPC reads the path as part of a URL.
    if len(str(path)) <= _LONGEST_SOCKET_PATH and quote(str(path)) == str(path):
        path.unlink(missing_ok=True)
        yield path
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder) / "code"


@contextmanager
def _embedded_postgres(settings: Settings) -> Iterator[str]:
    was_running = embedded.running_url(settings.home)
    url = embedded.ensure_running(settings.home)
    try:
        yield url
    finally:
        if was_running and _has_servers(url, settings.postgres_schema):
            _log.warning("Left Postgres running for another server; `trace-platform down` stops it")
        else:
            embedded.stop(settings.home)


def _admits_canary(settings: Settings) -> bool:
    """A certificate seldom names 127.0.0.1, and the canary must both write and read."""
    needs_token = settings.ingest_tokens or settings.read_tokens
    has_token = settings.gate_token or settings.admin_tokens
    return settings.server_role == "all" and not (
        settings.tls_certificate or (needs_token and not has_token)
    )


def _has_servers(url: str, schema: str) -> bool:
    with suppress(UnavailableError), closing(Database(url, schema, migrate=False)) as database:
        return bool(pins.live_servers(database))
    return False


def _accepts(address: str | tuple[str, int]) -> bool:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        probe.settimeout(1)
        return probe.connect_ex(address) == 0
