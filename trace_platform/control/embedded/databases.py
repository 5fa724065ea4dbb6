"""Further databases in a cluster, such as the one for Dagster's storage."""

from urllib.parse import quote, urlsplit

import psycopg
from psycopg import sql

from trace_platform.errors import UnavailableError


def ensure_database(url: str, name: str) -> str:
    """Create the database `name` beside the one at `url`, unless it exists, and return its URL."""
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            # CREATE DATABASE has no IF NOT EXISTS. The lock ends with the connection.
            connection.execute("SELECT pg_advisory_lock(hashtext(%s))", [f"database {name}"])
            found = connection.execute("SELECT FROM pg_database WHERE datname = %s", [name])
            if not found.rowcount:
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    except psycopg.Error as error:
        raise UnavailableError(f"Postgres could not create database {name!r}: {error}") from error
    parts = urlsplit(url)
    query = f"?{parts.query}" if parts.query else ""
    return f"{parts.scheme}://{parts.netloc}/{quote(name, safe='')}{query}"
