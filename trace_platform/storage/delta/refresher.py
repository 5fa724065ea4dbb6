"""The background tasks that keep snapshots current, footers warm and pins alive."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.postgres import state
from trace_platform.postgres.database import Database
from trace_platform.settings.storage import StorageSettings
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.scanner import Scanner

_TICK_SECONDS = 0.25
_MOST_PREFETCHED = 1000
_log = logging.getLogger(__name__)


class Refresher:
    """Keeps a catalog's snapshots current and its pins alive, on threads of its own."""

    def __init__(
        self,
        catalog: Catalog,
        database: Database,
        settings: StorageSettings,
        *,
        follow: bool,
        prefetch_with: Scanner | None = None,
        after_refresh: Callable[[], None] = lambda: None,
    ) -> None:
        """Without `follow`, snapshots move only by this process's own commits and refreshes.

        `prefetch_with` is a scanner whose cache is to be given the footers of new files.
        """
        self._catalog, self._database, self._settings = catalog, database, settings
        self._follow, self._scanner, self._after_refresh = follow, prefetch_with, after_refresh
        self._stop = threading.Event()
        self._requests = catalog.refresh_requests
        self._warm: dict[str, Snapshot] = {}
        self._polled = self._logs_polled = time.monotonic()
        self.failure: str | None = None
        """Why snapshots may be behind, if the last attempt to read the logs failed."""
        tasks = [self._beat, self._refresh]
        if follow:
            tasks.append(self._listen)
        if prefetch_with:
            self._warm = {name: handle.snapshot for name, handle in catalog.handles.items()}
            tasks.append(self._prefetch)
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], name=task.__name__, daemon=True)
            for task in tasks
        ]
        self._requests.served.set()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        self._requests.served.clear()
        self._requests.report({})
        for thread in self._threads:
            thread.join(2)

    def _repeat(self, task: Callable[[], None]) -> None:
        complaint = None
        while not self._stop.is_set():
            try:
                task()
                complaint = None
            except Exception as error:
                if str(error) != complaint and not self._stop.is_set():
                    facts = {"task": task.__name__.lstrip("_"), "cause": str(error)}
                    unexpected = not isinstance(error, PlatformError)
                    _log.warning("A background task failed", extra=facts, exc_info=unexpected)
                complaint = str(error)
                self._stop.wait(2 * _TICK_SECONDS)

    def _beat(self) -> None:
        if not self._stop.wait(self._settings.pin_lifetime.total_seconds() / 12):
            self._catalog.heartbeat()

    def _listen(self) -> None:
        for versions in state.announcements(self._database, _TICK_SECONDS):
            if self._stop.is_set():
                return
            if versions:
                self._requests.report(versions)

    def _refresh(self) -> None:
        interval = self._settings.poll_interval.total_seconds()
        versions, waiters = self._requests.take(max(0, self._polled + interval - time.monotonic()))
        try:
            every_log = bool(waiters)
            if time.monotonic() >= self._polled + interval:
                self._polled = time.monotonic()
                every_log |= self._follow and self._poll(versions)
            if (versions or every_log) and not self._stop.is_set():
                self._read_logs(versions, every_log)
        finally:
            for waiter in waiters:
                waiter.set()

    def _poll(self, versions: dict[str, int]) -> bool:
        """Add what Postgres knows to `versions`. True if the logs themselves must be asked."""
        try:
            states = state.table_states(self._database)
            for handle in self._catalog.handles.values():
                snapshot = handle.snapshot
                known = states.get(snapshot.table_id)
                if known is None or known.delta_version < snapshot.version:
                    self._catalog.announce(snapshot)
                else:
                    versions[known.table_id] = known.delta_version
        except UnavailableError:
            return True
        overdue = self._logs_polled + self._settings.delta_log_poll_interval.total_seconds()
        return self.failure is not None or time.monotonic() >= overdue

    def _read_logs(self, versions: Mapping[str, int], every_log: bool) -> None:
        if every_log:
            self._logs_polled = time.monotonic()
        failure = None
        for handle in self._catalog.handles.values():
            announced = versions.get(handle.snapshot.table_id, -1)
            try:
                if every_log:
                    handle.refresh("background", expected=announced - handle.snapshot.version + 1)
                else:
                    handle.read_up_to(announced, "background")
            except PlatformError as error:  # One bad table must not hold the others back.
                failure = error
        self.failure = str(failure) if failure else None
        if failure:
            raise failure
        self._after_refresh()

    def _prefetch(self) -> None:
        """On its own thread, so that new data never waits for footers."""
        self._stop.wait(_TICK_SECONDS / 5)
        scanner = self._scanner
        assert scanner is not None
        for name, handle in self._catalog.handles.items():
            current = handle.snapshot
            earlier, self._warm[name] = self._warm.get(name, current), current
            if current is not earlier:
                added = sorted(current.added_since(earlier), key=lambda file: -file.day)
                cold = [file for file in added if file.key not in scanner.footer_cache]
                scanner.footers(current.table, cold[:_MOST_PREFETCHED])
                for file in earlier.added_since(current):
                    scanner.footer_cache.discard(file.key)
