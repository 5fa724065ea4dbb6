"""The HTTP API without a server, for commands that work on the lake."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from trace_platform.runtime import Platform
from trace_platform.server.app import create_routes
from trace_platform.server.service import open_service


class _Transport(httpx.BaseTransport):
    def __init__(self, app: httpx.ASGITransport, runner: asyncio.Runner) -> None:
        self._app, self._runner = app, runner

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._runner.run(self._answer(request))

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        response = await self._app.handle_async_request(request)
        body = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=body)


@contextmanager
def in_process_api(platform: Platform) -> Iterator[httpx.BaseTransport]:
    """A transport that hands each request to the routes, in this process and with no socket.

    It asks for no token, since whoever has opened the lake can do anything to it.
    """
    with open_service(platform, serving=False) as service, asyncio.Runner() as runner:
        yield _Transport(httpx.ASGITransport(create_routes(service)), runner)
