"""Opening a lake to inspect it: nothing is made or migrated, and a bad table stops no other."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trace_platform.datasets.registry import open_registered
from trace_platform.errors import PlatformError
from trace_platform.lake import Lake
from trace_platform.postgres.database import Database
from trace_platform.query.engine import Engine
from trace_platform.runtime import Platform, postgres_url
from trace_platform.settings import Settings
from trace_platform.storage.delta.refresher import Refresher
from trace_platform.tables import TABLES
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.declaration import Table


@dataclass(frozen=True)
class CheckContext:
    """The deployment that checks inspect, and what went wrong in opening it."""

    platform: Platform
    tables: Sequence[Table] = ()
    """Every declared or registered table, whether or not it exists."""
    faults: Mapping[str, Exception] = field(default_factory=dict)
    """Why a table did not open."""
    control_fault: PlatformError | None = None
    awaits_migration: bool = False


@contextmanager
def open_check_context(settings: Settings, *, datasets: bool = True) -> Iterator[CheckContext]:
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
        pinning = not (pending or control_fault)
        lake = Lake(settings, database, role="command", inspecting=True, pinning=pinning)
        stack.callback(lake.close)
        lake.catalog.open(TABLES)
        try:
            if datasets:
                open_registered(lake.datasets)
        except Exception as error:
            lake.catalog.faults[DATASET_REGISTRY.name] = error
        stack.enter_context(closing(Refresher(lake.catalog, database, settings, follow=False)))
        platform = Platform(settings, lake, Engine(lake.catalog, lake.spans))
        yield CheckContext(
            platform, [*lake.catalog.declared.values()], lake.catalog.faults, control_fault, pending
        )
