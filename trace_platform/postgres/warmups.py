"""Asking servers to warm their caches, and collecting what they report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from psycopg.types.json import Json

from trace_platform.postgres.database import Database

_CHANNEL = "trace_platform_warmups"


@dataclass(frozen=True)
class WarmupRequest:
    """Asks a server to warm its caches for a table, at this version or a later one."""

    id: UUID
    table: str
    version: int


def ask(database: Database, servers: Sequence[str], table: str, version: int) -> UUID:
    request = uuid4()
    with database.transaction() as connection:
        connection.execute("DELETE FROM warmups WHERE requested_at < now() - interval '1 day'")
        connection.execute(
            "INSERT INTO warmups (request_id, reader_id, table_name, version) "
            "SELECT %s, id, %s, %s FROM readers WHERE id = ANY(%s) FOR KEY SHARE",
            [request, table, version, list(servers)],
        )
        connection.execute(f"NOTIFY {_CHANNEL}")
    return request


def reports(database: Database, request: UUID) -> dict[str, Mapping[str, Any] | None]:
    """By server, for those that are still alive. None until it has answered."""
    with database.connection() as connection:
        rows = connection.execute(
            "SELECT id, report FROM warmups JOIN readers ON id = reader_id "
            "WHERE request_id = %s AND expires_at > now()",
            [request],
        )
        return dict(rows.fetchall())


def silent_servers(database: Database, silence: timedelta) -> set[str]:
    """Those that have left some request alone for this long, as a killed server does."""
    with database.connection() as connection:
        rows = connection.execute(
            "SELECT reader_id FROM warmups WHERE report IS NULL AND requested_at < now() - %s",
            [silence],
        )
        return {server for (server,) in rows}


def forget_answers(database: Database, request: UUID) -> None:
    """What is unanswered stays, so that the next request need not wait for a silent server."""
    with database.connection() as connection:
        connection.execute(
            "DELETE FROM warmups WHERE request_id = %s AND report IS NOT NULL", [request]
        )


def acknowledge(database: Database, server: str) -> list[WarmupRequest]:
    """A server's unanswered requests. Renewing their time shows that it is at work on them."""
    with database.connection() as connection:
        rows = connection.execute(
            "UPDATE warmups SET requested_at = now() WHERE reader_id = %s AND report IS NULL "
            "RETURNING request_id, table_name, version",
            [server],
        )
        return [WarmupRequest(*row) for row in rows]


def answer(database: Database, server: str, request: UUID, report: Mapping[str, Any]) -> None:
    with database.connection() as connection:
        connection.execute(
            "UPDATE warmups SET report = %s WHERE reader_id = %s AND request_id = %s",
            [Json(report), server, request],
        )


def notices(database: Database, patience: float) -> Iterator[bool]:
    """True whenever a request may have been made; False after `patience` seconds without."""
    with database.session() as connection:
        if not connection.behind_pooler:
            connection.execute(f"LISTEN {_CHANNEL}")
            yield True
            while True:
                yield bool([*connection.notifies(timeout=patience, stop_after=1)])
    # LISTEN needs a session of its own, which a pooler does not give.
    while True:
        yield True
        time.sleep(patience)
