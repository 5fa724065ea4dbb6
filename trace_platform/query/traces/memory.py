"""The memory that all the lookups in one server share."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from trace_platform.errors import OverloadedError
from trace_platform.storage.scan.budget import POLL_SECONDS, check_time

# A lookup holds its spans as they were read, in order, and as its answer.
_COPIES = 3


@dataclass(eq=False)
class _Share:
    memory: "LookupMemory"
    size: int = 0


_share: ContextVar[_Share | None] = ContextVar("share", default=None)


class LookupMemory:
    """Makes lookups wait until there is room for the spans that they will decode.

    Large lookups take turns, and leave a quarter of the room to small ones, which pass them.
    One that needs more than the rest runs as the only large one.
    """

    def __init__(self, capacity: int, most_waiting: int) -> None:
        self._capacity, self._most_waiting = capacity, most_waiting
        self._small, self._room_for_large = capacity // 8, capacity * 3 // 4
        self._shares: set[_Share] = set()
        self._queue: deque[_Share] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """What `reserve` takes inside the block is held until the block ends."""
        token = _share.set(share := _Share(self))
        try:
            yield
        finally:
            _share.reset(token)
            with self._changed:
                self._shares.discard(share)
                self._changed.notify_all()

    def _resize(self, share: _Share, size: int) -> None:
        size = min(size, self._room_for_large)
        with self._changed:
            # Only one that holds nothing waits, so that no two wait for each other.
            if not share.size:
                self._await_room(share, size)
            share.size = size
            self._shares.add(share)
            self._changed.notify_all()

    def _await_room(self, share: _Share, size: int) -> None:
        if size <= self._small:
            while self._held() + size > self._capacity:
                self._wait()
            return
        self._queue.append(share)
        try:
            while self._queue[0] is not share or not self._fits_large(size):
                if self._queue.index(share) >= self._most_waiting:
                    raise OverloadedError("Too many large lookups are waiting on this server.")
                self._wait()
        finally:
            self._queue.remove(share)

    def _fits_large(self, size: int) -> bool:
        large = self._held(above=self._small)
        return large + size <= self._room_for_large and self._held() + size <= self._capacity

    def _held(self, above: int = 0) -> int:
        return sum(share.size for share in self._shares if share.size > above)

    def _wait(self) -> None:
        check_time()
        self._changed.wait(POLL_SECONDS)


def reserve(decoded_bytes: int) -> None:
    """Wait for room to look up spans of this size. A later call corrects the size at once.

    Outside `LookupMemory.shared`, as in a command, it does nothing.
    """
    if share := _share.get():
        share.memory._resize(share, _COPIES * decoded_bytes)
