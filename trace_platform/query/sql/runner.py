"""The statements that one server is running: a few at a time, and each open to a cancel."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from trace_platform.errors import ConflictError, NotFoundError, OverloadedError
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer
from trace_platform.query.sql.query import SqlQuery
from trace_platform.query.sql.statement import CHANGING_WORDS, Statement
from trace_platform.query.sql.workers import WORKERS, Workers

_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class Admitted:
    """A statement that is running or waiting, as `GET /v1/sql` lists it."""

    query: SqlQuery
    at: datetime


class SqlRunner:
    """Runs statements a few at a time, and lists and cancels them."""

    def __init__(self, engine: Engine, workers: Workers = WORKERS) -> None:
        self._engine, self._workers, self._settings = engine, workers, engine.settings
        self._admitted: dict[str, Admitted] = {}
        self._running: list[SqlQuery] = []
        self._changed = threading.Condition()

    def run(self, statement: Statement) -> Answer:
        query = SqlQuery(
            text=statement.text,
            parameters=repr(statement.named_values),
            max_rows=statement.row_limit(self._settings),
            cacheable=not (statement.explain or statement.words & CHANGING_WORDS),
            statement=statement,
            workers=self._workers,
        )
        with self._admission(query), self._turn(query):
            return self._engine.run(query)

    def admitted(self) -> list[Admitted]:
        """Those running, and those waiting their turn."""
        with self._changed:
            return list(self._admitted.values())

    def cancel(self, statement_id: str) -> None:
        if not (found := self._admitted.get(statement_id)):
            raise NotFoundError(f"No statement {statement_id[:64]!r} is running on this server.")
        found.query.statement.cancelled.set()

    @contextmanager
    def _admission(self, query: SqlQuery) -> Iterator[None]:
        settings, key = self._settings, query.statement.id
        with self._changed:
            if key in self._admitted:
                raise ConflictError(f"A statement with the id {key} is running already.")
            room = settings.max_concurrent_statements + settings.max_waiting_statements
            if len(self._admitted) >= room:
                raise OverloadedError("Too many statements are running and waiting on this server.")
            self._admitted[key] = Admitted(query, self._engine.clock())
        try:
            yield
        finally:
            with self._changed:
                del self._admitted[key]

    @contextmanager
    def _turn(self, query: SqlQuery) -> Iterator[None]:
        def free() -> bool:
            # A twin waits here for the cached answer. To join its run would be to share its
            # cancel and its time limit.
            twin = query.cacheable and query in self._running
            return not twin and len(self._running) < self._settings.max_concurrent_statements

        deadline = time.monotonic() + query.statement.seconds(self._settings)
        with self._changed:
            while not self._changed.wait_for(free, _TICK_SECONDS):
                query.statement.check_cancelled()
                if time.monotonic() > deadline:
                    raise OverloadedError("The statement waited too long for others to finish.")
            self._running.append(query)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(query)
                self._changed.notify_all()
