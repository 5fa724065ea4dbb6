"""Holding a lease while a task works."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from trace_platform import times
from trace_platform.errors import ConflictError, UnavailableError
from trace_platform.lake import Lake
from trace_platform.postgres import leases
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import LEASE_TOKEN

# Tasks that replace a table's files exclude each other. Any other excludes only itself.
_REPLACE_FILES = ("derive", "compact", "cluster", "index", "retention", "delete", "scrub")


class LeaseError(ConflictError):
    """The work is another's: it holds the lease, or has taken it over."""

    def __init__(self, message: str, holder: str) -> None:
        super().__init__(message)
        self.holder = holder


class HeldLease:
    """A lease that this process holds, and keeps renewing while its task works."""

    def __init__(self, lake: Lake, lease: leases.Lease, asked_at: float) -> None:
        self._lake, self.lease, self._renewed_at = lake, lease, asked_at
        self._lifetime = lake.settings.lease_lifetime
        self._lost = False

    def check(self) -> None:
        """Raise unless the lease is still ours. It may be lost a moment later all the same."""
        if times.elapsed() - self._renewed_at > self._lifetime.total_seconds():
            self._renew()
        if self._lost:
            raise self._taken_over()

    def fenced(self, change: CommitRequest) -> CommitRequest:
        """The change, made to fail once a later holder has committed a fenced change."""
        name = _fence(self.lease.aspect)

        def require(base: Snapshot) -> None:
            if base.transactions.get(name, 0) > self.lease.token:
                raise self._taken_over()
            if change.require:
                change.require(base)

        transactions = {**change.transactions, name: self.lease.token}
        return replace(change, transactions=transactions, require=require)

    def beat(self, stop: threading.Event) -> None:
        while not self._lost and not stop.wait(self._lifetime.total_seconds() / 6):
            with suppress(UnavailableError):
                self._renew()

    def _renew(self) -> None:
        asked_at = times.elapsed()
        if leases.renew(self._lake.database, self.lease, self._lifetime):
            self._renewed_at = asked_at
        else:
            self._lost = True

    def _taken_over(self) -> LeaseError:
        return LeaseError(f"The lease on {self.lease.table} expired.", "a task that took over")


@contextmanager
def hold(
    lake: Lake, task: str, table: str, day: int | None = None, *, patience: float = 0
) -> Iterator[HeldLease]:
    """Lease a table, or one date of it, and then catch up with its log.

    Raises `LeaseError` if another still holds the lease after `patience` seconds.
    """
    handle, deadline = lake.catalog.handle(table), times.elapsed() + patience
    aspect = "files" if task in _REPLACE_FILES else task
    while True:
        asked_at = times.elapsed()
        lease, ours = leases.acquire(
            lake.database,
            leases.LeaseScope(table, aspect, day),
            task,
            lake.pins.reader_id,
            lake.settings.lease_lifetime,
            # The log remembers tokens where Postgres has lost them and its clock has gone back.
            above=handle.snapshot.transactions.get(_fence(aspect), 0),
        )
        if ours:
            break
        if asked_at >= deadline:
            holder = f"{lease.task} by {lease.owner}"
            raise LeaseError(f"{table} is leased for {holder}.", holder)
        time.sleep(0.2)
    held, stop = HeldLease(lake, lease, asked_at), threading.Event()
    threading.Thread(target=held.beat, args=[stop], name="lease", daemon=True).start()
    try:
        handle.refresh("maintenance")
        yield held
    finally:
        stop.set()
        with suppress(UnavailableError):
            leases.release(lake.database, lease)


def _fence(aspect: str) -> str:
    return LEASE_TOKEN + aspect
