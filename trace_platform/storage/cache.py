"""A cache in RAM, bounded in bytes and reported in the metrics."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

from trace_platform.telemetry import metrics

V = TypeVar("V")

_ENTRY_OVERHEAD = 300


class ByteCache(Generic[V]):
    """Keeps the most recently used values, up to a total size in bytes."""

    def __init__(self, name: str, capacity: int, weigh: Callable[[V], int]) -> None:
        self.capacity = capacity
        self._name = name
        self._entries = LRUCache[Hashable, V](capacity, lambda v: weigh(v) + _ENTRY_OVERHEAD)
        self._lock = threading.Lock()
        self._hits, self._misses, self._evictions = (
            metrics.CACHE_EVENTS.labels(name, event) for event in ("hit", "miss", "eviction")
        )
        self._bytes = metrics.CACHE_BYTES.labels(name)

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, current: Callable[[V], bool] | None = None) -> V | None:
        with self._lock:
            value = self._entries.get(key)
        if value is not None and current and not current(value):
            self.count("stale_miss")
            return None
        (self._misses if value is None else self._hits).inc()
        return value

    def put(self, key: Hashable, value: V) -> bool:
        """False if the value is larger than the whole cache."""
        with self._lock:
            self._entries.pop(key, None)
            before = len(self._entries)
            try:
                self._entries[key] = value
            except ValueError:
                return False
            self._evictions.inc(before + 1 - len(self._entries))
            self._bytes.set(self.size)
        return True

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._bytes.set(self.size)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes.set(0)

    def count(self, event: str) -> None:
        metrics.CACHE_EVENTS.labels(self._name, event).inc()
