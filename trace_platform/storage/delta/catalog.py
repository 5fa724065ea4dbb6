"""The tables that one process has open."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from typing import TypeVar

import pyarrow as pa

from trace_platform import times
from trace_platform.errors import NotFoundError, UnavailableError
from trace_platform.postgres import state
from trace_platform.postgres.database import Database
from trace_platform.postgres.pins import ReaderPins
from trace_platform.storage.delta.handle import CommitRequest, Origin, TableHandle
from trace_platform.storage.delta.published import LakeSnapshot, Published
from trace_platform.storage.delta.refresh_requests import RefreshRequests
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.store import MissingObjectError, Store
from trace_platform.tables.declaration import Table

R = TypeVar("R")

_CATCH_UP_SECONDS = 10
_log = logging.getLogger(__name__)


class Catalog:
    """Opens tables, gives their snapshots, and pins the versions that are being read."""

    def __init__(
        self,
        store: Store,
        database: Database,
        pins: ReaderPins | None,
        clock: times.Clock = times.now,
        *,
        inspecting: bool = False,
    ) -> None:
        """When `inspecting`, no table is made, and one that does not open goes into `faults`."""
        self.store, self.clock = store, clock
        self._database, self._pins, self._inspecting = database, pins, inspecting
        self.handles: Mapping[str, TableHandle] = {}
        """The open tables, by name. Replaced whole, so that it is safe to iterate."""
        self.declared: dict[str, Table] = {}
        """Every table that was to be opened, whether or not it exists."""
        self.faults: dict[str, Exception] = {}
        self.refresh_requests = RefreshRequests()
        self._opening = threading.Lock()
        self._published = Published()
        self._closed: Mapping[str, str] = {}
        """The names of the tables that were closed, by id. Their pins must be given up."""

    def open(
        self, tables: Sequence[Table], *, create: bool = True, origin: Origin = "background"
    ) -> None:
        """Load and pin the tables that are not open yet. A missing one is made, or left out."""
        self.declared |= {table.name: table for table in tables}
        if self._inspecting:
            self._open_noting_faults([table for table in tables if table.name not in self.faults])
        else:
            self._open(tables, create, origin)

    def close(self, table: Table) -> None:
        """Forget a table, such as a dropped dataset, if it is still open with this declaration."""
        with self._opening:
            if (handle := self.handles.get(table.name)) and handle.table is table:
                self.handles = {n: each for n, each in self.handles.items() if each is not handle}
                self.declared = {n: each for n, each in self.declared.items() if n != table.name}
                self._closed = {**self._closed, handle.snapshot.table_id: table.name}
                handle.close()

    def aside(self, tables: Sequence[Table]) -> "Catalog":
        """A catalog of those of these tables that exist, which no reader sees and nothing pins."""
        catalog = Catalog(self.store, self._database, None, self.clock)
        catalog.open(tables, create=False, origin="commit")
        return catalog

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
        if (snapshot := self.snapshots.get(name)) is None:
            raise NotFoundError(f"The table {name} has just been dropped.")
        return snapshot

    def reading(self) -> AbstractContextManager[None]:
        """Until the block ends, vacuum spares the files of every snapshot taken within it."""
        return self._published.reading()

    def append(self, table: Table, rows: pa.Table) -> Snapshot:
        """Write and commit rows. Spans need bounds too, so those go through ingest."""
        files = writer.write(self.store, table, rows)
        return self.handle(table).commit(CommitRequest(operation="WRITE", add=files))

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
        if self._pins is None:
            return
        handles = {handle.snapshot.table_id: handle for handle in self.handles.values()}
        versions = {table: handle.oldest_version_in_use() for table, handle in handles.items()}
        for table in self._pins.hold(versions):
            handles[table].refresh(origin)
        in_use = self._published.oldest_version_in_use
        if unused := [table for table, name in self._closed.items() if in_use(name) < 0]:
            self._pins.unpin(unused)
        self.catch_up_with_derived(origin)

    def catch_up_with_derived(self, origin: Origin) -> None:
        """Read the commits of spans for which a derived table's newest snapshot is waiting."""
        for name in self.snapshots.awaited & self.handles.keys():
            self.handles[name].refresh(origin)

    def catch_up(self, seconds: float) -> None:
        """Have the refresher read every log, and wait so long for that."""
        self.refresh_requests.ask_and_wait(seconds)

    def announce(self, snapshot: Snapshot) -> None:
        """Tell the other processes, through Postgres, that a table has this version."""
        state.advance(self._database, snapshot.table_id, snapshot.table.name, snapshot.version)

    def _open(self, tables: Sequence[Table], create: bool, origin: Origin) -> None:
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

    def _open_noting_faults(self, tables: Sequence[Table]) -> None:
        try:
            self._open(tables, False, "background")
        except Exception as error:  # Another tool's log can break the parser in any way.
            outage = isinstance(error, UnavailableError) and type(error) is not MissingObjectError
            if outage or len(tables) == 1:
                self.faults |= {table.name: error for table in tables}
            else:
                for table in tables:
                    self._open_noting_faults([table])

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
