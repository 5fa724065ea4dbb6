"""A process's view of one table: its current snapshot, and commits on top of it."""

import itertools
import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trace_platform import times
from trace_platform.errors import ConflictError, UnavailableError
from trace_platform.storage.delta import outside_changes
from trace_platform.storage.delta.files import Action, DataFile
from trace_platform.storage.delta.log import Log
from trace_platform.storage.delta.metadata import table_metadata
from trace_platform.storage.delta.published import Published
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import PROTOCOL, VERSION_TAG
from trace_platform.storage.parquet.writer import STAGED_SECONDS, StagedFile
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Table
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import current_profile, current_workload, stage

Origin = Literal["background", "commit", "maintenance", "request"]

TRUSTED_SECONDS = 600
"""A missing next commit proves that a snapshot is current only if it was current this recently.
Any older, and log cleanup may have removed its successors. Logs must be kept much longer."""
_COMMIT_SECONDS = 60
_MOST_READ_AT_ONCE = 64


class CommitConflictError(ConflictError):
    """The table changed under a plan. Nothing was committed; plan again."""


@dataclass(frozen=True, kw_only=True)
class CommitRequest:
    """What one commit does."""

    operation: str
    add: Sequence[StagedFile] = ()
    remove: Sequence[DataFile] = ()
    """The commit fails unless each of these is still live."""
    data_change: bool = True
    """False for a rewrite that leaves the table's contents as they were."""
    transactions: Mapping[str, int] = field(default_factory=dict)
    version_markers: Collection[str] = ()
    """Transactions to set to the commit's own version."""
    metadata: Action | None = None
    require: Callable[[Snapshot], None] | None = None
    """Called with the very snapshot that the commit would follow. It raises to stop the commit."""
    gives_way: bool = False
    """Whether to fail, rather than catch up and try again, once another writer has got in first."""


class TableHandle:
    """Follows one table's log and commits to it, and publishes each snapshot to readers."""

    def __init__(
        self,
        store: Store,
        table: Table,
        *,
        clock: times.Clock,
        published: Published,
        after_commit: Callable[[Snapshot], None],
    ) -> None:
        self.log = Log(store, table)
        self._clock, self._published, self._after_commit = clock, published, after_commit
        self.snapshot = Snapshot.before_creation(table, self.log.table_url)
        """The newest that this process knows. Queries take theirs from `Catalog.snapshots`."""
        self._confirmed_at = float("-inf")
        self._publishing = threading.Lock()
        self._committing = threading.Lock()
        self._catching_up = threading.Lock()

    @property
    def table(self) -> Table:
        return self.snapshot.table

    def oldest_version_in_use(self) -> int:
        return self._published.oldest_version_in_use(self.table.name)

    def redeclare(self, table: Table) -> None:
        """Use a declaration with more columns, such as a dataset's after it has grown."""
        self.log = Log(self.log.store, table)
        with self._publishing:
            self._install(replace(self.snapshot, table=table))

    def close(self) -> None:
        """Show readers no more of this table, even if a refresh or a commit is under way."""
        with self._publishing:
            self._published.withdraw(self.table.name)
            self._published = Published()

    def create(self, properties: Mapping[str, str]) -> None:
        """Make the table, unless another process just has."""
        now = times.micros(self._clock()) // 1000
        info = {"timestamp": now, "operation": "CREATE TABLE"}
        metadata = table_metadata(self.table, now, properties)
        self.log.write(0, [{"commitInfo": info}, {"protocol": PROTOCOL}, {"metaData": metadata}])
        self._after_commit(self.refresh("commit"))

    def refresh(self, origin: Origin, *, expected: int = 1) -> Snapshot:
        """Read the commits that this process has not seen, of which about `expected` exist."""
        # A request that deletes rows is maintenance, and must plan from the newest version.
        if origin != "commit" and current_profile() and current_workload() != "maintenance":
            origin = "request"
        metrics.REFRESHES.labels(origin).inc()
        with metrics.REFRESH_SECONDS.labels(origin).time(), stage("refresh"):
            began, snapshot = times.elapsed(), self.snapshot
            if self._trusted():
                commits = self.log.following(snapshot.version, expected)
                snapshot = outside_changes.replay(snapshot, commits)
            if not self._trusted():
                snapshot = self.log.load()
            self._publish(snapshot)
            self._confirmed_at = max(began, self._confirmed_at)
        return self.snapshot

    def read_up_to(self, version: int, origin: Origin = "commit") -> Snapshot:
        """Catch up with a version that is known to exist, without asking for any later one."""
        if self.snapshot.version >= version:
            return self.snapshot
        with self._catching_up:  # A sender and the refresher often want the same commit.
            if self.snapshot.version < version:
                self._read_commits_to(version, origin)
        return self.snapshot

    def _read_commits_to(self, version: int, origin: Origin) -> None:
        base = self.snapshot
        missing = range(base.version + 1, version + 1)
        if not self._trusted() or len(missing) > _MOST_READ_AT_ONCE:
            self.refresh(origin, expected=len(missing) + 1)
            return
        metrics.REFRESHES.labels(origin).inc()
        with metrics.REFRESH_SECONDS.labels(origin).time():
            commits = self.log.store.map(self.log.read, missing)
            if all(commits):
                self._publish(outside_changes.replay(base, filter(None, commits)))
            else:
                self.refresh(origin)

    def commit(self, change: CommitRequest) -> Snapshot:
        """Apply the change on top of whatever is newest, or raise.

        After `UnavailableError` the commit may or may not have happened.
        """
        identity, deadline = uuid.uuid4().hex, time.monotonic() + _COMMIT_SECONDS
        with self._committing:
            for attempt in itertools.count():
                base = self.snapshot if self._trusted() else self.refresh("commit")
                began = times.elapsed()
                self._verify(change, base)
                now, version = times.micros(self._clock()) // 1000, base.version + 1
                actions = _actions(change, version, identity, now)
                changed = base.after(version, actions)
                records = _transactions(outside_changes.to_record(changed), now)
                if self._attempt(
                    base, [*actions, *records], identity, catch_up=not change.gives_way
                ):
                    if times.elapsed() - began > TRUSTED_SECONDS:
                        raise UnavailableError("The process was paused during a commit.")
                    break
                metrics.COMMIT_CONFLICTS.labels(metrics.table_label(self.table.name)).inc()
                if change.gives_way and self.snapshot.version > base.version:
                    self._verify(change, self.snapshot)  # The winner may have barred our writes.
                    raise CommitConflictError("Another writer has committed.")
                if time.monotonic() > deadline:
                    raise UnavailableError(f"Too many writers are committing to {self.table.name}.")
                if attempt:
                    # Writers that lose together would otherwise retry together.
                    time.sleep(random.uniform(0, (times.elapsed() - began) / 2))
            committed = changed.after(version, records)
            self._publish(committed)
        self._after_commit(committed)
        return committed

    def _attempt(
        self, base: Snapshot, actions: Sequence[Action], identity: str, *, catch_up: bool
    ) -> bool:
        began = times.elapsed()
        if self.log.write(base.version + 1, actions):
            self._confirmed_at = max(began, self._confirmed_at)
            return True
        metrics.REFRESHES.labels("commit").inc()
        if catch_up:
            rivals = list(self.log.following(base.version, 4))
        else:
            rivals = [rival] if (rival := self.log.read(base.version + 1)) else []
        if not rivals:  # S3 also refuses a PUT that overlaps another, which may yet fail.
            return False
        # Where the answer to our PUT was lost, the client's own retry finds the version taken.
        if any(action.get("commitInfo", {}).get("txnId") == identity for action in rivals[0]):
            return True
        self._publish(outside_changes.replay(base, rivals))
        return False

    def _verify(self, change: CommitRequest, base: Snapshot) -> None:
        if base.version < 0:
            raise UnavailableError(f"The table {self.table.name} does not exist.")
        base.require_writable(removing_rows=bool(change.remove) and change.data_change)
        if change.require:
            change.require(base)
        if gone := [file.path for file in change.remove if not base.holds(file)]:
            raise CommitConflictError(f"Another task has replaced {self.table.name}/{gone[0]}.")
        if change.add and any(
            (f.profile_version or 0) > change.add[0].profile_version for f in change.remove
        ):
            # A newer declaration wrote them, and may have columns that this rewrite has dropped.
            raise CommitConflictError(f"{self.table.name} has files of a newer writer profile.")
        if any(times.elapsed() - file.staged_at > STAGED_SECONDS for file in change.add):
            raise UnavailableError("A file was uploaded too long ago to commit safely.")

    def _trusted(self) -> bool:
        return times.elapsed() - self._confirmed_at < TRUSTED_SECONDS

    def _publish(self, snapshot: Snapshot) -> None:
        with self._publishing:
            if snapshot.version > self.snapshot.version:
                same = snapshot.table is self.table
                self._install(snapshot if same else replace(snapshot, table=self.table))

    def _install(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._published.publish(snapshot)
        if "/" not in self.table.name:
            metrics.TABLE_VERSION.labels(self.table.name).set(snapshot.version)


def _actions(change: CommitRequest, version: int, identity: str, now_ms: int) -> list[Action]:
    info = {"timestamp": now_ms, "operation": change.operation, "txnId": identity}
    actions: list[Action] = [{"commitInfo": info | {"engineInfo": outside_changes.ENGINE}}]
    if change.metadata:
        actions.append({"metaData": change.metadata})
    version_markers = dict.fromkeys(change.version_markers, version)
    actions += _transactions({**change.transactions, **version_markers}, now_ms)
    for old in change.remove:
        actions.append({"remove": old.removal(now_ms, data_change=change.data_change)})
    for new in change.add:
        newest = version if new.newest_version is None else new.newest_version
        tags = {**new.action["tags"], VERSION_TAG: str(newest)}
        added = {"modificationTime": now_ms, "dataChange": change.data_change, "tags": tags}
        actions.append({"add": new.action | added})
    return actions


def _transactions(numbers: Mapping[str, int], now_ms: int) -> list[Action]:
    return [
        {"txn": {"appId": name, "version": number, "lastUpdated": now_ms}}
        for name, number in numbers.items()
    ]
