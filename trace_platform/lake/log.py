"""Reading and appending to a table's Delta log.

At reader 1 and writer 2 a commit is one conditional PUT of a JSON file, and catching up is one GET
for each new commit. deltalake takes seven requests to append, and its cost grows with the table.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from trace_platform.errors import UnavailableError
from trace_platform.lake.files import Action
from trace_platform.lake.snapshot import Snapshot
from trace_platform.lake.store import CONCURRENCY, MissingObjectError, Store
from trace_platform.tables.declaration import Table

_COMMIT = re.compile(r"/_delta_log/(\d{20})\.json$")
_STATE = ("protocol", "metaData", "txn", "add")


class Log:
    def __init__(self, store: Store, table: Table) -> None:
        self.store, self._table = store, table
        self.folder = f"{table.name}/_delta_log"

    def key(self, version: int) -> str:
        return f"{self.folder}/{version:020d}.json"

    def read(self, version: int) -> list[Action] | None:
        data = self.store.find(self.key(version))
        return None if data is None else [orjson.loads(line) for line in data.splitlines() if line]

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

    def last_checkpoint(self) -> Action | None:
        pointer = self.store.find(f"{self.folder}/_last_checkpoint")
        return orjson.loads(pointer) if pointer else None

    def checkpoint_actions(self, pointer: Action, kinds: Sequence[str] = _STATE) -> list[Action]:
        stem, parts = f"{self.folder}/{pointer['version']:020d}.checkpoint", pointer.get("parts")
        numbers = [f".{n:010d}.{parts:010d}" for n in range(1, parts + 1)] if parts else [""]
        actions: list[Action] = []
        for data in self.store.map(self.store.get, [f"{stem}{n}.parquet" for n in numbers]):
            rows = pq.ParquetFile(pa.BufferReader(data)).read(kinds, use_threads=False)
            for kind in rows.column_names:
                actions += ({kind: action} for action in rows[kind].drop_null().to_pylist())
        return actions

    def load(self) -> Snapshot:
        """The newest snapshot, from the last checkpoint and the commits after it."""
        snapshot = Snapshot.before_creation(self._table)
        if pointer := self.last_checkpoint():
            snapshot = snapshot.after(pointer["version"], self.checkpoint_actions(pointer))
        listed = self.store.list(self.folder, self.key(snapshot.version) if pointer else None)
        newest = max((int(m[1]) for o in listed if (m := _COMMIT.search(o.key))), default=-1)
        for first in range(snapshot.version + 1, newest + 1, 1024):
            versions = range(first, min(first + 1024, newest + 1))
            commits = [commit for commit in self.store.map(self.read, versions) if commit]
            if len(commits) < len(versions):
                raise MissingObjectError(f"The log of {self._table.name} lacks a commit.")
            snapshot = snapshot.after(versions[-1], chain.from_iterable(commits))
        if snapshot.version >= 0 and not snapshot.metadata:
            raise UnavailableError(f"The log of {self._table.name} holds no table metadata.")
        return snapshot
