"""The three ways that Dagster's processes open the lake: to load, to watch and to run."""

import atexit
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import dagster as dg

from trace_platform.datasets.registry import refresh_registered
from trace_platform.errors import PlatformError
from trace_platform.postgres import embedded
from trace_platform.runtime import Platform, open_platform
from trace_platform.settings import Settings
from trace_platform.tables import TABLES
from trace_platform.tables.declaration import Table

_LOADING_TIMEOUT = timedelta(seconds=5)
_log = logging.getLogger(__name__)


def known_tables(settings: Settings) -> list[Table]:
    """The declared tables, and the registered ones if they can be had. It creates nothing."""
    tables = {table.name: table for table in TABLES}
    try:
        # Importing the definitions must not leave a Postgres running.
        if settings.postgres_url or embedded.running_url(settings.home):
            impatient = settings.model_copy(update={"store_timeout": _LOADING_TIMEOUT})
            with open_platform(impatient, "dagster", migrate=False) as platform:
                tables |= {
                    name: handle.table for name, handle in platform.lake.catalog.handles.items()
                }
    except PlatformError as error:
        _log.warning("Datasets will become assets once the lake can be read: %s", error)
    return list(tables.values())


def run_platform(settings: Settings) -> dg.ResourceDefinition:
    @dg.resource(description="The lake and Postgres, as the TRACE_PLATFORM_* variables name them.")
    def platform() -> Iterator[Platform]:
        with open_platform(settings, "dagster", writes=True) as opened:
            yield opened

    return platform


class SharedPlatform:
    """The lake as sensors and schedules share it, so that a tick reads only the new commits.

    It closes when ticks stop coming, or its pins would hold vacuum back for good.
    """

    def __init__(self, settings: Settings, idle_seconds: float = 120) -> None:
        self._settings, self._idle_seconds = settings, idle_seconds
        self._lock = threading.Lock()
        self._exits = ExitStack()
        self._platform: Platform | None = None
        self._timer: threading.Timer | None = None

    @contextmanager
    def platform(self) -> Iterator[Platform]:
        """With every table open that exists by now. Their snapshots may be behind."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                if self._platform is None:
                    opening = open_platform(self._settings, "dagster", migrate=False)
                    self._platform = self._exits.enter_context(opening)
                    atexit.register(self.close)
                self._platform.lake.catalog.open(TABLES, create=False)
                refresh_registered(self._platform.lake.datasets, "background")
                yield self._platform
            finally:
                self._timer = threading.Timer(self._idle_seconds, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            atexit.unregister(self.close)
            self._platform = None
            self._exits.close()
