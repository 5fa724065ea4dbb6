"""Leases, which keep two tasks from doing the same work. They expire by the database's clock."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from trace_platform.postgres.database import Database

_COLUMNS = "table_name, aspect, day, task, owner, token, acquired_at, expires_at"
_OVERLAPS = (
    "table_name = %(table)s AND aspect = %(aspect)s "
    "AND (day IS NULL OR %(day)s::integer IS NULL OR day = %(day)s::integer)"
)


@dataclass(frozen=True)
class LeaseScope:
    """What a lease covers. Two overlap unless they differ in table, in aspect or in their dates."""

    table: str
    aspect: str
    day: int | None = None
    """In days since 1970; None for every date."""


@dataclass(frozen=True)
class Lease:
    """One task's sole right to work on part of a table, until it expires."""

    table: str
    aspect: str
    day: int | None
    task: str
    owner: str
    token: int
    """Greater than that of any earlier lease, even one from before the schema was made anew."""
    acquired_at: datetime
    expires_at: datetime


def acquire(
    database: Database,
    scope: LeaseScope,
    task: str,
    owner: str,
    lifetime: timedelta,
    *,
    above: int = 0,
) -> tuple[Lease, bool]:
    """A new lease and True, or the one in its way and False. A new token is over `above`."""
    where = {"table": scope.table, "aspect": scope.aspect, "day": scope.day}
    with database.transaction() as connection:
        connection.execute(
            "SELECT pg_advisory_xact_lock(hashtext(current_schema() || ' leases ' || %s))",
            [scope.table],
        )
        expired = connection.execute(
            f"DELETE FROM leases WHERE {_OVERLAPS} AND expires_at <= clock_timestamp() "
            "RETURNING token",
            where,
        ).fetchall()
        rival = connection.execute(f"SELECT {_COLUMNS} FROM leases WHERE {_OVERLAPS}", where)
        if row := rival.fetchone():
            return Lease(*row), False
        above = max([above, *(token for (token,) in expired)])
        [row] = connection.execute(
            f"""
            INSERT INTO leases ({_COLUMNS}) VALUES (
                %(table)s, %(aspect)s, %(day)s::integer, %(task)s, %(owner)s,
                greatest(
                    (extract(epoch FROM clock_timestamp()) * 1e6)::bigint,
                    %(above)s::bigint + 1,
                    (SELECT max(token) + 1 FROM leases WHERE table_name = %(table)s)
                ),
                clock_timestamp(), clock_timestamp() + %(lifetime)s
            ) RETURNING {_COLUMNS}
            """,
            where | {"task": task, "owner": owner, "above": above, "lifetime": lifetime},
        ).fetchall()
        return Lease(*row), True


def renew(database: Database, lease: Lease, lifetime: timedelta) -> bool:
    """False if the lease has passed to another."""
    with database.connection() as connection:
        renewed = connection.execute(
            "UPDATE leases SET expires_at = clock_timestamp() + %s "
            "WHERE table_name = %s AND aspect = %s AND token = %s",
            [lifetime, lease.table, lease.aspect, lease.token],
        )
        return renewed.rowcount == 1


def release(database: Database, lease: Lease) -> None:
    with database.connection() as connection:
        connection.execute(
            "DELETE FROM leases WHERE table_name = %s AND aspect = %s AND token = %s",
            [lease.table, lease.aspect, lease.token],
        )


def live_leases(database: Database) -> list[Lease]:
    with database.connection() as connection:
        rows = connection.execute(
            f"SELECT {_COLUMNS} FROM leases WHERE expires_at > now() ORDER BY acquired_at"
        )
        return [Lease(*row) for row in rows]
