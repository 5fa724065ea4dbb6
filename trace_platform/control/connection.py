"""A connection to the control schema that works the same directly and through a pooler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import pq, sql

# Our statements are key lookups: planning each anew would cost more than running it. And a process
# paused inside a transaction must not hold its locks against the others for ever.
_SETTINGS = {
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "idle_in_transaction_session_timeout": "15s",
}

Row = tuple[Any, ...]


class Connection(psycopg.Connection[Row]):
    """Runs each statement in our schema and with our settings.

    A pooler such as PgBouncer may give every transaction another session, which other clients use
    too. Behind one, the settings are sent with each transaction and nothing is prepared.
    """

    behind_pooler = False
    _set_local = b""

    def configure(self, schema: str) -> None:
        # A pooler makes up the process id that it greets a client with.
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
        with super().transaction(*args, **options) as transaction:
            if self.behind_pooler:
                super().execute(self._set_local)
            yield transaction
