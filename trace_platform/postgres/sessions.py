"""The sign-ins that are in force, which all servers share so that signing out holds on each."""

import hashlib
from datetime import timedelta

from trace_platform.postgres.database import Database


def begin(database: Database, cookie: str, lifetime: timedelta) -> None:
    """Record a sign-in, and forget those that have expired."""
    with database.connection() as connection:
        connection.execute("DELETE FROM sessions WHERE expires_at < now()")
        connection.execute(
            "INSERT INTO sessions VALUES (%s, now() + %s)", [_digest(cookie), lifetime]
        )


def is_active(database: Database, cookie: str) -> bool:
    with database.connection() as connection:
        found = connection.execute("SELECT FROM sessions WHERE digest = %s", [_digest(cookie)])
        return bool(found.rowcount)


def end(database: Database, cookie: str) -> None:
    with database.connection() as connection:
        connection.execute("DELETE FROM sessions WHERE digest = %s", [_digest(cookie)])


def _digest(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()
