"""Starts the proxy in a process of its own, clear of the caller's GIL, and controls it."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any

from trace_platform.bench.proxy.faults import Fault
from trace_platform.bench.s3 import S3Server
from trace_platform.errors import UnavailableError
from trace_platform.workloads.store_requests import Counts, TimedRequest, serial_round_trips


class Proxy:
    """Controls a proxy in front of the store, which counts requests and adds latency and faults.

    Each call has taken effect when it returns. Any thread may call.
    """

    def __init__(self, control: Connection, store: S3Server) -> None:
        self._control = control
        self._lock = threading.Lock()
        self.front = replace(store, port=self._call("listen"))
        """The store, as reached through this proxy."""

    @property
    def endpoint(self) -> str:
        return self.front.endpoint

    def environment(self) -> dict[str, str]:
        """The AWS_* variables that lead a client to the store through this proxy."""
        return self.front.environment()

    def requests(self, key: str = "") -> list[TimedRequest]:
        """The requests since `reset`, in order of arrival, whose key has the pattern `key`."""
        return [request for request in self._call("requests") if re.search(key, request.key)]

    def counts(self, key: str = "") -> Counts:
        return Counts.of(self.requests(key))

    def round_trips(self, key: str = "") -> int:
        return serial_round_trips(self.requests(key))

    def reset(self) -> None:
        """Forget the requests so far, which are otherwise all kept. Latency and faults stay."""
        self._call("reset")

    def set_latency(self, milliseconds: float) -> None:
        """Add this much to every request."""
        self._call("set_latency", milliseconds / 1000)

    def inject(self, fault: Fault) -> None:
        self._call("inject", fault)

    def clear_faults(self) -> None:
        """End every fault, and let stalled requests go on."""
        self._call("clear_faults")

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Cut every connection, and refuse new ones for the length of the block."""
        self._call("refuse")
        try:
            yield
        finally:
            self._call("listen")

    def _call(self, command: str, *arguments: object) -> Any:
        with self._lock:
            try:
                self._control.send((command, arguments))
                return self._control.recv()
            except (EOFError, OSError) as error:
                raise UnavailableError("The S3 proxy's process has ended.") from error


@contextmanager
def run_proxy(store: S3Server, latency_ms: float = 0) -> Iterator[Proxy]:
    """Run a proxy in front of `store` for the length of the block."""
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __package__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    try:
        ours.send(store)
        proxy = Proxy(ours, store)
        proxy.set_latency(latency_ms)
        yield proxy
    finally:
        ours.close()
        process.kill()
        process.wait()
