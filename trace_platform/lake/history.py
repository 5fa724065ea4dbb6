"""A table's past: its checkpoints, and the files that each version had and had removed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from urllib.parse import unquote

from trace_platform import times
from trace_platform.errors import UnavailableError
from trace_platform.lake.files import Action
from trace_platform.lake.log import Log
from trace_platform.lake.store import MissingObjectError, StoredObject

_ENTRY = re.compile(r"/_delta_log/(\d{20})\.(json|checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet|crc)$")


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
        parts: dict[tuple[int, int], int] = {}
        for entry in listed:
            if match := _ENTRY.search(entry.key):
                version = int(match[1])
                self._entries.append((version, entry))
                if match[2] == "json":
                    self.committed_at[version] = times.micros(entry.modified)
                elif match[2] != "crc":
                    checkpoint = (version, int(match[3] or 0))
                    parts[checkpoint] = parts.get(checkpoint, 0) + 1
        self._checkpoints = {v: count for (v, count), found in parts.items() if found >= count}

    def version_at(self, moment: int) -> int:
        """The version that was newest then; below the oldest logged, if none of those was."""
        later = (version for version, at in self.committed_at.items() if at > moment)
        return min(later, default=max(self.committed_at, default=-1) + 1) - 1

    def checkpoint_for(self, version: int) -> int:
        """The checkpoint that a version is read from, or -1."""
        return max((each for each in self._checkpoints if each <= version), default=-1)

    def entries_before(self, version: int) -> list[StoredObject]:
        """Oldest first."""
        return [entry for v, entry in sorted(self._entries, key=lambda e: e[0]) if v < version]

    def files_at(self, version: int) -> FileState | None:
        """None if the log no longer reaches back that far."""
        start, state = self.checkpoint_for(version), FileState(set(), {})
        if version < 0 or (start < 0 and 0 not in self.committed_at):
            return None
        actions: list[Action] = []
        if start >= 0:
            pointer = {"version": start, "parts": self._checkpoints[start]}
            actions = self._log.checkpoint_actions(pointer, ("add", "remove"))
        commits = self._log.store.map(self._log.read, range(start + 1, version + 1))
        if any(commit is None for commit in commits):
            raise MissingObjectError(f"{self._log.folder} lacks a commit.")
        for action in chain(actions, *filter(None, commits)):
            if add := action.get("add"):
                state.live.add(path := unquote(add["path"]))
                state.removed.pop(path, None)
            elif remove := action.get("remove"):
                state.live.discard(path := unquote(remove["path"]))
                state.removed[path] = remove.get("deletionTimestamp")
        return state


def write_checkpoint(log: Log, version: int) -> None:
    from deltalake import DeltaTable  # Slow to import.
    from deltalake.exceptions import DeltaError

    url = f"{log.store.url}/{log.folder.removesuffix('/_delta_log')}"
    try:
        DeltaTable(url, version=version).create_checkpoint()
    except (DeltaError, OSError) as error:
        # Its message may echo a request, which can hold a key.
        cause = type(error).__name__
        raise UnavailableError(f"Could not write a checkpoint of {url} ({cause}).") from error
