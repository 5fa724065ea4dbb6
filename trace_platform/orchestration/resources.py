"""The one resource through which ops, checks, sensors and schedules reach the lake."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import dagster as dg
from pydantic import Field, PrivateAttr

from trace_platform.datasets.registry import refresh_registered
from trace_platform.maintenance.job import TaskReport
from trace_platform.runtime import Platform, open_platform
from trace_platform.settings import Settings
from trace_platform.tables import TABLES


class Watcher:
    """Keeps the lake open from one tick to the next, so that a tick reads only the new commits.

    Dagster makes a resource anew for each tick, so this part is handed to it.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._exits = ExitStack()
        self._platform: Platform | None = None
        self._timer: threading.Timer | None = None

    @contextmanager
    def platform(self, idle_seconds: float) -> Iterator[Platform]:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                if self._platform is None:
                    opening = open_platform(self.settings, "dagster", migrate=False)
                    self._platform = self._exits.enter_context(opening)
                    atexit.register(self.close)
                self._platform.lake.catalog.open(TABLES, create=False)
                refresh_registered(self._platform.lake.datasets, "background")
                yield self._platform
            finally:
                self._timer = threading.Timer(idle_seconds, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            atexit.unregister(self.close)
            self._platform = None
            self._exits.close()


class PlatformResource(dg.ConfigurableResource["PlatformResource"]):
    """The lake and Postgres, as the TRACE_PLATFORM_* variables name them."""

    watcher: dg.ResourceDependency[Watcher]
    idle_seconds: float = Field(
        default=120,
        description="How long the lake stays open after a tick. Its pins hold vacuum back.",
    )
    _exits: ExitStack = PrivateAttr(default_factory=ExitStack)
    _opened: Platform | None = PrivateAttr(default=None)
    _reports: dict[str, TaskReport] = PrivateAttr(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.watcher.settings

    @property
    def reports(self) -> dict[str, TaskReport]:
        """By table, what one step of this run has done for later steps to record."""
        return self._reports

    def for_tick(self) -> AbstractContextManager[Platform]:
        """For reading: it creates nothing, and its snapshots may be behind."""
        return self.watcher.platform(self.idle_seconds)

    def for_run(self) -> Platform:
        """For writing. It opens at its first use, and the steps of a run share it."""
        if self._opened is None:
            opening = open_platform(self.settings, "dagster", writes=True)
            self._opened = self._exits.enter_context(opening)
        return self._opened

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._opened = None
        self._reports.clear()
        self._exits.close()
