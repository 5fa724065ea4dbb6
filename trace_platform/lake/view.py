"""The snapshots that one query reads."""

from trace_platform.lake.lake import Lake
from trace_platform.lake.snapshot import Snapshot
from trace_platform.tables.declaration import Table


class View:
    """Each table as it was at one moment, so that a cache key and its answer see the same data."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self.reader, self.settings = lake, lake.reader, lake.settings
        self._snapshots = dict(lake.snapshots)

    def __getitem__(self, table: Table | str) -> Snapshot:
        name = table if isinstance(table, str) else table.name
        if name not in self._snapshots:  # A dataset that was opened since.
            self._snapshots[name] = self.lake.snapshot(name)
        return self._snapshots[name]
