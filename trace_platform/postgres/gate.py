"""What operators have told the deployment gate: its baseline and its waivers."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from psycopg import sql

from trace_platform.postgres.database import Connection, Database

_SCRATCH = "gate_scratch_"
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Waiver:
    """An operator's leave for a release to pass the gate although one check fails."""

    check_id: str
    reason: str
    granted_by: str
    expires_at: datetime


def baseline(database: Database) -> dict[str, float]:
    """Requests by scenario."""
    with database.connection() as connection:
        if not _exists(connection, "gate_baselines"):
            return {}
        return dict(connection.execute("SELECT scenario, requests FROM gate_baselines").fetchall())


def accept_baseline(database: Database, requests: Mapping[str, float], by: str) -> None:
    with database.connection() as connection:
        connection.execute(
            "INSERT INTO gate_baselines SELECT *, %s FROM unnest(%s::text[], %s::float8[]) "
            "ON CONFLICT (scenario) DO UPDATE SET requests = excluded.requests, "
            "accepted_by = excluded.accepted_by, accepted_at = now()",
            [by, list(requests), [float(count) for count in requests.values()]],
        )


def waivers(database: Database) -> dict[str, Waiver]:
    """Those in force, by check."""
    with database.connection() as connection:
        if not _exists(connection, "gate_waivers"):
            return {}
        rows = connection.execute(
            "SELECT check_id, reason, granted_by, expires_at FROM gate_waivers "
            "WHERE expires_at > now()"
        )
        return {row[0]: Waiver(*row) for row in rows}


def waive(database: Database, check_id: str, reason: str, by: str, lifetime: timedelta) -> None:
    """In place of any waiver that the check has."""
    revoke(database, check_id)
    with database.connection() as connection:
        connection.execute(
            "INSERT INTO gate_waivers (check_id, reason, granted_by, expires_at) "
            "VALUES (%s, %s, %s, now() + %s)",
            [check_id, reason, by, lifetime],
        )


def revoke(database: Database, check_id: str) -> bool:
    """False if the check had no waiver."""
    with database.connection() as connection:
        ended = connection.execute(
            "UPDATE gate_waivers SET expires_at = now() WHERE check_id = %s AND expires_at > now()",
            [check_id],
        )
        return bool(ended.rowcount)


def keeps_records(database: Database) -> bool:
    with database.connection() as connection:
        return _exists(connection, "gate_waivers")


def scratch_schema(now: datetime) -> str:
    return f"{_SCRATCH}{int(now.timestamp())}_{uuid.uuid4().hex[:8]}"


def drop_abandoned_schemas(database: Database, now: datetime) -> None:
    """The scratch schemas of gates that were killed."""
    with database.session() as connection:
        ours = connection.execute(
            "SELECT nspname FROM pg_namespace "
            "WHERE nspname ~ %s AND pg_get_userbyid(nspowner) = current_user",
            [f"^{_SCRATCH}[0-9]+_[0-9a-f]{{8}}$"],
        )
        for (name,) in ours.fetchall():
            if int(name.split("_")[2]) < now.timestamp() - _ABANDONED_SECONDS:
                drop = sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(sql.Identifier(name))
                connection.execute(drop)


def _exists(connection: Connection, table: str) -> bool:
    """The gate runs before a release has migrated the schema."""
    [(found,)] = connection.execute("SELECT to_regclass(%s) IS NOT NULL", [table]).fetchall()
    return bool(found)
