"""Runs queries: through the result cache, a few at a time, and each within its caps."""

import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from trace_platform.errors import OverloadedError
from trace_platform.query.cache import ResultCache
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query, WindowQuery
from trace_platform.query.traces.memory import LookupMemory
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.format import SEALED_FORMATS
from trace_platform.storage.scan.budget import POLL_SECONDS, Budget, check_caller
from trace_platform.telemetry.profile import note, stage
from trace_platform.time_ranges import Range


class Engine:
    """Answers the queries of one process, which share its cache, turns and memory."""

    def __init__(self, catalog: Catalog, source: SpanSource) -> None:
        settings = source.settings
        self.catalog, self.source, self.settings = catalog, source, settings
        self.clock = catalog.clock
        self._cache = ResultCache(settings.result_cache_size, settings.result_cache_ttl)
        self._lookups = LookupMemory(settings.max_lookup_memory, settings.max_waiting_queries)
        self._running = threading.Semaphore(settings.max_concurrent_queries)
        self._admitted = threading.Semaphore(
            settings.max_concurrent_queries + settings.max_waiting_queries
        )

    def run(self, query: Query) -> Answer:
        resolved = query.resolved(self.clock(), self.settings)
        with self._admission():
            answer = self.catalog.retrying(lambda: self._answer(resolved))
        if gaps := answer.metadata.get("thinned"):
            # The server makes a header of this, for the formats that have no room for metadata.
            note(thinned=f"{gaps[0]['start']}/{gaps[-1]['end']}")
        return answer

    @contextmanager
    def looking_up(self) -> Iterator[None]:
        """Holds the reading and writing of whole traces to the time limit and the shared memory."""
        budget = self.budget()
        budget.scan_bytes, budget.advice = sys.maxsize, "Try again"
        with budget.applied(), self._lookups.shared():
            yield

    def budget(self) -> Budget:
        return Budget(
            scan_bytes=self.settings.max_scan_size,
            memory_bytes=self.settings.max_query_memory,
            seconds=self.settings.query_timeout.total_seconds(),
            ids=self.settings.max_query_ids,
        )

    def _answer(self, query: Query) -> Answer:
        view = QueryContext(self.catalog, self.source)
        window = query.window if isinstance(query, WindowQuery) else (0, 0)
        view.thinned.asked_about(*window)

        def run() -> Answer:
            with self._turn(), self.budget().applied():
                answer = query.run(view)
            if gaps := view.thinned.metadata():
                return Answer(answer.rows, {**answer.metadata, **gaps})
            return answer

        if not self.settings.result_cache_size:
            return run()
        with stage("plan"):
            data_version = query.data_version(view), _history_version(view, window)
        return self._cache.answer(query, data_version, run)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        deadline = time.monotonic() + self.settings.query_timeout.total_seconds()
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


def _history_version(view: QueryContext, window: Range) -> Hashable:
    """A thinned date's answers depend on sealed rows, which can expire while no span changes."""
    return tuple(
        (each, view[name].data_version(*each), *view.thinned.late(view[name], *each))
        for each in view.thinned.within(*window)
        for name in SEALED_FORMATS
    )
