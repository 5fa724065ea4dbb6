"""Builds the parts that work on one lake."""

from contextlib import suppress

from trace_platform import times
from trace_platform.datasets.registry import DatasetStore
from trace_platform.errors import UnavailableError
from trace_platform.ingest.append import SpanAppender
from trace_platform.ingest.group_commit import GroupCommit
from trace_platform.postgres.bounds import Bounds
from trace_platform.postgres.database import Database
from trace_platform.postgres.pins import ReaderPins
from trace_platform.settings import Settings
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import TraceTimeIndex
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import Store


class Lake:
    """One process's parts for one bucket and one Postgres schema, built and wired together.

    It does nothing itself. Only maintenance, checks and entry points know of it, and they hand each
    lower layer the parts that it needs.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        *,
        role: str,
        clock: times.Clock = times.now,
        inspecting: bool = False,
        pinning: bool = True,
    ) -> None:
        self.settings, self.database, self.clock = settings, database, clock
        self.store = Store(settings.lake, settings.store_timeout)
        self.pins = ReaderPins(database, role, settings.pin_lifetime)
        pins = self.pins if pinning else None
        self.catalog = Catalog(self.store, database, pins, clock, inspecting=inspecting)
        self.scanner = Scanner(self.store, settings.footer_cache_size, settings.range_cache_size)
        self.time_index = TraceTimeIndex(Bounds(database))
        self.spans = SpanSource(self.scanner, self.time_index, settings)
        self._commits = GroupCommit(database, self.pins.reader_id)
        self.appender = SpanAppender(self.catalog, self.time_index, settings, self._commits)
        self.datasets = DatasetStore(self.catalog, self.scanner, settings, role == "server")

    def close(self) -> None:
        self._commits.close()
        with suppress(UnavailableError):
            self.pins.release()
        self.store.close()
