"""Delta checkpoints: finding them in a listing of the log, and reading those that can be read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from trace_platform.storage.delta.files import Action
from trace_platform.storage.store import MissingObjectError, Store, StoredObject

STATE = ("protocol", "metaData", "txn", "add")
"""The kinds of action that make a snapshot."""
_PART = re.compile(r"/_delta_log/(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet$")


@dataclass(frozen=True)
class Checkpoint:
    """A table's whole state at one version, which spares a reader the commits before it."""

    version: int
    keys: Sequence[str]
    """Of its Parquet files."""

    def read(self, store: Store, kinds: Sequence[str] = STATE) -> list[Action] | None:
        """Its actions of these kinds, and its metadata. None if it is gone, torn or empty."""
        actions: list[Action] = []
        try:
            for data in store.map(store.get, self.keys):
                file = pq.ParquetFile(pa.BufferReader(data))
                rows = file.read([*dict.fromkeys([*kinds, "metaData"])], use_threads=False)
                for kind in rows.column_names:
                    # A commit may repeat the metadata, and must then write its maps as objects.
                    maps = "lossy" if kind == "metaData" else None
                    found = rows[kind].drop_null().to_pylist(maps_as_pydicts=maps)
                    actions += ({kind: action} for action in found)
        except (MissingObjectError, pa.ArrowException, OSError, UnicodeError):
            return None
        return actions if any("metaData" in action for action in actions) else None


def checkpoints_in(listed: Iterable[StoredObject]) -> list[Checkpoint]:
    """Those that have all their parts, newest first."""
    parts = defaultdict(list)
    for entry in listed:
        if match := _PART.search(entry.key):
            parts[int(match[1]), int(match[2] or 0)].append(entry.key)
    return [
        Checkpoint(version, sorted(keys))
        for (version, count), keys in sorted(parts.items(), reverse=True)
        if len(keys) >= count
    ]


def first_readable(
    store: Store, checkpoints: Iterable[Checkpoint], kinds: Sequence[str] = STATE
) -> tuple[Checkpoint, list[Action]] | None:
    for checkpoint in checkpoints:
        if actions := checkpoint.read(store, kinds):
            return checkpoint, actions
    return None
