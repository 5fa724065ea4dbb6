"""The real HTTP application, asked in this process. The checks' layer may not import it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import httpx

from trace_platform.runtime import Platform
from trace_platform.server.app import create_app
from trace_platform.server.service import open_service
from trace_platform.workloads.questions import Reply


@contextmanager
def serve_in_process(platform: Platform) -> Iterator[Callable[[str], Reply]]:
    with open_service(platform) as service, asyncio.Runner() as runner:
        # Spans about the gate's own questions could end up in the live lake.
        transport = httpx.ASGITransport(create_app(replace(service, exporter=None)))

        async def get(target: str) -> Reply:
            request = httpx.Request("GET", f"http://localhost{target}")
            response = await transport.handle_async_request(request)
            return Reply(target, response.status_code, await response.aread())

        yield lambda target: runner.run(get(target))
