"""The background tasks that keep snapshots current, footers warm and pins alive."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from trace_platform.control import state
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake.catalog import open_registered
from trace_platform.lake.lake import Lake
from trace_platform.lake.snapshot import Snapshot

_TICK_SECONDS = 0.25
_MOST_PREFETCHED = 1000
_log = logging.getLogger(__name__)


class Refresher:
    def __init__(self, lake: Lake, *, follow: bool, prefetch: bool) -> None:
        """Without `follow`, snapshots move only by this process's own commits and refreshes."""
        self._lake, self._follow = lake, follow
        self._stop = threading.Event()
        self._heard: queue.SimpleQueue[Mapping[str, int] | threading.Event] = queue.SimpleQueue()
        self._warm: dict[str, Snapshot] = {name: h.snapshot for name, h in lake.handles.items()}
        self._polled = self._logs_polled = time.monotonic()
        self.failure: str | None = None
        """Why snapshots may be behind, if the last attempt to read the logs failed."""
        tasks = [self._beat, self._refresh, *[self._listen] * follow, *[self._prefetch] * prefetch]
        if not prefetch:
            self._warm.clear()
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], name=task.__name__, daemon=True)
            for task in tasks
        ]
        lake.catch_up = self._catch_up
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        self._heard.put({})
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

    def _catch_up(self, seconds: float) -> None:
        done = threading.Event()
        self._heard.put(done)
        done.wait(seconds)

    def _beat(self) -> None:
        if not self._stop.wait(self._lake.settings.pin_lifetime.total_seconds() / 12):
            self._lake.heartbeat()

    def _listen(self) -> None:
        for versions in state.announcements(self._lake.database, _TICK_SECONDS):
            if self._stop.is_set():
                return
            if versions:
                self._heard.put(versions)

    def _refresh(self) -> None:
        interval = self._lake.settings.poll_interval.total_seconds()
        news = []
        with suppress(queue.Empty):
            news.append(self._heard.get(timeout=max(0, self._polled + interval - time.monotonic())))
            while True:
                news.append(self._heard.get_nowait())
        waiters = [item for item in news if isinstance(item, threading.Event)]
        versions: dict[str, int] = {}
        for item in news:
            if not isinstance(item, threading.Event):
                versions |= item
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
        lake = self._lake
        try:
            states = state.table_states(lake.database)
            for handle in lake.handles.values():
                snapshot = handle.snapshot
                known = states.get(snapshot.table_id)
                if known is None or known.delta_version < snapshot.version:
                    lake.announce(snapshot)
                else:
                    versions[known.table_id] = known.delta_version
        except UnavailableError:
            return True
        overdue = self._logs_polled + lake.settings.delta_log_poll_interval.total_seconds()
        return self.failure is not None or time.monotonic() >= overdue

    def _read_logs(self, versions: Mapping[str, int], every_log: bool) -> None:
        if every_log:
            self._logs_polled = time.monotonic()
        failure = None
        for handle in self._lake.handles.values():
            behind = versions.get(handle.snapshot.table_id, -1) - handle.snapshot.version
            try:
                if behind > 0 or every_log:
                    handle.refresh("background", expected=behind + 1)
            except PlatformError as error:  # One bad table must not hold the others back.
                failure = error
        self.failure = str(failure) if failure else None
        if failure:
            raise failure
        open_registered(self._lake)

    def _prefetch(self) -> None:
        """On its own thread, so that new data never waits for footers."""
        self._stop.wait(_TICK_SECONDS / 5)
        reader = self._lake.reader
        for name, handle in self._lake.handles.items():
            current = handle.snapshot
            earlier, self._warm[name] = self._warm.get(name, current), current
            if current is not earlier:
                added = sorted(current.added_since(earlier), key=lambda file: -file.day)
                cold = [file for file in added if file.key not in reader.footer_cache]
                reader.footers(current.table, cold[:_MOST_PREFETCHED])
                for file in earlier.added_since(current):
                    reader.footer_cache.discard(file.key)
