"""The queue through which servers hand their uploaded files to one committer."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from psycopg.types.json import Json

from trace_platform.postgres.database import Database
from trace_platform.postgres.leases import Lease, LeaseScope

LONGEST_WAIT = timedelta(seconds=20)
"""After so long in the queue, a server takes its entry back and tells its senders to retry. It does
not commit by itself: many servers that did so would race the committer, and lengthen the queue."""
_MOST_TAKEN = 1000


@dataclass(frozen=True)
class TakenEntry:
    """One sender's files, as a committer takes them from the queue."""

    id: uuid.UUID
    files: Any
    waited_seconds: float
    """By the database's clock, since the processes' own clocks cannot be compared."""


@dataclass(frozen=True)
class EntryStatus:
    """What a sender can know of its entry."""

    version: int | None
    """The Delta version that has its files, once they are committed."""
    failure: str | None
    taken_under: int | None
    live_lease: int | None
    """The token of the committer's lease, if someone holds it."""


def enqueue(database: Database, table_id: str, files: Any) -> uuid.UUID:
    entry = uuid.uuid4()
    with database.connection() as connection:
        connection.execute(
            "INSERT INTO commit_queue (id, table_id, files) VALUES (%s, %s, %s)",
            [entry, table_id, Json(files)],
        )
    return entry


def has_waiting(database: Database, table_id: str) -> bool:
    """Whether some sender awaits a commit. Older entries are those of senders that are gone."""
    with database.connection() as connection:
        rows = connection.execute(
            """
            SELECT FROM commit_queue WHERE table_id = %s AND version IS NULL AND failure IS NULL
            AND queued_at > clock_timestamp() - %s LIMIT 1
            """,
            [table_id, LONGEST_WAIT],
        )
        return rows.rowcount > 0


def status(database: Database, entry: uuid.UUID, scope: LeaseScope) -> EntryStatus | None:
    """None if Postgres has lost the entry, as it does in a crash or a failover."""
    with database.connection() as connection:
        row = connection.execute(
            """
            SELECT version, failure, taken_under, (
                SELECT max(token) FROM leases
                WHERE table_name = %s AND aspect = %s AND expires_at > clock_timestamp()
            ) FROM commit_queue WHERE id = %s
            """,
            [scope.table, scope.aspect, entry],
        ).fetchone()
    return EntryStatus(*row) if row else None


def withdraw(database: Database, entry: uuid.UUID) -> bool:
    """True if no committer had taken the entry, and now none can."""
    with database.connection() as connection:
        deleted = connection.execute(
            "DELETE FROM commit_queue WHERE id = %s AND taken_under IS NULL", [entry]
        )
        return deleted.rowcount == 1


def take(database: Database, table_id: str, lease: Lease) -> list[TakenEntry]:
    """The entries that wait. No one else is ever given them."""
    with database.connection() as connection:
        rows = connection.execute(
            """
            UPDATE commit_queue SET taken_under = %s WHERE taken_under IS NULL AND id IN (
                SELECT id FROM commit_queue WHERE table_id = %s AND taken_under IS NULL
                ORDER BY queued_at LIMIT %s
            )
            RETURNING id, files, extract(epoch FROM clock_timestamp() - queued_at)::float8
            """,
            [lease.token, table_id, _MOST_TAKEN],
        )
        return [TakenEntry(*row) for row in rows]


def settle(
    database: Database, entries: Sequence[TakenEntry], version: int | None, failure: str | None
) -> None:
    """Record what became of some entries, and forget those whose senders have long had time."""
    with database.connection() as connection:
        connection.execute(
            """
            WITH forgotten AS (
                DELETE FROM commit_queue
                WHERE queued_at < clock_timestamp() - %(kept)s
                AND (version IS NOT NULL OR queued_at < clock_timestamp() - interval '5 minutes')
                AND id <> ALL(%(ids)s)
            )
            UPDATE commit_queue SET version = %(version)s, failure = %(failure)s, files = 'null'
            WHERE id = ANY(%(ids)s)
            """,
            {
                "ids": [entry.id for entry in entries],
                "version": version,
                "failure": failure,
                # An entry that was taken at the end of its wait has yet to be committed and read.
                "kept": 2 * LONGEST_WAIT,
            },
        )
