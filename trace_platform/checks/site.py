"""Opening a lake to inspect it: nothing is made or migrated, and a bad table stops no other."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trace_platform import times
from trace_platform.control.database import Database
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake.catalog import open_registered
from trace_platform.lake.handle import Origin
from trace_platform.lake.lake import Lake
from trace_platform.lake.refresher import Refresher
from trace_platform.lake.store import MissingObjectError
from trace_platform.query.engine import Engine
from trace_platform.runtime import Platform, postgres_url
from trace_platform.settings import Settings
from trace_platform.tables import TABLES
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.declaration import Table


@dataclass(frozen=True)
class Site:
    platform: Platform
    tables: Sequence[Table] = ()
    """Every declared or registered table, whether or not it exists."""
    faults: Mapping[str, Exception] = field(default_factory=dict)
    """Why a table did not open."""
    control_fault: PlatformError | None = None
    awaits_migration: bool = False


class _InspectedLake(Lake):
    def __init__(self, settings: Settings, database: Database, *, pinning: bool) -> None:
        super().__init__(settings, database, role="command", clock=times.now)
        self._pinning = pinning
        self.asked_for: dict[str, Table] = {}
        self.faults: dict[str, Exception] = {}

    def open(self, tables: Sequence[Table], **_: object) -> None:
        self.asked_for |= {table.name: table for table in tables}
        tables = [table for table in tables if table.name not in self.faults]
        try:
            super().open(tables, create=False)
        except Exception as error:  # Another tool's log can break the parser in any way.
            outage = isinstance(error, UnavailableError) and type(error) is not MissingObjectError
            if outage or len(tables) == 1:
                self.faults |= {table.name: error for table in tables}
            else:
                for table in tables:
                    self.open([table])

    def heartbeat(self, origin: Origin = "background") -> None:
        if self._pinning:
            super().heartbeat(origin)


@contextmanager
def open_site(settings: Settings, *, datasets: bool = True) -> Iterator[Site]:
    """All that it writes is a reader's pins, and those only to a schema of this release."""
    with ExitStack() as stack:
        if "://" not in settings.lake and not Path(settings.lake).exists():
            # Opening a local store would make its folder.
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            settings = settings.model_copy(update={"lake_url": empty})
        database = Database(postgres_url(settings), settings.postgres_schema, migrate=False)
        stack.callback(database.close)
        try:
            pending, control_fault = bool(database.pending_migrations()), None
        except PlatformError as error:
            pending, control_fault = False, error
        lake = _InspectedLake(settings, database, pinning=not (pending or control_fault))
        stack.callback(lake.close)
        lake.open(TABLES)
        try:
            if datasets:
                open_registered(lake)
        except Exception as error:
            lake.faults[DATASET_REGISTRY.name] = error
        stack.enter_context(closing(Refresher(lake, follow=False, prefetch=False)))
        platform = Platform(settings, lake, Engine(lake))
        yield Site(platform, [*lake.asked_for.values()], lake.faults, control_fault, pending)
