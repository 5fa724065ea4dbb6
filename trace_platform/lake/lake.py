"""The tables of one lake, as one process sees them."""

import logging
import os
import socket
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from typing import TypeVar

import pyarrow as pa

from trace_platform import times
from trace_platform.control import pins, state
from trace_platform.control.bounds import Bounds
from trace_platform.control.database import Database
from trace_platform.errors import NotFoundError, UnavailableError
from trace_platform.lake import writer
from trace_platform.lake.handle import Change, Origin, TableHandle
from trace_platform.lake.locator import Locator
from trace_platform.lake.published import COVERS as COVERS
from trace_platform.lake.published import LakeSnapshot, Published
from trace_platform.lake.reader import Reader
from trace_platform.lake.snapshot import Snapshot
from trace_platform.lake.store import MissingObjectError, Store
from trace_platform.settings import Settings
from trace_platform.tables.declaration import Table

R = TypeVar("R")

_CATCH_UP_SECONDS = 10
_log = logging.getLogger(__name__)


class Lake:
    """One process's access to the tables: it opens them, and pins the versions being read."""

    def __init__(
        self, settings: Settings, database: Database, *, role: str, clock: times.Clock = times.now
    ) -> None:
        self.settings, self.database, self.role, self.clock = settings, database, role, clock
        self.reader_id = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        self.store = Store(settings.lake, settings.store_timeout)
        self.reader = Reader(self.store, settings.footer_cache_size, settings.range_cache_size)
        self.bounds = Bounds(database)
        self.locator = Locator(self.bounds)
        self.handles: Mapping[str, TableHandle] = {}
        """The open tables, by name. Replaced whole, so that it is safe to iterate."""
        self.catch_up: Callable[[float], None] = lambda seconds: None
        """Has the background task read every log, and waits for that. Set by the refresher."""
        self._opening = threading.Lock()
        self._published = Published()

    def open(
        self,
        tables: Sequence[Table],
        *,
        create: bool = True,
        origin: Origin = "background",
    ) -> None:
        """Load and pin the tables that are not open yet. A missing one is made, or left out."""
        with self._opening:
            opened = dict(self.handles)
            handles = [self._new_handle(table) for table in tables if table.name not in opened]
            self._load(handles, origin)
            for handle in handles:
                if create and handle.snapshot.version < 0:
                    handle.create(_log_properties())
                if handle.snapshot.version >= 0:
                    opened[handle.table.name] = handle
            self.handles = opened
        self.catch_up_with_derived(origin)
        if handles:
            with suppress(UnavailableError):
                self.heartbeat(origin)

    def handle(self, table: Table | str) -> TableHandle:
        name = table if isinstance(table, str) else table.name
        if name not in self.handles:
            raise NotFoundError(f"There is no table {name!r}; there are {', '.join(self.handles)}.")
        return self.handles[name]

    @property
    def snapshots(self) -> LakeSnapshot:
        """Every table as readers see it now. This costs nothing, and never reaches the store."""
        return self._published.current

    def snapshot(self, table: Table | str) -> Snapshot:
        name = self.handle(table).table.name
        return self.snapshots[name]

    def reading(self) -> AbstractContextManager[None]:
        """Until the block ends, vacuum spares the files of every snapshot taken within it."""
        return self._published.reading()

    def append(self, table: Table, rows: pa.Table) -> Snapshot:
        """Write and commit rows. Spans need bounds too, so those go through ingest."""
        files = writer.write(self.store, table, rows)
        return self.handle(table).commit(Change(operation="WRITE", add=files))

    def retrying(self, read: Callable[[], R]) -> R:
        """Run a read that takes its own snapshots, and again on newer ones if a file has gone."""
        for _ in range(2):
            with suppress(MissingObjectError), self.reading():
                return read()
            self.catch_up(_CATCH_UP_SECONDS)
        with self.reading():
            return read()

    def heartbeat(self, origin: Origin = "background") -> None:
        """Pin the oldest version of each table that this process may still read."""
        handles = {handle.snapshot.table_id: handle for handle in self.handles.values()}
        versions = {table: handle.oldest_version_in_use() for table, handle in handles.items()}
        lifetime = self.settings.pin_lifetime
        for table in pins.heartbeat(self.database, self.reader_id, self.role, versions, lifetime):
            handles[table].refresh(origin)
        self.catch_up_with_derived(origin)

    def catch_up_with_derived(self, origin: Origin) -> None:
        """Read the commits of spans for which a derived table's newest snapshot is waiting."""
        for name in self.snapshots.awaited & self.handles.keys():
            self.handles[name].refresh(origin)

    def announce(self, snapshot: Snapshot) -> None:
        state.advance(self.database, snapshot.table_id, snapshot.table.name, snapshot.version)

    def close(self) -> None:
        with suppress(UnavailableError):
            pins.release(self.database, self.reader_id)
        self.store.close()

    def _new_handle(self, table: Table) -> TableHandle:
        return TableHandle(
            self.store,
            table,
            clock=self.clock,
            published=self._published,
            after_commit=self._try_to_announce,
        )

    def _load(self, handles: Sequence[TableHandle], origin: Origin) -> None:
        with ThreadPoolExecutor(16, "load") as pool:
            for load in [pool.submit(copy_context().run, h.refresh, origin) for h in handles]:
                load.result()

    def _try_to_announce(self, snapshot: Snapshot) -> None:
        try:
            self.announce(snapshot)
        except UnavailableError as error:
            # The commit stands. The refresher announces it once Postgres is back.
            _log.warning("Could not announce a commit", extra={"cause": str(error)})


def _log_properties() -> dict[str, str]:
    """So that other tools' cleanup is safe too."""
    return {
        "delta.logRetentionDuration": "interval 2 days",
        "delta.deletedFileRetentionDuration": "interval 2 days",
    }
