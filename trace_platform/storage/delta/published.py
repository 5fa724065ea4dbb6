"""The snapshots that a process's readers see, and the versions that they keep from vacuum."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import COVERS


class LakeSnapshot(Mapping[str, Snapshot]):
    """Every table at one moment, by name. It never changes.

    Queries correct a derived table with the spans that it does not cover yet, so it must not be
    newer than they are. One that is stays as it was in `previous`, until the spans catch up.
    """

    def __init__(self, newest: Mapping[str, Snapshot], previous: Mapping[str, Snapshot]) -> None:
        self._tables = dict(newest)
        awaited: set[str] = set()
        for name, snapshot in newest.items():
            if lagging := _lagging_upstream(snapshot, newest):
                awaited |= lagging
                if name in previous and not _lagging_upstream(previous[name], newest):
                    self._tables[name] = previous[name]
                else:  # As if nothing were derived yet, so that queries read the spans.
                    self._tables[name] = replace(snapshot, partitions={}, transactions={})
        self.awaited = frozenset(awaited)
        """The tables that have newer commits, as some derived table proves."""

    def __getitem__(self, name: str) -> Snapshot:
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)


class Published:
    """Holds the current `LakeSnapshot`, and knows which versions are still being read."""

    def __init__(self) -> None:
        self.current = LakeSnapshot({}, {})
        self._newest: dict[str, Snapshot] = {}
        self._reads: dict[object, LakeSnapshot] = {}
        self._lock = threading.Lock()

    def publish(self, snapshot: Snapshot) -> None:
        with self._lock:
            self._newest[snapshot.table.name] = snapshot
            self.current = LakeSnapshot(self._newest, self.current)

    def withdraw(self, name: str) -> None:
        """Hide a table from new reads. Those that are under way keep it."""
        with self._lock:
            self._newest.pop(name, None)
            self.current = LakeSnapshot(self._newest, self.current)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep the current versions, and so all later ones, in use until the block ends.

        A reference to a snapshot keeps nothing in use: tracebacks and cycles hold those for ever.
        """
        read = object()
        with self._lock:
            self._reads[read] = self.current
        try:
            yield
        finally:
            with self._lock:
                del self._reads[read]

    def oldest_version_in_use(self, name: str) -> int:
        with self._lock:
            in_use = [self.current, *self._reads.values()]
        return min((tables[name].version for tables in in_use if name in tables), default=-1)


def _lagging_upstream(derived: Snapshot, tables: Mapping[str, Snapshot]) -> set[str]:
    covered = derived.transactions.get(COVERS, -1)
    return {n for n in derived.table.upstream if n in tables and tables[n].version < covered}
