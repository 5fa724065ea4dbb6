"""Asking servers to warm their caches, and collecting what they report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from psycopg.types.json import Json

from trace_platform.control.database import Database

_CHANNEL = "trace_platform_warmups"


@dataclass(frozen=True)
class Request:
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


def withdraw(database: Database, request: UUID) -> None:
    with database.connection() as connection:
        connection.execute("DELETE FROM warmups WHERE request_id = %s", [request])


def pending(database: Database, server: str) -> list[Request]:
    with database.connection() as connection:
        rows = connection.execute(
            "SELECT request_id, table_name, version FROM warmups "
            "WHERE reader_id = %s AND report IS NULL ORDER BY requested_at",
            [server],
        )
        return [Request(*row) for row in rows]


def answer(database: Database, server: str, request: UUID, report: Mapping[str, Any]) -> None:
    with database.connection() as connection:
        connection.execute(
            "UPDATE warmups SET report = %s WHERE reader_id = %s AND request_id = %s",
            [Json(report), server, request],
        )


def notices(database: Database, patience: float) -> Iterator[bool]:
    """True at first and whenever a request is made; False after `patience` seconds without."""
    with database.session() as connection:
        connection.execute(f"LISTEN {_CHANNEL}")
        yield True
        while True:
            yield bool([*connection.notifies(timeout=patience, stop_after=1)])
