"""The caps on one query's bytes, memory and time. Scans charge whichever budget is current."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

from trace_platform.errors import QueryLimitError
from trace_platform.telemetry import metrics

_NARROW = "Narrow its time window or add filters"
_budget: ContextVar["Budget | None"] = ContextVar("budget", default=None)
current_budget = _budget.get


def refuse(cap: str, cause: str, advice: str = _NARROW) -> NoReturn:
    """Stop a query that passes the cap set by the setting named `cap`."""
    metrics.QUERIES_REFUSED.labels(cap).inc()
    raise QueryLimitError(f"{cause} {advice}, or raise TRACE_PLATFORM_{cap.upper()}.")


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


@dataclass
class Budget:
    scan_bytes: int
    memory_bytes: int
    seconds: float
    ids: int
    _scanned: int = 0
    _began: float = field(default_factory=time.monotonic)

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _budget.set(self)
        try:
            yield
        finally:
            _budget.reset(token)

    def scan(self, size: int) -> None:
        self._scanned += size
        if self._scanned > self.scan_bytes:
            refuse(
                "max_scan_size",
                f"The query would read {_mib(self._scanned)} or more; "
                f"the limit is {_mib(self.scan_bytes)}.",
            )

    def hold(self, size: int) -> None:
        if size > self.memory_bytes:
            refuse("max_query_memory", f"The query needs over {_mib(self.memory_bytes)} of memory.")

    def pass_ids(self, count: int) -> None:
        if count > self.ids:
            refuse("max_query_ids", f"The query must follow over {self.ids:,} traces.")

    def check_time(self) -> None:
        if time.monotonic() - self._began > self.seconds:
            refuse("query_timeout", f"The query ran for over {self.seconds:g} seconds.")
