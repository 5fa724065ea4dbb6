"""The refresher's inbox."""

import queue
import threading
from collections.abc import Mapping
from contextlib import suppress


class RefreshRequests:
    """Carries news of commits, and requests to read every log, to the background refresher."""

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Mapping[str, int] | threading.Event] = queue.SimpleQueue()
        self.served = threading.Event()
        """Set while a refresher takes the requests."""

    def report(self, versions: Mapping[str, int]) -> None:
        """Say that these versions exist, by table id."""
        self._items.put(versions)

    def ask_and_wait(self, seconds: float) -> None:
        """Ask for every log to be read. With no refresher, this returns at once."""
        if self.served.is_set():
            done = threading.Event()
            self._items.put(done)
            done.wait(seconds)

    def take(self, timeout: float) -> tuple[dict[str, int], list[threading.Event]]:
        """The reported versions, and an event to set for each caller that waits."""
        versions: dict[str, int] = {}
        waiters: list[threading.Event] = []
        with suppress(queue.Empty):
            item = self._items.get(timeout=timeout)
            while True:
                if isinstance(item, threading.Event):
                    waiters.append(item)
                else:
                    versions |= item
                item = self._items.get_nowait()
        return versions, waiters
