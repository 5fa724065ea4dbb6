"""A connection to the control schema that works the same directly and through a pooler."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import psycopg
from psycopg import pq, sql
from psycopg.abc import PQGen

# Our statements are key lookups: planning each anew would cost more than running it. And a process
# paused inside a transaction must not hold its locks against the others for ever.
_SETTINGS = {
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "idle_in_transaction_session_timeout": "15s",
}

_PROMPT_SECONDS = 3.0

Row = tuple[Any, ...]
T = TypeVar("T")


class Connection(psycopg.Connection[Row]):
    """Runs each statement in our schema and with our settings.

    A pooler such as PgBouncer may give every transaction another session, which other clients use
    too. Behind one, the settings are sent with each transaction and nothing is prepared.
    """

    behind_pooler = False
    _set_local = b""
    _timeout: float | None = None

    def configure(self, schema: str) -> None:
        # A pooler makes up the process id that it greets a client with.
        with self.promptly():
            [(process,)] = self.execute("SELECT pg_backend_pid()").fetchall()
        behind_pooler = process != self.info.backend_pid
        command = sql.SQL("SET LOCAL {} TO {};" if behind_pooler else "SET {} TO {};")
        settings = sql.Composed(
            [
                command.format(sql.Identifier(name), value)
                for name, value in {"search_path": schema, **_SETTINGS}.items()
            ]
        ).as_bytes(self)
        if behind_pooler:
            self.behind_pooler, self._set_local, self.prepare_threshold = True, settings, None
        else:
            self.execute(settings)

    def execute(self, query: Any, params: Any = None, **options: Any) -> psycopg.Cursor[Row]:
        if not self.behind_pooler or self.info.transaction_status != pq.TransactionStatus.IDLE:
            return super().execute(query, params, **options)
        # Statements that are sent as one text are one transaction, and take one round trip.
        cursor = psycopg.ClientCursor(self)
        cursor.execute(self._set_local + cursor.mogrify(query, params).encode(self.info.encoding))
        while cursor.nextset():
            pass
        return cursor

    @contextmanager
    def transaction(self, *args: Any, **options: Any) -> Iterator[psycopg.Transaction]:
        with ExitStack() as stack:
            with self.promptly() if self.behind_pooler else nullcontext():
                transaction = stack.enter_context(super().transaction(*args, **options))
            if self.behind_pooler:
                super().execute(self._set_local)
            yield transaction

    @contextmanager
    def promptly(self) -> Iterator[None]:
        """For quick statements: close the connection if one gets no answer in a few seconds.

        While Postgres is down, a pooler keeps its clients waiting for minutes instead of failing.
        """
        self._timeout = _PROMPT_SECONDS
        try:
            yield
        except psycopg.OperationalError as error:
            if self.info.transaction_status != pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {_PROMPT_SECONDS:g} s") from error
        finally:
            self._timeout = None

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        return super().wait(gen, interval, self._timeout if timeout is None else timeout)
