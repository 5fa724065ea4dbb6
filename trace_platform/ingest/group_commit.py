"""Group commit: many servers' files in one Delta commit.

Only one writer can make each version of a Delta log, so writers that race mostly lose. A server
that has lost a race, or finds others waiting, therefore queues its uploaded files in Postgres.
Whoever holds the committer's lease takes all that wait and commits them together.

An entry is taken at most once. If its committer dies or pauses, no successor commits it again: its
sender is told to retry, and a span that is then stored twice counts once. The lease only saves
work. Safety still comes from the conditional PUT alone.
"""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta

from trace_platform import times
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.postgres import commit_queue, leases
from trace_platform.postgres.database import Database
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest, TableHandle
from trace_platform.storage.parquet.writer import StagedFile

LEASE_LIFETIME = timedelta(seconds=3)
"""Short, since every server waits this long for a committer that has died."""
_POLL_SECONDS = 0.012
_LONGEST_POLL_SECONDS = 0.25
_SHARED_SECONDS = 2
"""How long after it last saw another writer a server keeps to the queue."""
_STUCK_SECONDS = 7
"""A committer whose commit takes longer lets its lease run out, so that another can take over."""
_IDLE_SECONDS = 0.5
"""How long a committer keeps its lease while nothing waits."""
_COMMITS_BETWEEN_GAPS = 32
_GAP_COMMITS = 4
"""The length of a gap, in the times that one commit takes."""

_log = logging.getLogger(__name__)


class GroupCommit:
    """Commits one process's appended files: directly while it is alone, else through the queue."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner
        self._shared_until = float("-inf")
        self._last_version = -1
        self._committer: _Committer | None = None

    def commit(self, handle: TableHandle, files: Sequence[StagedFile]) -> None:
        """Returns once this process's own snapshot holds the files."""
        # A writer that keeps winning sees no other's commit, and would starve their committer.
        if time.monotonic() >= self._shared_until and not commit_queue.has_waiting(
            self._database, handle.snapshot.table_id
        ):
            with suppress(CommitConflictError):
                append = CommitRequest(operation="WRITE", add=files, gives_way=True)
                self._last_version = handle.commit(append).version
                return
            self._last_version = -1
        version = self._through_queue(handle, files)
        # Another server's batch in the same commit leaves more files in it than ours.
        before = handle.snapshot
        added = handle.read_up_to(version).file_count - before.file_count
        if version != self._last_version + 1 or added > len(files) or not self._is_committing:
            self._shared_until = time.monotonic() + _SHARED_SECONDS
        self._last_version = version

    def close(self) -> None:
        if self._committer:
            self._committer.stop()

    @property
    def _is_committing(self) -> bool:
        return self._committer is not None and self._committer.is_alive()

    def _through_queue(self, handle: TableHandle, files: Sequence[StagedFile]) -> int:
        """The version that has the files."""
        now = times.elapsed()
        # Each process counts time from its own start, so what travels is a file's age.
        described = [asdict(replace(file, staged_at=file.staged_at - now)) for file in files]
        entry = commit_queue.enqueue(self._database, handle.snapshot.table_id, described)
        return self._await_version(handle, entry)

    def _await_version(self, handle: TableHandle, entry: uuid.UUID) -> int:
        scope = leases.LeaseScope(handle.table.name, "commit")
        queued_at = time.monotonic()
        while status := commit_queue.status(self._database, entry, scope):
            waited = time.monotonic() - queued_at
            if status.version is not None:
                return status.version
            if status.failure:
                raise UnavailableError(status.failure)
            if status.taken_under is not None:
                if status.taken_under != status.live_lease:
                    break
            elif waited > commit_queue.LONGEST_WAIT.total_seconds():
                if commit_queue.withdraw(self._database, entry):
                    break
            elif status.live_lease is None:
                self._try_to_lead(handle, scope)
            # Long waits mean many senders, whose questions would slow the committer further.
            time.sleep(min(max(waited / 5, _POLL_SECONDS), _LONGEST_POLL_SECONDS))
        raise UnavailableError("The server that was committing these spans has stopped answering.")

    def _try_to_lead(self, handle: TableHandle, scope: leases.LeaseScope) -> None:
        lease, ours = leases.acquire(self._database, scope, "commit", self._owner, LEASE_LIFETIME)
        if ours:
            self._committer = _Committer(self._database, handle, lease)
            self._committer.start()


class _Committer(threading.Thread):
    """Commits whatever waits in the queue, for as long as entries keep coming."""

    def __init__(self, database: Database, handle: TableHandle, lease: leases.Lease) -> None:
        super().__init__(name="committer", daemon=True)
        self._database, self._table, self._lease = database, handle, lease
        self._stopping = threading.Event()
        self._progressed_at = time.monotonic()

    def stop(self) -> None:
        self._stopping.set()
        self.join(LEASE_LIFETIME.total_seconds())

    def run(self) -> None:
        finished = threading.Event()
        threading.Thread(target=self._keep_lease, args=[finished], daemon=True).start()
        try:
            self._commit_until_idle()
        except UnavailableError as error:
            _log.warning("The committer lost Postgres", extra={"cause": str(error)})
        finally:
            finished.set()
            with suppress(UnavailableError):
                leases.release(self._database, self._lease)

    def _keep_lease(self, finished: threading.Event) -> None:
        while not finished.wait(LEASE_LIFETIME.total_seconds() / 4):
            if time.monotonic() > self._progressed_at + _STUCK_SECONDS:
                self._stopping.set()
                return
            with suppress(UnavailableError):
                if not leases.renew(self._database, self._lease, LEASE_LIFETIME):
                    self._stopping.set()

    def _commit_until_idle(self) -> None:
        busy_at, in_a_row, last_version = time.monotonic(), 0, None
        quickest = float("inf")
        while not self._stopping.is_set() and time.monotonic() < busy_at + _IDLE_SECONDS:
            self._progressed_at = time.monotonic()
            entries = commit_queue.take(self._database, self._table.snapshot.table_id, self._lease)
            if not entries:
                self._stopping.wait(_POLL_SECONDS / 2)
                continue
            began = time.monotonic()
            version = self._commit(entries)
            quickest = min(quickest, time.monotonic() - began)
            # Maintenance, and servers that know no queue, must catch up before they can commit, so
            # they never beat commits that follow each other closely. Gaps let them in, and come
            # sooner once one has been used.
            was_passed = version is not None and last_version not in (None, version - 1)
            in_a_row = _COMMITS_BETWEEN_GAPS - 2 if was_passed else in_a_row + 1
            if in_a_row >= _COMMITS_BETWEEN_GAPS:
                self._stopping.wait(min(_GAP_COMMITS * quickest, 1))
                in_a_row = 0
            busy_at, last_version = time.monotonic(), version

    def _commit(self, entries: Sequence[commit_queue.TakenEntry]) -> int | None:
        now = times.elapsed()
        files = [
            StagedFile(**file | {"staged_at": now - entry.waited_seconds + file["staged_at"]})
            for entry in entries
            for file in entry.files
        ]
        version, failure = None, None
        try:
            version = self._table.commit(CommitRequest(operation="WRITE", add=files)).version
        except PlatformError as error:
            failure = str(error)
        commit_queue.settle(self._database, entries, version, failure)
        return version
