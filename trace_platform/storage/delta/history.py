"""A table's past: its checkpoints, and the files that each version had and had removed."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from trace_platform import times
from trace_platform.errors import UnavailableError
from trace_platform.storage.delta.checkpoints import (
    STATE,
    Checkpoint,
    checkpoints_in,
    first_readable,
)
from trace_platform.storage.delta.files import Action
from trace_platform.storage.delta.log import Log
from trace_platform.storage.delta.paths import resolve
from trace_platform.storage.store import StoredObject

_ENTRY = re.compile(r"/_delta_log/(\d{20})\.(json|checkpoint(?:\.\d{10}){0,2}\.parquet|crc)$")


@dataclass(frozen=True)
class FileState:
    """Paths below the table's folder, at one version."""

    live: set[str]
    removed: dict[str, int | None]
    """With the time of removal. Checkpoints forget old ones."""


class History:
    """The log's files, as one listing found them."""

    def __init__(self, log: Log, listed: Sequence[StoredObject]) -> None:
        self._log = log
        self._entries: list[tuple[int, StoredObject]] = []
        self.committed_at: dict[int, int] = {}
        """By version, on the store's clock."""
        for entry in listed:
            if match := _ENTRY.search(entry.key):
                version = int(match[1])
                self._entries.append((version, entry))
                if match[2] == "json":
                    self.committed_at[version] = times.micros(entry.modified)
        self._checkpoints = checkpoints_in(listed)

    def version_at(self, moment: int) -> int:
        """The version that was newest then; below the oldest logged, if none of those was."""
        later = (version for version, at in self.committed_at.items() if at > moment)
        return min(later, default=max(self.committed_at, default=-1) + 1) - 1

    def checkpoint_for(self, version: int) -> int:
        """The readable checkpoint that a version is read from, or -1."""
        checkpoint, _ = self._start(version, STATE)
        return checkpoint.version

    def entries_before(self, version: int) -> list[StoredObject]:
        """Oldest first."""
        return [entry for v, entry in sorted(self._entries, key=lambda e: e[0]) if v < version]

    def files_at(self, version: int) -> FileState | None:
        """None if the log no longer reaches back that far."""
        start, actions = self._start(version, ("add", "remove"))
        if version < 0 or (start.version < 0 and 0 not in self.committed_at):
            return None
        state, url = FileState(set(), {}), self._log.table_url
        for action in chain(actions, *self._log.read_all(range(start.version + 1, version + 1))):
            if add := action.get("add"):
                state.live.add(path := resolve(url, add["path"]))
                state.removed.pop(path, None)
            elif remove := action.get("remove"):
                state.live.discard(path := resolve(url, remove["path"]))
                state.removed[path] = remove.get("deletionTimestamp")
        return state

    def write_checkpoint(self, version: int) -> None:
        """Store a checkpoint of the version, and then point `_last_checkpoint` at it.

        deltalake makes it in a temporary copy of the sound part of the log. In the lake itself it
        would stop at a damaged checkpoint, and would not sync a local file before renaming it.
        """
        from deltalake import DeltaTable  # Slow to import.
        from deltalake.exceptions import DeltaError

        log, (start, _) = self._log, self._start(version, (*STATE, "remove"))
        if start.version == version:  # Only the pointer is amiss.
            parts = log.store.map(log.store.get, start.keys)
            actions = sum(pq.read_metadata(pa.BufferReader(part)).num_rows for part in parts)
            pointer = {"version": version, "size": actions}
            if len(parts) > 1:
                pointer["parts"] = len(parts)
            log.store.put(log.pointer_key, orjson.dumps(pointer))
            return
        keys = [*start.keys, *map(log.key, range(start.version + 1, version + 1))]
        with tempfile.TemporaryDirectory() as table:
            (copy := Path(table, "_delta_log")).mkdir()
            log.store.map(lambda key: (copy / Path(key).name).write_bytes(log.store.get(key)), keys)
            try:
                DeltaTable(table, version=version).create_checkpoint()
                for name in (f"{version:020d}.checkpoint.parquet", "_last_checkpoint"):
                    log.store.put(f"{log.folder}/{name}", (copy / name).read_bytes())
            except (DeltaError, OSError) as error:
                message = f"Could not write a checkpoint of {log.table_url}: {error}"
                raise UnavailableError(message) from error

    def _start(self, version: int, kinds: Sequence[str]) -> tuple[Checkpoint, list[Action]]:
        earlier = (each for each in self._checkpoints if each.version <= version)
        return first_readable(self._log.store, earlier, kinds) or (Checkpoint(-1, ()), [])
