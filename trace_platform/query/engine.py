"""Runs queries: through the result cache, a few at a time, and each within its caps."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trace_platform.errors import OverloadedError
from trace_platform.lake.budget import POLL_SECONDS, Budget, check_caller
from trace_platform.lake.lake import Lake
from trace_platform.lake.view import View
from trace_platform.query.cache import ResultCache
from trace_platform.query.lookup_memory import LookupMemory
from trace_platform.query.model import Answer, Query
from trace_platform.telemetry.profile import stage


class Engine:
    """Answers the queries of one process, which share its cache, turns and memory."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self._settings = lake, (settings := lake.settings)
        self._cache = ResultCache(settings.result_cache_size, settings.result_cache_ttl)
        self._lookups = LookupMemory(settings.max_lookup_memory, settings.max_waiting_queries)
        self._running = threading.Semaphore(settings.max_concurrent_queries)
        self._admitted = threading.Semaphore(
            settings.max_concurrent_queries + settings.max_waiting_queries
        )

    def run(self, query: Query) -> Answer:
        resolved = query.resolved(self.lake.clock(), self._settings)
        with self._admission():
            return self.lake.retrying(lambda: self._answer(resolved))

    @contextmanager
    def looking_up(self) -> Iterator[None]:
        """Holds the reading and writing of whole traces to the time limit and the shared memory."""
        budget = self.budget()
        budget.scan_bytes, budget.advice = sys.maxsize, "Try again"
        with budget.applied(), self._lookups.shared():
            yield

    def budget(self) -> Budget:
        return Budget(
            scan_bytes=self._settings.max_scan_size,
            memory_bytes=self._settings.max_query_memory,
            seconds=self._settings.query_timeout.total_seconds(),
            ids=self._settings.max_query_ids,
        )

    def _answer(self, query: Query) -> Answer:
        view = View(self.lake)

        def run() -> Answer:
            with self._turn(), self.budget().applied():
                return query.run(view)

        if not self._settings.result_cache_size:
            return run()
        with stage("plan"):
            marker = query.marker(view)
        return self._cache.answer(query, marker, run)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        deadline = time.monotonic() + self._settings.query_timeout.total_seconds()
        while not self._running.acquire(timeout=POLL_SECONDS):
            check_caller()
            if time.monotonic() > deadline:
                raise OverloadedError("The query waited too long for others to finish.")
        try:
            yield
        finally:
            self._running.release()

    @contextmanager
    def _admission(self) -> Iterator[None]:
        if not self._admitted.acquire(blocking=False):
            raise OverloadedError("Too many queries are running and waiting on this server.")
        try:
            yield
        finally:
            self._admitted.release()
