"""Reading and appending to a table's Delta log.

At reader 1 and writer 2 a commit is one conditional PUT of a JSON file, and catching up is one GET
for each new commit. deltalake takes seven requests to append, and its cost grows with the table.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

import orjson

from trace_platform.errors import IncompatibleError, UnavailableError
from trace_platform.storage.delta import outside_changes
from trace_platform.storage.delta.checkpoints import Checkpoint, checkpoints_in, first_readable
from trace_platform.storage.delta.files import Action
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.store import CONCURRENCY, MissingObjectError, Store, StoredObject
from trace_platform.tables.declaration import Table

_COMMIT = re.compile(r"/_delta_log/(\d{20})\.json$")
_COMMITS_AT_ONCE = 1024


class Log:
    """The files of one table's `_delta_log` folder."""

    def __init__(self, store: Store, table: Table) -> None:
        self.store, self._table = store, table
        self.folder = f"{table.name}/_delta_log"
        self.pointer_key = f"{self.folder}/_last_checkpoint"
        self.table_url = f"{store.url}/{table.name}"

    def key(self, version: int) -> str:
        return f"{self.folder}/{version:020d}.json"

    def read(self, version: int) -> list[Action] | None:
        if (data := self.store.find(self.key(version))) is None:
            return None
        with suppress(orjson.JSONDecodeError):
            if actions := [orjson.loads(line) for line in data.splitlines() if line]:
                return actions
        raise IncompatibleError(f"The commit {self.key(version)} is damaged. Restore it.")

    def write(self, version: int, actions: Sequence[Action]) -> bool:
        """False if the version is taken."""
        lines = b"".join(orjson.dumps(action) + b"\n" for action in actions)
        return self.store.put_if_absent(self.key(version), lines)

    def following(self, version: int, expected: int = 1) -> Iterator[list[Action]]:
        """Each commit after `version`, asking for `expected` at once and more if they all exist."""
        while True:
            wanted = range(version + 1, version + 1 + min(max(expected, 1), 4 * CONCURRENCY))
            found = list(takewhile(lambda c: c is not None, self.store.map(self.read, wanted)))
            yield from filter(None, found)
            if len(found) < len(wanted):
                return
            version, expected = version + len(found), expected * 4

    def pointed_version(self) -> int | None:
        """The version in `_last_checkpoint`, unless that is missing or torn. It is only a hint."""
        with suppress(ValueError, LookupError, TypeError):
            return max(int(orjson.loads(self.store.find(self.pointer_key) or b"")["version"]), 0)
        return None

    def last_checkpoint(self) -> Checkpoint | None:
        """The one that `_last_checkpoint` names, if it can be read."""
        if (version := self.pointed_version()) is None:
            return None
        named = (each for each in checkpoints_in(self._list(version)) if each.version == version)
        found = first_readable(self.store, named)
        return found[0] if found else None

    def load(self) -> Snapshot:
        """The newest snapshot, from the newest readable checkpoint and the commits after it."""
        hint = self.pointed_version()
        listed = self._list(hint)
        found = first_readable(self.store, tried := checkpoints_in(listed))
        if not found and hint is not None:
            listed = self._list(None)
            others = (each for each in checkpoints_in(listed) if each not in tried)
            found = first_readable(self.store, others)
        snapshot = Snapshot.before_creation(self._table, self.table_url)
        if found:
            snapshot = self._with_outside_changes(snapshot.after(found[0].version, found[1]))
        # A checkpoint that cannot be read still proves that its version was committed.
        logged = [int(match[1]) for entry in listed if (match := _COMMIT.search(entry.key))]
        newest = max([-1, *logged, *(each.version for each in checkpoints_in(listed))])
        for first in range(snapshot.version + 1, newest + 1, _COMMITS_AT_ONCE):
            versions = range(first, min(first + _COMMITS_AT_ONCE, newest + 1))
            snapshot = outside_changes.replay(snapshot, self.read_all(versions))
        if snapshot.version >= 0 and not snapshot.metadata:
            raise UnavailableError(f"The log of {self._table.name} holds no table metadata.")
        return snapshot

    def read_all(self, versions: range) -> list[list[Action]]:
        """Commits that must exist."""
        commits = self.store.map(self.read, versions)
        if None in commits:
            raise MissingObjectError(
                f"The log of {self._table.name} lacks a commit, "
                f"{self.key(versions[commits.index(None)])}, and no readable checkpoint covers it. "
                "Restore it, or a later checkpoint, from a backup."
            )
        return list(filter(None, commits))

    def _list(self, version: int | None) -> Sequence[StoredObject]:
        """The log's files from a version on, or all of them."""
        return self.store.list(self.folder, f"{self.folder}/{version:020d}" if version else None)

    def _with_outside_changes(self, checkpointed: Snapshot) -> Snapshot:
        days = outside_changes.unexplained_days(checkpointed)
        if days and checkpointed.checksums and self._only_older_releases(checkpointed.version):
            return checkpointed
        return outside_changes.stamped(checkpointed, days)

    def _only_older_releases(self, version: int) -> bool:
        """Whether the commits since checksums were last recorded are ours, though without any."""
        for last in range(version, max(version - _COMMITS_AT_ONCE, -1), -CONCURRENCY):
            versions = range(last, max(last - CONCURRENCY, -1), -1)
            for commit in self.store.map(self._readable, versions):
                if not outside_changes.is_ours(commit):
                    return False
                if outside_changes.records_checksums(commit):
                    return True
        return False

    def _readable(self, version: int) -> list[Action]:
        with suppress(IncompatibleError):
            return self.read(version) or []
        return []
