"""Browsers' sessions: a signed cookie that counts only while Postgres lists it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from trace_platform.errors import UnavailableError
from trace_platform.postgres import sessions
from trace_platform.postgres.database import Database
from trace_platform.server.access import SESSION_LIFETIME, Scope, Tokens


class Sessions:
    """Signs browsers in and out, and says what a request's token or cookie allows.

    While Postgres is down no cookie is accepted, since it may have been signed out.
    """

    def __init__(self, tokens: Tokens, database: Database) -> None:
        self.tokens, self._database = tokens, database

    async def begin(self, token: str) -> str:
        """The cookie of a new session."""
        cookie = self.tokens.new_session(token)
        with _explained("Signing in needs Postgres. Requests with a token still work."):
            await asyncio.to_thread(sessions.begin, self._database, cookie, SESSION_LIFETIME)
        return cookie

    async def end(self, cookie: str) -> None:
        if self.tokens.has_signed(cookie):
            with _explained("Ending a session needs Postgres."):
                await asyncio.to_thread(sessions.end, self._database, cookie)

    async def scopes(self, authorization: str, cookie: str) -> frozenset[Scope]:
        """What an Authorization header allows, or else a session cookie."""
        if not self.tokens.required or authorization.strip().lower().startswith("bearer"):
            return self.tokens.scopes(authorization)
        if self.tokens.has_signed(cookie):
            with _explained("Checking a session needs Postgres. Requests with a token still work."):
                if await asyncio.to_thread(sessions.is_active, self._database, cookie):
                    return frozenset({"read"})
        return self.tokens.scopes(authorization)


@contextmanager
def _explained(consequence: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        # The cause names Postgres's host, which a caller who is not signed in should not learn.
        raise UnavailableError(f"Postgres is unavailable. {consequence}") from error
