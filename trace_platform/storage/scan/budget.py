"""What ends a query early: the caps on its bytes, memory and time, and its caller leaving.

Scans charge whichever budget is current.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

from trace_platform.errors import PlatformError, QueryLimitError
from trace_platform.telemetry import metrics

POLL_SECONDS = 0.05
"""How often a query that waits looks whether it should stop."""

_NARROW = "Narrow its time window or add filters"
_budget: ContextVar["Budget | None"] = ContextVar("budget", default=None)
current_budget = _budget.get

HasLeft = Callable[[], bool]
"""Says whether a query's caller has stopped waiting for the answer."""
_caller: ContextVar[HasLeft] = ContextVar("caller", default=lambda: False)
current_caller = _caller.get


class AbandonedError(PlatformError):
    """Ends work whose answer no one is waiting for any more."""


@contextmanager
def on_behalf_of(has_left: HasLeft) -> Iterator[None]:
    """Work inside the block stops at its next check once the caller has left."""
    token = _caller.set(has_left)
    try:
        yield
    finally:
        _caller.reset(token)


def check_caller() -> None:
    if _caller.get()():
        raise AbandonedError("The client hung up, so its request was stopped.")


def check_time() -> None:
    """Stop here if the current query is past its time limit, or its caller has left."""
    if budget := _budget.get():
        budget.check_time()
    else:
        check_caller()


def refuse(cap: str, cause: str, advice: str = _NARROW) -> NoReturn:
    """Stop a query that passes the cap set by the setting named `cap`."""
    metrics.QUERIES_REFUSED.labels(cap).inc()
    raise QueryLimitError(f"{cause} {advice}, or raise TRACE_PLATFORM_{cap.upper()}.")


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


@dataclass
class Budget:
    """Stops one query when it passes a cap, with an error that names the setting."""

    scan_bytes: int
    memory_bytes: int
    seconds: float
    ids: int
    advice: str = _NARROW
    """What to try when the query runs out of time."""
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
        check_caller()
        if time.monotonic() - self._began > self.seconds:
            cause = f"The query ran for over {self.seconds:g} seconds."
            refuse("query_timeout", cause, self.advice)
