"""The CPU time and memory of processes that the benchmark started."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

CPU_TICK_SECONDS = 0.01
"""The system counts a process's CPU time in steps of this size."""


def cpu_seconds(pid: int) -> float:
    """Of a process and all its descendants, those that have ended included."""
    process, total = psutil.Process(pid), 0.0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            used = member.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


def peak_memory(pid: int) -> int:
    """Resident bytes at their highest; where the system does not keep that, at present."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024
    return int(psutil.Process(pid).memory_info().rss)
