"""The checks that every HTTP request passes before it is routed."""

from collections.abc import Mapping

from fastapi import HTTPException, Response
from starlette.datastructures import MutableHeaders
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trace_platform.errors import UnavailableError
from trace_platform.server import access, origins
from trace_platform.server.bodies import too_large
from trace_platform.server.otlp import replies
from trace_platform.server.problems import problem
from trace_platform.server.sessions import Sessions
from trace_platform.settings import Settings

_ANY_ROLE = "GET /metrics"


class Guard:
    """Refuses requests that lack access, and adds the headers that protect each answer."""

    def __init__(self, app: ASGIApp, settings: Settings, sessions: Sessions) -> None:
        self._app, self._settings, self._sessions = app, settings, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        action = f"{method} {scope['path']}"
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        needed = access.needed_scope(action) if self._sessions.tokens.required else None

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                answered = MutableHeaders(scope=message)
                answered["X-Content-Type-Options"] = "nosniff"
                if needed:
                    answered["Cache-Control"] = "no-store"
            await send(message)

        refusal = await self._refusal(method, action, headers, needed)
        app = _response(action, headers, *refusal) if refusal else self._app
        return await app(scope, self._bounded(receive), send_protected)

    async def _refusal(
        self, method: str, action: str, headers: Mapping[str, str], needed: access.Scope | None
    ) -> tuple[int, str] | None:
        settings = self._settings
        if access.PROBES.fullmatch(action):
            return None
        if origins.from_another_origin(method, headers, settings.allowed_origins):
            return 403, (
                "A page of another origin may not use this server, unless "
                "TRACE_PLATFORM_ALLOWED_ORIGINS lists it."
            )
        if not self._sessions.tokens.required:
            if origins.maybe_rebound(method, headers, settings.allowed_hosts):
                return 403, (
                    f"With no tokens, this server does not answer as {headers['host'][:100]!r}. "
                    "List the name in TRACE_PLATFORM_ALLOWED_HOSTS, or set tokens."
                )
        elif needed:
            session = cookie_parser(headers.get("cookie", "")).get(access.SESSION_COOKIE, "")
            try:
                held = await self._sessions.scopes(headers.get("authorization", ""), session)
            except UnavailableError as error:
                return 503, str(error)
            if needed not in held:
                return access.refusal(held, needed)
        if settings.server_role != "all" and action != _ANY_ROLE:
            wanted = "ingest" if access.SPANS.fullmatch(action) else "query"
            if wanted != settings.server_role:
                return 404, (
                    f"This server's TRACE_PLATFORM_SERVER_ROLE is {settings.server_role}. "
                    f"Send this to one whose role is {wanted} or all."
                )
        return None

    def _bounded(self, receive: Receive) -> Receive:
        """For the routes whose bodies FastAPI reads, which it does without a limit."""
        size, limit = 0, self._settings.max_request_size

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > limit:
                raise HTTPException(413, str(too_large(limit)))
            return message

        return bounded


def _response(action: str, headers: Mapping[str, str], status: int, cause: str) -> Response:
    if action == "POST /v1/traces":
        return replies.failure(status, cause, replies.media_type(headers))
    return problem(status, cause)
