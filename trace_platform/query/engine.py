"""Runs queries: through the result cache, a few at a time, and each within its caps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from trace_platform.errors import OverloadedError
from trace_platform.lake.budget import Budget
from trace_platform.lake.lake import Lake
from trace_platform.lake.view import View
from trace_platform.query.cache import ResultCache
from trace_platform.query.model import Answer, Query
from trace_platform.telemetry.profile import stage


class Engine:
    def __init__(self, lake: Lake) -> None:
        self.lake, self._settings = lake, (settings := lake.settings)
        self._cache = ResultCache(settings.result_cache_size, settings.result_cache_ttl)
        self._running = threading.Semaphore(settings.max_concurrent_queries)
        self._admitted = threading.Semaphore(
            settings.max_concurrent_queries + settings.max_waiting_queries
        )

    def run(self, query: Query) -> Answer:
        resolved = query.resolved(self.lake.clock(), self._settings)
        with self._admission():
            return self.lake.retrying(lambda: self._answer(resolved))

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
            if not self._running.acquire(timeout=self._settings.query_timeout.total_seconds()):
                raise OverloadedError("The query waited too long for others to finish.")
            try:
                with self.budget().applied():
                    return query.run(view)
            finally:
                self._running.release()

        if not self._settings.result_cache_size:
            return run()
        with stage("plan"):
            marker = query.marker(view)
        return self._cache.answer(query, marker, run)

    @contextmanager
    def _admission(self) -> Iterator[None]:
        if not self._admitted.acquire(blocking=False):
            raise OverloadedError("Too many queries are running and waiting on this server.")
        try:
            yield
        finally:
            self._admitted.release()
