"""The control schema's versions: the SQL files in this folder, applied in order.

`NNN_name.sql` makes version NNN. Older releases refuse a schema that has it, unless the file is
named `NNN_name.additive.sql`, which promises that they can go on working beside it. In a file,
`@schema@` stands for the schema's name.
"""

from dataclasses import dataclass
from importlib import resources
from typing import Any

import psycopg
from psycopg import errors, sql

from trace_platform.errors import IncompatibleError, InvalidInputError


@dataclass(frozen=True)
class Migration:
    """One step from a version of the control schema to the next."""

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


def migrate(connection: psycopg.Connection[Any], schema: str) -> list[int]:
    """Bring the schema, which must lead the search path, up to date in one transaction.

    Returns the versions that were applied.
    """
    if not pending(connection):
        return []
    try:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"migrate {schema}"])
            _enter(connection, schema)
            return _apply(connection, schema)
    except (errors.InsufficientPrivilege, errors.InvalidSchemaName) as error:
        raise InvalidInputError(
            f"The Postgres role {connection.info.user} may not use or migrate the schema {schema} "
            f"({error.diag.message_primary}). Run `trace-platform migrate` as a role that may, and "
            "grant this one the schema and its tables."
        ) from error


def _enter(connection: psycopg.Connection[Any], schema: str) -> None:
    """Make the schema if need be, and act as the owner of its tables if this role may."""
    name = sql.Identifier(schema)
    # A user who may not create schemas can still be given one.
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
        connection.execute(sql.SQL("CREATE SCHEMA {}").format(name))
    # Then what is made has the same owner as the rest, and outlives a rotated user.
    owner = connection.execute(
        "SELECT tableowner FROM pg_tables WHERE schemaname = %s AND tablename = 'schema_versions' "
        "AND pg_has_role(tableowner, 'MEMBER') "
        "AND has_schema_privilege(tableowner, schemaname, 'CREATE')",
        [schema],
    ).fetchone()
    if owner:
        connection.execute(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(owner[0])))
    connection.execute(sql.SQL("SET LOCAL search_path TO {}").format(name))


def _apply(connection: psycopg.Connection[Any], schema: str) -> list[int]:
    # Another process may have migrated while this one waited for the lock.
    if not (migrations := pending(connection)):
        return []
    connection.execute(
        "CREATE TABLE IF NOT EXISTS schema_versions (version integer PRIMARY KEY, "
        "additive boolean NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())"
    )
    earlier = _tables(connection)
    name = sql.Identifier(schema).as_string(connection)
    for migration in migrations:
        connection.execute(migration.statements.replace("@schema@", name).encode())
        connection.execute(
            "INSERT INTO schema_versions VALUES (%s, %s)", [migration.version, migration.additive]
        )
    # Roles that could use the schema before can use its new tables too.
    for table in _tables(connection) - earlier:
        connection.execute("SELECT copy_grants('table_state', %s::regclass)", [table])
    return [migration.version for migration in migrations]


def _tables(connection: psycopg.Connection[Any]) -> set[str]:
    rows = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return {name for (name,) in rows}
