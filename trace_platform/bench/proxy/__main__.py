"""The proxy's process. It obeys the handle at the other end of a socket, and ends with it."""

import asyncio
import os
import select
import selectors
import sys
from multiprocessing.connection import Connection

from trace_platform.bench.proxy.relay import Relay


class _PunctualSelector(selectors.DefaultSelector):
    """Waits to the microsecond. epoll and uvloop round every timer to a whole millisecond."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


async def _obey(handle: Connection) -> None:
    relay = Relay(handle.recv())
    while True:
        try:
            command, arguments = await asyncio.to_thread(handle.recv)
            handle.send(await getattr(relay, command)(*arguments))
        except (EOFError, ConnectionError):
            # There is nothing to save, and nobody left to wait for requests in flight.
            os._exit(0)


if __name__ == "__main__":
    asyncio.SelectorEventLoop(_PunctualSelector()).run_until_complete(
        _obey(Connection(int(sys.argv[1])))
    )
