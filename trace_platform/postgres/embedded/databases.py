"""Further databases in a cluster, such as the one for Dagster's storage."""

from contextlib import suppress

import psycopg
from psycopg import errors, sql

from trace_platform.errors import UnavailableError
from trace_platform.postgres import urls


def ensure_database(url: str, name: str) -> str:
    """Create the database `name` beside the one at `url`, unless it exists, and return its URL."""
    beside = urls.build(urls.parse(url) | {"dbname": name})
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            found = connection.execute("SELECT FROM pg_database WHERE datname = %s", [name])
            if not found.rowcount:
                # Another process may be first, and CREATE DATABASE has no IF NOT EXISTS.
                with suppress(errors.DuplicateDatabase, errors.UniqueViolation):
                    connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    except psycopg.Error as error:
        raise UnavailableError(f"Postgres could not create database {name!r}: {error}") from error
    return beside
