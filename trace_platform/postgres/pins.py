"""The versions that live readers use, which vacuum must spare."""

import os
import socket
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from trace_platform.postgres.database import Database


@dataclass(frozen=True)
class PinHolder:
    """A live process, and the version of each table from which on it may read."""

    id: str
    kind: str
    started_at: datetime
    expires_at: datetime
    pins: dict[str, int]
    """Versions by table name."""


class ReaderPins:
    """This process as a reader: its name in Postgres, and the versions that it pins."""

    def __init__(self, database: Database, kind: str, lifetime: timedelta) -> None:
        self._database, self._kind, self._lifetime = database, kind, lifetime
        self.reader_id = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"

    def hold(self, versions: Mapping[str, int]) -> set[str]:
        """See `heartbeat`."""
        return heartbeat(self._database, self.reader_id, self._kind, versions, self._lifetime)

    def unpin(self, table_ids: Sequence[str]) -> None:
        with self._database.connection() as connection:
            connection.execute(
                "DELETE FROM reader_pins WHERE reader_id = %s AND table_id = ANY(%s)",
                [self.reader_id, list(table_ids)],
            )

    def release(self) -> None:
        release(self._database, self.reader_id)


def heartbeat(
    database: Database, reader_id: str, kind: str, versions: Mapping[str, int], lifetime: timedelta
) -> set[str]:
    """Pin these versions, by table id. Returns the tables whose version vacuum has given up."""
    with database.transaction() as connection:
        connection.execute(
            "INSERT INTO readers (id, kind, expires_at) VALUES (%s, %s, now() + %s) "
            "ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
            [reader_id, kind, lifetime],
        )
        # The row locks order this against `raise_floor`: it sees our pins, or we see its floor.
        kept_versions: dict[str, int] = dict(
            connection.execute(
                "SELECT table_id, oldest_kept_version FROM table_state "
                "WHERE table_id = ANY(%s) ORDER BY table_id FOR KEY SHARE",
                [list(versions)],
            ).fetchall()
        )
        pinned = [max(version, kept_versions.get(table, 0)) for table, version in versions.items()]
        connection.execute(
            "INSERT INTO reader_pins SELECT %s, * FROM unnest(%s::text[], %s::bigint[]) "
            "ON CONFLICT (reader_id, table_id) DO UPDATE SET version = excluded.version",
            [reader_id, list(versions), pinned],
        )
    return {table for table, version in versions.items() if version < kept_versions.get(table, 0)}


def release(database: Database, reader_id: str) -> None:
    with database.connection() as connection:
        connection.execute("DELETE FROM readers WHERE id = %s", [reader_id])


def raise_oldest_kept_version(
    database: Database, table_id: str, wanted: int, *, dry_run: bool = False
) -> int:
    """The oldest version to keep: `wanted`, or an older pinned one. Older pins are then refused."""
    with database.transaction() as connection:
        kept = connection.execute(
            "SELECT oldest_kept_version FROM table_state WHERE table_id = %s FOR UPDATE", [table_id]
        ).fetchone()
        pinned = connection.execute(
            "SELECT version FROM reader_pins JOIN readers ON id = reader_id "
            "WHERE table_id = %s AND expires_at > now()",
            [table_id],
        )
        oldest: int = min([wanted, *(version for (version,) in pinned)])
        if kept and oldest > kept[0] and not dry_run:
            connection.execute(
                "UPDATE table_state SET oldest_kept_version = %s WHERE table_id = %s",
                [oldest, table_id],
            )
    return oldest


def forget_expired(database: Database) -> None:
    with database.connection() as connection:
        connection.execute("DELETE FROM readers WHERE expires_at < now()")


def live_servers(database: Database) -> list[str]:
    return [reader.id for reader in live_readers(database) if reader.kind == "server"]


def live_readers(database: Database) -> list[PinHolder]:
    with database.connection() as connection:
        rows = connection.execute(
            """
            SELECT id, kind, started_at, expires_at, (
                SELECT coalesce(json_object_agg(name, version), '{}')
                FROM reader_pins JOIN table_state USING (table_id) WHERE reader_id = id
            )
            FROM readers WHERE expires_at > now() ORDER BY started_at
            """
        )
        return [PinHolder(*row) for row in rows]
