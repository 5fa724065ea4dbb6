"""Putting control state right where it is ahead of the lake, as after the lake is restored."""

from trace_platform.postgres.database import Database


def rewind(database: Database, table_id: str, version: int) -> None:
    """Forget any later version of a table. Servers announce again those that do exist."""
    with database.connection() as connection:
        connection.execute(
            "UPDATE table_state SET delta_version = %(version)s, "
            "refresh_epoch = refresh_epoch + 1, "
            "oldest_kept_version = least(oldest_kept_version, %(version)s), updated_at = now() "
            "WHERE table_id = %(table)s AND delta_version > %(version)s",
            {"table": table_id, "version": version},
        )


def forget_namesakes(database: Database, table_id: str, name: str) -> None:
    """Forget the other tables of this name: those of an earlier lake, or of another one."""
    with database.connection() as connection:
        connection.execute(
            "DELETE FROM table_state WHERE name = %s AND table_id <> %s", [name, table_id]
        )


def forget_versions(database: Database) -> None:
    """Forget every table's versions, and the commits that were waiting. Nothing may be running."""
    with database.transaction() as connection:
        for table in ("reader_pins", "commit_queue", "table_state"):
            connection.execute(f"DELETE FROM {table}".encode())
