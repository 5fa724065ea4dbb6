"""Creates, starts and stops the cluster in `<home>/postgres`.

Two locks order everything. Whoever creates, starts or stops the cluster holds the one on
`postgres/`. Every process of the server inherits the one on `postgres/data/`, so that lock says
whether any is alive, which a pid file cannot.
"""

import fcntl
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from psycopg import pq

from trace_platform.errors import UnavailableError
from trace_platform.postgres.embedded import address, binaries
from trace_platform.postgres.embedded.account import Account
from trace_platform.postgres.embedded.locks import is_locked, locked

_START_TIMEOUT_SECONDS = 120
_STOP_TIMEOUT_SECONDS = 60
_MAX_LOG_BYTES = 10 << 20
_SETTINGS = {
    "listen_addresses": "",
    "port": address.PORT,
    # Relative to the data folder, so that the length of its path does not matter.
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "max_connections": 300,
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
}


def ensure_running(home: Path, *, durable: bool = True) -> str:
    """The URL of this home's cluster, which is first created and started if need be.

    The server outlives the caller, and its URL is the same at every start. With `durable=False` a
    server that this call starts never waits for the disk: that is for scratch data only.
    """
    if url := running_url(home):
        return url
    data = _data_folder(home)
    with _explaining_os_errors(data):
        data.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(data.parent) as turn:
            # A server may be starting for a caller that was killed, or be on its way down.
            if not _comes_up(data):
                account = Account.for_cluster(data)
                programs = binaries.find(account, data)
                if not data.exists():
                    _create(data, programs, account, turn, durable)
                _start(data, programs, account, durable)
        return address.url(data)


def running_url(home: Path) -> str | None:
    """The URL of this home's cluster, if it accepts connections now."""
    data = _data_folder(home)
    with _explaining_os_errors(data):
        return address.url(data) if _accepts_connections(data) else None


def stop(home: Path) -> bool:
    """Stop this home's cluster, ending its sessions. False if it was not running."""
    data = _data_folder(home)
    with _explaining_os_errors(data):
        if not data.exists():
            return False
        with locked(data.parent):
            if not _comes_up(data):
                return False
            pid = int((data / "postmaster.pid").read_text().partition("\n")[0])
            # Postgres's fast shutdown, then its immediate one. Neither loses a commit.
            for shutdown in (signal.SIGINT, signal.SIGQUIT):
                with suppress(ProcessLookupError):
                    os.kill(pid, shutdown)
                if _wait(lambda: _has_stopped(data), _STOP_TIMEOUT_SECONDS):
                    return True
            raise _failure(data, f"(process {pid}) did not stop")


def _data_folder(home: Path) -> Path:
    return home.expanduser().resolve() / "postgres" / "data"


def _log_file(data: Path) -> Path:
    return data.with_name("server.log")


def _accepts_connections(data: Path) -> bool:
    return (data / address.SOCKET_NAME).exists() and (
        pq.PGconn.ping(f"{address.url(data)}&connect_timeout=5".encode()) == pq.Ping.OK
    )


def _has_stopped(data: Path) -> bool:
    return not is_locked(data) and not _accepts_connections(data)


def _comes_up(data: Path) -> bool:
    """Wait until the server either accepts connections or is wholly gone, and say which."""
    if not _wait(lambda: not is_locked(data) or _accepts_connections(data), _START_TIMEOUT_SECONDS):
        raise _failure(data, f"accepted no connection in {_START_TIMEOUT_SECONDS} s")
    return _accepts_connections(data)


def _create(data: Path, programs: Path, account: Account, turn: int, durable: bool) -> None:
    # Built aside and renamed, so that a cluster is either whole or absent.
    draft = data.with_name("data.new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    account.take(draft)
    # Trust is safe: there is no TCP port, and only the owner can reach the socket.
    options = ["--username", address.ROLE, "--auth=trust", "--encoding=UTF8", "--locale=C"]
    if not durable:
        options.append("--no-sync")
    with locked(draft) as descriptor:
        # initdb inherits our turn, so that if we are killed the next caller waits for it to end.
        result = account.run(
            [programs / "initdb", "--pgdata", account.path_to(draft, descriptor), *options],
            inherit=[descriptor, turn],
        )
    if result.returncode:
        said = result.stdout.decode(errors="replace").strip()[-1000:]
        raise UnavailableError(f"The embedded Postgres could not be created in {data}:\n{said}")
    draft.rename(data)


def _start(data: Path, programs: Path, account: Account, durable: bool) -> None:
    # No server is alive, but Postgres would believe these if their pid has been given out again.
    for stale in ("postmaster.pid", f"{address.SOCKET_NAME}.lock"):
        (data / stale).unlink(missing_ok=True)
    account.take(data)
    log = _log_file(data)
    if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
        log.replace(log.with_suffix(".log.old"))
    settings = _SETTINGS if durable else _SETTINGS | {"fsync": "off", "full_page_writes": "off"}
    with ExitStack() as stack:
        held = [stack.enter_context(locked(data))]
        if (link := address.socket_folder(data)) != data:
            # systemd's cleaner of /tmp spares a locked folder.
            held.append(stack.enter_context(locked(link.parent, fcntl.LOCK_SH)))
        server: list[str | Path] = [programs / "postgres", "-D", account.path_to(data, held[0])]
        server += [f"--{name}={value}" for name, value in settings.items()]
        # The shell exits at once, so the server is not our child and shares nothing of our fate.
        account.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *server],
            inherit=held,
            output=stack.enter_context(log.open("ab")),
        )
    if not _comes_up(data):
        raise _failure(data, "did not start")


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _failure(data: Path, what: str) -> UnavailableError:
    log = _log_file(data)
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return UnavailableError("\n".join([f"The embedded Postgres {what}. {log} ends:", *lines[-8:]]))


@contextmanager
def _explaining_os_errors(data: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"The embedded Postgres in {data} is unusable: {error}") from error
