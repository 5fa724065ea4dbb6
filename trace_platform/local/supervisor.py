"""Child processes that start together, are watched together and never outlive their parent."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from trace_platform.errors import UnavailableError

_START_SECONDS = 300
_MAX_LOG_BYTES = 10 * 2**20
_LOG_LINES_SHOWN = 12
# Reads process groups until its input closes, which happens by itself if we are killed.
_WATCHDOG = 'while read -r id; do groups="$groups -$id"; done; kill -s TERM -- $groups'


class StopRequested(Exception):  # noqa: N818
    """Not a failure: the user asked to stop."""


@dataclass(frozen=True)
class _Child:
    process: subprocess.Popen[bytes]
    log: Path
    log_start: int


class Supervisor:
    """Starts child processes, notices when one dies, and ends them with all they started."""

    def __init__(self, logs: Path, stop: threading.Event) -> None:
        self._logs, self._stop = logs, stop
        self._children: dict[str, _Child] = {}
        logs.mkdir(parents=True, exist_ok=True)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def start(self, name: str, command: Sequence[str | Path]) -> None:
        log = self._logs / f"{name}.log"
        if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
            log.replace(log.with_suffix(".log.old"))
        with log.open("ab") as output:
            start = output.tell()
            # In a group of its own, so that Ctrl-C reaches only us and we choose the order.
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        self._children[name] = _Child(process, log, start)
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(b"%d\n" % process.pid)

    def pause(self, seconds: float) -> None:
        """Wait, then raise if a stop was asked for or a child has ended."""
        if self._stop.wait(seconds):
            raise StopRequested
        for name, child in self._children.items():
            if (status := child.process.poll()) is not None:
                how = f"by signal {-status}" if status < 0 else f"with status {status}"
                raise self._failure(name, f"ended {how}")

    def wait_until(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if time.monotonic() > deadline:
                raise self._failure(name, f"was not ready after {_START_SECONDS} seconds")
            self.pause(0.1)

    def end(self, *names: str, patience: float = 30) -> None:
        """End these children and all that they started: by SIGTERM, and then by force."""
        children = [self._children.pop(name) for name in names if name in self._children]
        groups = {child.process.pid for child in children}
        for each in (signal.SIGTERM, signal.SIGKILL):
            for group in groups:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, each)
            deadline = time.monotonic() + patience
            while (groups := _alive(groups)) and time.monotonic() < deadline:
                time.sleep(0.05)
        for child in children:
            child.process.wait()

    def close(self) -> None:
        self.end(*self._children)
        self._watchdog.kill()
        self._watchdog.communicate()

    def _failure(self, name: str, what: str) -> UnavailableError:
        child = self._children[name]
        with child.log.open("rb") as log:
            log.seek(max(child.log_start, child.log.stat().st_size - 8192))
            lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        return UnavailableError("\n".join([f"The {name} {what}. Its log is {child.log}", *lines]))


def _alive(groups: set[int]) -> set[int]:
    """The groups with a member that runs. Zombies stay for good where process 1 reaps none."""
    found = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            group = os.getpgid(pid)
            if group in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.add(group)
    return found
