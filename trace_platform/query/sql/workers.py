"""Worker processes, kept warm between statements."""

import atexit
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe

import psutil
import pyarrow as pa

from trace_platform.errors import QueryLimitError, UnavailableError

_TICK_SECONDS = 0.01
_START_SECONDS = 60
_MOST_KEPT_BYTES = 256 * 2**20
"""What a worker may have grown by, and still be used again."""
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "TZDIR")


class Worker:
    """A process that runs SQL statements, so that a runaway one can be killed."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        # It reads nothing itself, so it gets none of the server's credentials.
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self._watched = psutil.Process(self._process.pid)
        self._size_at_start: int | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def size(self) -> int:
        """Resident bytes."""
        with suppress(psutil.Error):
            return self._watched.memory_info().rss
        return 0

    def growth(self) -> int:
        return self.size() - (self._size_at_start or 0)

    def await_start(self, check: Callable[[], None]) -> None:
        deadline = time.monotonic() + _START_SECONDS

        def check_start() -> None:
            check()
            if time.monotonic() > deadline:
                raise QueryLimitError

        if self._size_at_start is None:
            try:
                self.receive(check_start)
            except QueryLimitError:
                raise UnavailableError("A SQL worker did not start; see the log.") from None
            self._size_at_start = self.size()

    def send(self, message: object) -> None:
        with self._talking():
            self._connection.send(message)

    def send_bytes(self, data: pa.Buffer | bytes) -> None:
        with self._talking():
            self._connection.send_bytes(data)

    def receive(self, check: Callable[[], None]) -> object:
        """`check` is called all the while, and may raise."""
        with self._talking():
            check()
            while not self._connection.poll(_TICK_SECONDS):
                check()
            return self._connection.recv()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise QueryLimitError(
                "The statement's worker process died, most likely for lack of memory or because "
                "the statement nests too deeply. Simplify it."
            ) from None


class Workers:
    """They hold no state between statements, so one pool serves a whole process."""

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._lock = threading.Lock()
        atexit.register(self.close)

    def warm(self) -> None:
        """Have a worker starting, or started, without waiting for it."""
        with self._lock:
            if not self._idle:
                self._idle.append(Worker())

    @contextmanager
    def borrowed(self) -> Iterator[Worker]:
        """After an error the worker is killed, which stops whatever it was doing."""
        worker, reusable = self._take(), False
        try:
            yield worker
            reusable = worker.growth() < _MOST_KEPT_BYTES
        finally:
            if reusable:
                with self._lock:
                    self._idle.append(worker)
            else:
                worker.kill()
                self.warm()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()

    def _take(self) -> Worker:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
                worker.kill()
        return Worker()


WORKERS = Workers()
