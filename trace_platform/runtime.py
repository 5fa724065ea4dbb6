"""Wires the parts together for one process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from trace_platform import times
from trace_platform.datasets.registry import open_readable, open_registered
from trace_platform.lake import Lake
from trace_platform.postgres import embedded
from trace_platform.postgres.database import Database
from trace_platform.query.engine import Engine
from trace_platform.settings import Settings
from trace_platform.storage.delta.log import Log
from trace_platform.storage.delta.refresher import Refresher
from trace_platform.storage.store import Store
from trace_platform.tables import TABLES
from trace_platform.tables.trace_spans import TRACE_SPANS

Role = Literal["server", "command", "dagster"]


@dataclass(frozen=True)
class Platform:
    """All that a server, a command or a Dagster run works with, once it is open."""

    settings: Settings
    lake: Lake
    engine: Engine


def postgres_url(settings: Settings) -> str:
    """The user's Postgres, or else the embedded one, which this starts if need be."""
    if settings.postgres_url:
        return settings.postgres_url.get_secret_value()
    return embedded.ensure_running(settings.home)


def lake_exists(settings: Settings) -> bool:
    """Whether the lake has been made. Asking makes nothing, and needs no Postgres."""
    if "://" not in settings.lake and not os.path.exists(settings.lake):
        return False
    with closing(Store(settings.lake, settings.store_timeout)) as store:
        log = Log(store, TRACE_SPANS)
        return bool(store.find(log.pointer_key) or store.list(log.folder))


@contextmanager
def open_platform(
    settings: Settings,
    role: Role = "command",
    *,
    writes: bool = False,
    migrate: bool = True,
    clock: times.Clock = times.now,
) -> Iterator[Platform]:
    """Open every table, and keep its version pinned until the block ends.

    Only a server follows other processes' commits by itself. `writes` first proves that the store
    is safe to commit to. Without `migrate`, no schema or table is made or changed.
    """
    with ExitStack() as stack:
        database = Database(
            postgres_url(settings),
            settings.postgres_schema,
            size=settings.postgres_connections,
            migrate=migrate,
        )
        stack.callback(database.close)
        lake = Lake(settings, database, role=role, clock=clock)
        stack.callback(lake.close)
        if writes:
            lake.store.require_conditional_put()
        lake.catalog.open(TABLES, create=migrate)
        open_readable(lake.datasets)
        answers = role == "server" and settings.server_role != "ingest"
        refresher = Refresher(
            lake.catalog,
            database,
            settings,
            follow=role == "server",
            prefetch_with=lake.scanner if answers else None,
            after_refresh=lambda: open_registered(lake.datasets),
        )
        stack.callback(refresher.close)
        yield Platform(settings, lake, Engine(lake.catalog, lake.spans))
