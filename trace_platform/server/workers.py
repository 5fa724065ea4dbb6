"""One server as several processes, so that it can use several cores.

The workers listen on the same ports, and the kernel shares the connections out. The first process
only starts and stops them. If one ends by itself the whole server does, as a single process would.
"""

import logging
import math
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path

from trace_platform.errors import InvalidInputError, PlatformError, UnavailableError
from trace_platform.server.listening import DEFAULT_GRPC_PORT, listen, listening_address
from trace_platform.server.siblings import Siblings
from trace_platform.settings import Settings
from trace_platform.telemetry.logs import configure_logs

MAX_WORKERS = 256

SHARED_SETTINGS = (
    *("footer_cache_size", "range_cache_size", "result_cache_size"),
    *("ingest_queue_size", "max_lookup_memory"),
    *("max_concurrent_queries", "max_waiting_queries"),
    *("max_concurrent_statements", "max_waiting_statements"),
)
"""Settings that hold for the whole server. Each worker gets its share, rounded up."""

_CPU_QUOTAS = (
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
)
_log = logging.getLogger(__name__)


def worker_count(asked: str) -> int:
    """A number, or `auto` for one worker for each core that this process may use."""
    if asked.lower() == "auto":
        return min(_usable_cores(), MAX_WORKERS)
    if not (asked.isascii() and asked.isdecimal() and 1 <= int(asked) <= MAX_WORKERS):
        raise InvalidInputError(f"--workers must be auto, or a number from 1 to {MAX_WORKERS}.")
    return int(asked)


def share_of(settings: Settings, workers: int) -> Settings:
    shares = {name: math.ceil(getattr(settings, name) / workers) for name in SHARED_SETTINGS}
    return settings.model_copy(update=shares)


def serve_with_workers(
    settings: Settings, host: str, port: int, grpc_port: int | None, workers: int
) -> None:
    """Until SIGTERM or SIGINT, after which every worker finishes the requests that it has."""
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    address = listening_address(settings, host)
    port = _free_port(address, port)
    if settings.server_role != "query":
        grpc_port = _free_grpc_port(address, grpc_port)
    share, spawn = share_of(settings, workers), multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trace-platform-")))
        processes = []
        for number in range(workers):
            with listen(address, port, shared=True) as listener:
                arguments = (share, listener, grpc_port, Siblings(folder, number, workers))
                processes.append(spawn.Process(target=_work, args=arguments))
                processes[-1].start()
            stack.callback(processes[-1].join)
        for process in processes:  # These run first, so that the workers drain side by side.
            stack.callback(process.terminate)
        wait([process.sentinel for process in processes])
        raise UnavailableError("A worker has stopped, so the server stops too. See its log above.")


def _work(
    settings: Settings, listener: socket.socket, grpc_port: int | None, siblings: Siblings
) -> None:
    from trace_platform.server.serve import serve_on  # The first process need not import all this.

    configure_logs(settings.log_format, settings.log_level)
    os.setpgid(0, 0)  # Or Ctrl-C would reach it twice, and the second would cut its draining short.
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        serve_on(settings, listener, grpc_port, siblings)
    except PlatformError as error:
        _log.error("A worker could not start", extra={"cause": str(error)})
        sys.exit(1)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _free_port(address: str, port: int) -> int:
    """Sockets that share a port would share it with another server too, so try it alone first."""
    with listen(address, port) as listener:
        return int(listener.getsockname()[1])


def _free_grpc_port(address: str, port: int | None) -> int | None:
    """None if the default is busy, which each worker then reports."""
    if port is not None:
        return _free_port(address, port)
    with suppress(InvalidInputError):
        return _free_port(address, DEFAULT_GRPC_PORT)
    return None


def _usable_cores() -> int:
    """A container sees all the machine's cores, and its control group says how many it may use."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # Without a limit, the quota is `max` or -1.
            quota, period = map(int, " ".join(Path(file).read_text() for file in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
