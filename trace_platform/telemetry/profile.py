"""Where a query's time and requests went. The lake reports to whichever profile is current."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from trace_platform.telemetry import metrics

Stage = Literal["plan", "refresh", "prune", "footers", "ranges", "decode", "execute", "materialize"]
Workload = Literal[
    "lookup", "search", "stats", "sql", "records", "ingest", "background", "maintenance", "warmup"
]

_LISTED_FILES = 200


@dataclass
class ScanNote:
    """What one scan chose to read."""

    table: str
    filters: list[str]
    columns: list[str]
    files_in_table: int
    files_considered: int
    files: dict[str, list[int]]
    """The row groups read, by path."""


@dataclass
class Profile:
    """What one query cost: its time by stage, its requests to the store and its plan."""

    workload: Workload
    started_ns: int = field(default_factory=time.time_ns)
    seconds: defaultdict[Stage, float] = field(default_factory=lambda: defaultdict(float))
    """Time in each stage, less the stages nested in it."""
    intervals: list[tuple[Stage, int, int]] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)
    bytes: int = 0
    scans: list[ScanNote] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    _nested: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count_request(self, operation: str, size: int) -> None:
        with self._lock:
            self.requests[operation] += 1
            self.bytes += size

    def server_timing(self) -> str:
        total = (time.time_ns() - self.started_ns) / 1e9
        stages = [*self.seconds.items(), ("total", total)]
        return ", ".join(f"{name};dur={seconds * 1000:.2f}" for name, seconds in stages)

    def explain(self) -> dict[str, Any]:
        return {
            **self.notes,
            "stages_ms": {name: round(seconds * 1000, 3) for name, seconds in self.seconds.items()},
            "files": sum(len(scan.files) for scan in self.scans),
            "row_groups": sum(len(groups) for scan in self.scans for groups in scan.files.values()),
            "requests": dict(self.requests),
            "bytes": self.bytes,
            "scans": [
                {**vars(scan), "files": dict(list(scan.files.items())[:_LISTED_FILES])}
                for scan in self.scans[:_LISTED_FILES]
            ],
        }


_profile: ContextVar[Profile | None] = ContextVar("profile", default=None)
_workload: ContextVar[Workload] = ContextVar("workload", default="background")
current_profile = _profile.get
current_workload = _workload.get


@contextmanager
def workload(name: Workload) -> Iterator[None]:
    """Count the store requests made inside under this name."""
    token = _workload.set(name)
    try:
        yield
    finally:
        _workload.reset(token)


@contextmanager
def profiled(name: Workload) -> Iterator[Profile]:
    """Mark the code inside as the path of one request."""
    profile = Profile(name)
    token = _profile.set(profile)
    try:
        with workload(name):
            yield profile
    finally:
        _profile.reset(token)
        metrics.QUERY_SECONDS.labels(name).observe((time.time_ns() - profile.started_ns) / 1e9)
        for stage_name, seconds in profile.seconds.items():
            metrics.STAGE_SECONDS.labels(name, stage_name).observe(seconds)


@contextmanager
def stage(name: Stage) -> Iterator[None]:
    """Time a stage. Only the thread that runs the query may call this."""
    profile = _profile.get()
    if profile is None:
        yield
        return
    outer, profile._nested = profile._nested, 0.0
    began_ns, began = time.time_ns(), time.perf_counter()
    try:
        yield
    finally:
        took = time.perf_counter() - began
        profile.seconds[name] += took - profile._nested
        profile._nested = outer + took
        profile.intervals.append((name, began_ns, began_ns + int(took * 1e9)))


def note(**facts: Any) -> None:
    """Add to what `explain` shows."""
    if profile := _profile.get():
        profile.notes.update(facts)
