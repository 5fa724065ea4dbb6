"""The checks that every HTTP request passes before it is routed."""

from collections.abc import Mapping

from fastapi import HTTPException, Response
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trace_platform.server import access, origins, otlp_replies
from trace_platform.server.bodies import too_large
from trace_platform.server.problems import problem
from trace_platform.settings import Settings

_ANY_ROLE = "GET /metrics"


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, tokens: access.Tokens) -> None:
        self._app, self._settings, self._tokens = app, settings, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_unsniffed(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        action = f"{method} {scope['path']}"
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        refusal = self._refusal(method, action, headers)
        app = _response(action, headers, *refusal) if refusal else self._app
        return await app(scope, self._bounded(receive), send_unsniffed)

    def _refusal(
        self, method: str, action: str, headers: Mapping[str, str]
    ) -> tuple[int, str] | None:
        settings = self._settings
        if access.PROBES.fullmatch(action):
            return None
        if origins.from_another_origin(method, headers, settings.allowed_origins):
            return 403, (
                "A page of another origin may not use this server, unless "
                "TRACE_PLATFORM_ALLOWED_ORIGINS lists it."
            )
        if not self._tokens.required:
            if origins.maybe_rebound(method, headers, settings.allowed_hosts):
                return 403, (
                    f"With no tokens, this server does not answer as {headers['host'][:100]!r}. "
                    "List the name in TRACE_PLATFORM_ALLOWED_HOSTS, or set tokens."
                )
        elif needed := access.needed_scope(action):
            session = cookie_parser(headers.get("cookie", "")).get(access.SESSION_COOKIE, "")
            held = self._tokens.scopes(headers.get("authorization", ""), session)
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
        return otlp_replies.failure(status, cause, otlp_replies.media_type(headers))
    return problem(status, cause)
