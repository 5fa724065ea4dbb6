"""The control schema's versions: the SQL files in this folder, applied in order.

`NNN_name.sql` makes version NNN. Older releases refuse a schema that has it, unless the file is
named `NNN_name.additive.sql`, which promises that they can go on working beside it.
"""

from dataclasses import dataclass
from importlib import resources
from typing import Any

import psycopg
from psycopg import sql

from trace_platform.errors import IncompatibleError


@dataclass(frozen=True)
class Migration:
    version: int
    additive: bool
    statements: str


def known() -> list[Migration]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return [
        Migration(int(file.name[:3]), file.name.endswith(".additive.sql"), file.read_text("utf-8"))
        for file in files
        if file.name.endswith(".sql")
    ]


def pending(connection: psycopg.Connection[Any]) -> list[Migration]:
    """What this release would apply. Raises if the schema is too new for it."""
    applied: dict[int, bool] = {}
    # Unlike a cached name lookup, this sees a table made while we waited for the lock.
    if connection.execute(
        "SELECT FROM pg_tables "
        "WHERE schemaname = current_schema() AND tablename = 'schema_versions'"
    ).rowcount:
        applied = dict(connection.execute("SELECT version, additive FROM schema_versions"))
    ours = known()
    newest = ours[-1].version
    if any(version > newest and not additive for version, additive in applied.items()):
        raise IncompatibleError(
            f"The Postgres schema is at version {max(applied)}, and this release knows only "
            f"version {newest}. Upgrade trace-platform."
        )
    return [migration for migration in ours if migration.version not in applied]


def migrate(connection: psycopg.Connection[Any], schema: str) -> None:
    """Bring the schema, which must lead the search path, up to date in one transaction."""
    if not pending(connection):
        return
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"migrate {schema}"])
        # A user who may not create schemas can still be given one.
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
            connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
        connection.execute(sql.SQL("SET search_path TO {}").format(sql.Identifier(schema)))
        connection.execute(
            "CREATE TABLE IF NOT EXISTS schema_versions (version integer PRIMARY KEY, "
            "additive boolean NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())"
        )
        for migration in pending(connection):
            connection.execute(migration.statements.encode())
            connection.execute(
                "INSERT INTO schema_versions VALUES (%s, %s)",
                [migration.version, migration.additive],
            )
