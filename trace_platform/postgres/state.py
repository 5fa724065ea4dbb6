"""Each table's latest known Delta version, and the notifications that announce a new one."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from trace_platform.postgres.database import Connection, Database

_CHANNEL = "trace_platform_commits"


@dataclass(frozen=True)
class TableState:
    """What Postgres knows of one Delta table, so that servers need not ask its log."""

    table_id: str
    name: str
    delta_version: int
    refresh_epoch: int
    oldest_kept_version: int
    updated_at: datetime


def advance(database: Database, table_id: str, name: str, version: int) -> None:
    """Record a commit and announce it. A version that is not news changes nothing."""
    with database.connection() as connection:
        connection.execute(
            """
            WITH advanced AS (
                INSERT INTO table_state AS state (table_id, name, delta_version) VALUES (%s, %s, %s)
                ON CONFLICT (table_id) DO UPDATE
                SET delta_version = excluded.delta_version,
                    refresh_epoch = state.refresh_epoch + 1,
                    updated_at = now()
                WHERE state.delta_version < excluded.delta_version
                RETURNING table_id, delta_version
            )
            SELECT pg_notify(%s, table_id || ' ' || delta_version) FROM advanced
            """,
            [table_id, name, version, _CHANNEL],
        )


def table_states(database: Database) -> dict[str, TableState]:
    """By table id."""
    with database.connection() as connection:
        rows = connection.execute(
            "SELECT table_id, name, delta_version, refresh_epoch, oldest_kept_version, updated_at "
            "FROM table_state"
        )
        return {row[0]: TableState(*row) for row in rows}


def announcements(database: Database, patience: float) -> Iterator[dict[str, int]]:
    """New versions by table id as they are announced, or nothing after `patience` seconds."""
    with database.session() as connection:
        if not connection.behind_pooler:
            yield from _listen(connection, patience)
    # LISTEN needs a session of its own, which a pooler does not give.
    yield from _poll(database, patience)


def _poll(database: Database, interval: float) -> Iterator[dict[str, int]]:
    known: dict[str, int] = {}
    while True:
        latest = {key: state.delta_version for key, state in table_states(database).items()}
        yield dict(latest.items() - known.items())
        known = latest
        time.sleep(interval)


def _listen(connection: Connection, patience: float) -> Iterator[dict[str, int]]:
    connection.execute(f"LISTEN {_CHANNEL}")
    yield {}
    while True:
        heard = [*connection.notifies(timeout=patience, stop_after=1)]
        heard += connection.notifies(timeout=0)
        versions: dict[str, int] = {}
        for notification in heard:
            table_id, _, version = notification.payload.partition(" ")
            if version.isdecimal():
                versions[table_id] = max(int(version), versions.get(table_id, 0))
        yield versions
