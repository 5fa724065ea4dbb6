"""The one cache of answers."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta

from trace_platform.lake.cache import ByteCache
from trace_platform.query.model import Answer, Query
from trace_platform.telemetry.profile import note


@dataclass(frozen=True)
class _Entry:
    marker: Hashable
    answer: Answer
    expires: float
    size: int


def cache_key(query: Query) -> Hashable:
    """The query's type and every field. Its text tells 1 from 1.0 and True, which compare equal."""
    return type(query), repr(query)


class ResultCache:
    """An answer is served only for the very query, and the very marker, that it was made for."""

    def __init__(self, capacity: int, ttl: timedelta) -> None:
        self._entries = ByteCache[_Entry]("results", capacity, lambda entry: entry.size)
        self._ttl = ttl.total_seconds()
        self._running: dict[Hashable, Future[Answer]] = {}
        self._lock = threading.Lock()

    def answer(self, query: Query, marker: Hashable, run: Callable[[], Answer]) -> Answer:
        key = cache_key(query)

        def current(entry: _Entry) -> bool:
            return entry.marker == marker and time.monotonic() < entry.expires

        with self._lock:
            if entry := self._entries.get(key, current):
                note(result_cache="hit")
                return entry.answer
            rival = self._running.get((key, marker))
            if rival is None:
                mine = self._running[key, marker] = Future[Answer]()
        if rival is not None:
            self._entries.count("shared")
            note(result_cache="shared")
            return rival.result()
        note(result_cache="miss")
        try:
            answer = run()
            self._keep(key, marker, answer)
            mine.set_result(answer)
            return answer
        except BaseException as error:
            mine.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._running[key, marker]

    def _keep(self, key: Hashable, marker: Hashable, answer: Answer) -> None:
        if not len(answer.rows):
            self._entries.count("skipped_empty")
            return
        size = answer.rows.get_total_buffer_size() + len(repr((key, marker, answer.facts)))
        if self._entries.put(key, _Entry(marker, answer, time.monotonic() + self._ttl, size)):
            self._entries.count("insert")
