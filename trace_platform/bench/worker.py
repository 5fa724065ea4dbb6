"""An object in a process of its own.

Whatever touches a lake runs in one: there it sees only the scratch settings, its CPU time and
memory are its own, and it can be ended at a time limit.
"""

import os
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from trace_platform.errors import PlatformError, UnavailableError

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Worker(Generic[T]):
    """Calls the methods of an object that lives in another process.

    One thread at a time may call. Functions, arguments and results are pickled.
    """

    def __init__(self, connection: Connection, process: subprocess.Popen[bytes]) -> None:
        self._connection, self._process, self.pid = connection, process, process.pid
        self.patience: float | None = None
        """Seconds after which a call raises TimeoutError, and the worker is of no more use."""

    def call(self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            self._connection.send((method, args, kwargs))
            answered = self._connection.poll(self.patience)
            outcome = self._connection.recv() if answered else None
        except (EOFError, OSError) as error:
            raise UnavailableError(
                f"A benchmark process ended in {method.__qualname__}. Did memory run out?"
            ) from error
        if outcome is None:
            raise TimeoutError
        result: R = outcome[0]
        if outcome[1]:
            raise outcome[1]
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


@contextmanager
def run_worker(
    environment: Mapping[str, str], make: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> Iterator[Worker[T]]:
    """The object is made in the background. If that fails, the first call says so."""
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    with closing(Worker[T](ours, process)) as worker:
        ours.send((make, args, kwargs))
        yield worker


def _obey(connection: Connection) -> None:
    commands = queue.SimpleQueue[Any]()

    def listen() -> None:
        try:
            while True:
                commands.put(connection.recv())
        except (EOFError, OSError):
            pass
        except Exception:
            traceback.print_exc()
        os._exit(0)  # Even in mid-call, so that no worker outlives its run.

    threading.Thread(target=listen, daemon=True).start()
    subject, failure = _attempt(*commands.get())
    while True:
        method, args, kwargs = commands.get()
        connection.send((None, failure) if failure else _attempt(method, (subject, *args), kwargs))


def _attempt(function: Any, args: Any, kwargs: Any) -> tuple[Any, PlatformError | None]:
    try:
        return function(*args, **kwargs), None
    except PlatformError as error:
        return None, error
    except Exception:
        # Other libraries' errors cannot all be pickled.
        return None, PlatformError(f"A benchmark process failed:\n{traceback.format_exc()}")


if __name__ == "__main__":
    _obey(Connection(int(sys.argv[1])))
