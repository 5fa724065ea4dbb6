"""Range reads in flight: as many at once as the limits allow, handed over in order."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from trace_platform.storage.cache import ByteCache
from trace_platform.storage.scan.ranges import Pieces, RangeRead
from trace_platform.storage.store import CONCURRENCY, Store
from trace_platform.telemetry.profile import stage

_BYTES_IN_FLIGHT = 64 * 2**20


class RangeFetcher:
    """Fetches range reads ahead of their use. Iterate over it for each read and its bytes."""

    def __init__(
        self, store: Store, cache: ByteCache[bytes] | None, reads: Sequence[RangeRead]
    ) -> None:
        self._store, self._cache = store, cache
        self._waiting = deque(reads)
        self._running: deque[tuple[RangeRead, Future[Pieces]]] = deque()
        self._in_flight = 0

    def start(self) -> None:
        while (
            self._waiting
            and len(self._running) < 2 * CONCURRENCY
            and self._in_flight < _BYTES_IN_FLIGHT
        ):
            read = self._waiting.popleft()
            self._running.append((read, self._store.submit(self._fetch, read)))
            self._in_flight += read.size

    def __iter__(self) -> Iterator[tuple[RangeRead, Pieces]]:
        try:
            while self._waiting or self._running:
                with stage("ranges"):
                    fetched = self._next()
                yield fetched
        finally:
            for _, future in self._running:
                future.cancel()

    def _next(self) -> tuple[RangeRead, Pieces]:
        if len(self._waiting) == 1 and not self._running:  # Spares a lookup two thread switches.
            read = self._waiting.popleft()
            return read, self._fetch(read)
        self.start()
        read, future = self._running.popleft()
        self._in_flight -= read.size
        return read, future.result()

    def _fetch(self, read: RangeRead) -> Pieces:
        return read.fetch(self._store, self._cache)
