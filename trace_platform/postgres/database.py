"""Connections to the control schema, which fail quickly while Postgres is down."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg_pool import ConnectionPool, PoolTimeout

from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.postgres import migrations, urls
from trace_platform.postgres.connection import Connection
from trace_platform.telemetry import metrics

__all__ = ["Connection", "Database"]

_RETRY_SECONDS = 0.5
_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "application_name": "trace-platform",
}
# After a failover the old primary is read-only; `rebuild` may follow a dropped schema.
_RECONNECT_ON = (
    errors.ReadOnlySqlTransaction,
    errors.UndefinedTable,
    errors.UndefinedFunction,
    errors.InvalidSchemaName,
)


class Database:
    """The pool of connections to the control schema.

    It connects, and migrates unless told not to, on first use and again after an outage.
    """

    def __init__(self, url: str, schema: str, *, size: int = 10, migrate: bool = True) -> None:
        urls.parse(url)
        self.schema = schema
        self._url, self._size, self._migrate = url, size, migrate
        self._pool: ConnectionPool[Connection] | None = None
        self._opening = threading.Lock()
        self._failure: str | None = None
        self._retry_at = 0.0

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """A pooled connection in autocommit mode."""
        pool = self._pool or self._open()
        connection = None
        try:
            with pool.connection(timeout=5) as connection:
                yield connection
        except (psycopg.OperationalError, *_RECONNECT_ON) as error:
            lost = connection is None or connection.closed or isinstance(error, _RECONNECT_ON)
            if lost and not isinstance(error, PoolTimeout):
                self._discard(pool)
            raise UnavailableError(_explain(error)) from error
        except errors.InsufficientPrivilege as error:
            raise UnavailableError(_explain(error)) from error

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            yield connection

    @contextmanager
    def session(self) -> Iterator[Connection]:
        """A connection of its own, outside the pool, that has migrated nothing."""
        try:
            with Connection.connect(self._url, **_OPTIONS) as connection:
                self._configure(connection)
                yield connection
        except psycopg.OperationalError as error:
            raise UnavailableError(_explain(error)) from error
        except errors.InsufficientPrivilege as error:
            raise InvalidInputError(_explain(error)) from error

    def pending_migrations(self) -> list[int]:
        with self.session() as connection:
            return [migration.version for migration in migrations.pending(connection)]

    def migrate(self) -> list[int]:
        """Bring the schema up to date. Returns the versions that were applied."""
        with self.session() as connection:
            return migrations.migrate(connection, self.schema)

    def drop_schema(self) -> None:
        """For scratch schemas."""
        with self.session() as connection:
            name = sql.Identifier(self.schema)
            connection.execute(sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(name))

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _configure(self, connection: Connection) -> None:
        connection.configure(self.schema)

    def _open(self) -> ConnectionPool[Connection]:
        # During an outage one caller at a time tries to connect, and the rest do not wait for it.
        if not self._opening.acquire(blocking=self._failure is None):
            raise UnavailableError(self._failure)
        try:
            if self._pool:
                return self._pool
            if time.monotonic() < self._retry_at:
                raise UnavailableError(self._failure)
            try:
                with self.session() as connection:
                    if self._migrate:
                        migrations.migrate(connection, self.schema)
            except UnavailableError as error:
                self._failure, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                metrics.POSTGRES_UP.set(0)
                raise
            self._failure = None
            metrics.POSTGRES_UP.set(1)
            self._pool = pool = ConnectionPool[Connection](
                self._url,
                connection_class=Connection,
                kwargs=_OPTIONS,
                configure=self._configure,
                min_size=1,
                max_size=self._size,
                open=True,
            )
            return pool
        finally:
            self._opening.release()

    def _discard(self, pool: ConnectionPool[Connection]) -> None:
        if self._pool is pool:
            self._pool = None
            pool.close(timeout=0.05)


def _explain(error: psycopg.Error) -> str:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    if isinstance(error, errors.InsufficientPrivilege):
        return f"The Postgres role lacks a grant: {cause}"
    return f"Postgres is unavailable: {cause}"
