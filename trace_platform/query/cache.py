"""The one cache of answers."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import timedelta

from trace_platform.query.model import Answer, Query
from trace_platform.storage.cache import ByteCache
from trace_platform.storage.scan.budget import (
    POLL_SECONDS,
    AbandonedError,
    HasLeft,
    check_caller,
    current_caller,
    on_behalf_of,
)
from trace_platform.telemetry.profile import note


@dataclass(frozen=True)
class _Entry:
    data_version: Hashable
    answer: Answer
    expires: float
    size: int


@dataclass(frozen=True)
class _Run:
    """One run of a query, which goes on while any of those who asked for it is still waiting."""

    callers: list[HasLeft] = field(default_factory=list)
    outcome: Future[Answer] = field(default_factory=Future)

    def is_abandoned(self) -> bool:
        return all(has_left() for has_left in self.callers)


def cache_key(query: Query) -> Hashable:
    """The query's type and every field. Its text tells 1 from 1.0 and True, which compare equal."""
    return type(query), repr(query)


class ResultCache:
    """Keeps answers for repeated queries, and lets equal queries that arrive together share a run.

    An answer is served only for the very query, and the very marker, that it was made for.
    """

    def __init__(self, capacity: int, ttl: timedelta) -> None:
        self._entries = ByteCache[_Entry]("results", capacity, lambda entry: entry.size)
        self._ttl = ttl.total_seconds()
        self._running: dict[Hashable, _Run] = {}
        self._lock = threading.Lock()

    def answer(self, query: Query, data_version: Hashable, run: Callable[[], Answer]) -> Answer:
        key = cache_key(query)

        def current(entry: _Entry) -> bool:
            return entry.data_version == data_version and time.monotonic() < entry.expires

        with self._lock:
            if entry := self._entries.get(key, current):
                note(result_cache="hit")
                return entry.answer
            is_first = (key, data_version) not in self._running
            shared = self._running.setdefault((key, data_version), _Run())
            shared.callers.append(current_caller())
        if is_first:
            note(result_cache="miss")
            return self._run(key, data_version, run, shared)
        self._entries.count("shared")
        note(result_cache="shared")
        while not wait([shared.outcome], POLL_SECONDS).done:
            check_caller()
        if isinstance(shared.outcome.exception(), AbandonedError):  # Just before we joined it.
            check_caller()
            return self.answer(query, data_version, run)
        return shared.outcome.result()

    def _run(
        self, key: Hashable, data_version: Hashable, run: Callable[[], Answer], shared: _Run
    ) -> Answer:
        try:
            try:
                with on_behalf_of(shared.is_abandoned):
                    answer = run()
                self._keep(key, data_version, answer)
            finally:
                with self._lock:
                    del self._running[key, data_version]
        except BaseException as error:
            shared.outcome.set_exception(error)
            raise
        shared.outcome.set_result(answer)
        return answer

    def _keep(self, key: Hashable, data_version: Hashable, answer: Answer) -> None:
        if not len(answer.rows):
            self._entries.count("skipped_empty")
            return
        size = answer.rows.get_total_buffer_size() + len(repr((key, data_version, answer.metadata)))
        if self._entries.put(key, _Entry(data_version, answer, time.monotonic() + self._ttl, size)):
            self._entries.count("insert")
