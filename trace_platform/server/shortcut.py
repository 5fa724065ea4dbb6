"""The two busiest routes, called directly. Routing and resolving their arguments took a quarter
of ingest's CPU."""

import re

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from trace_platform.errors import PlatformError
from trace_platform.server.problems import problem_for
from trace_platform.server.routes import otlp, traces

_LOOKUP = re.compile("/v1/traces/([0-9a-f]{32})")


class Shortcut:
    """Answers ingest and plain lookups without routing them, and passes the rest on."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"] if scope["type"] == "http" and not scope["query_string"] else None
        if method == "POST" and scope["path"] == "/v1/traces":
            answer = otlp.export(Request(scope, receive))
        elif method == "GET" and (match := _LOOKUP.fullmatch(scope["path"])):
            answer = traces.get_trace(Request(scope, receive), match[1])
        else:
            return await self._app(scope, receive, send)
        try:
            response = await answer
        except PlatformError as error:
            response = problem_for(error)
        return await response(scope, receive, send)
