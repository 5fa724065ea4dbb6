"""The statements that one server is running: a few at a time, and each open to a cancel."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from trace_platform.errors import ConflictError, NotFoundError, OverloadedError
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer
from trace_platform.query.sql.query import SqlQuery
from trace_platform.query.sql.statement import Statement
from trace_platform.query.sql.workers import WORKERS, Workers

_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class Admitted:
    query: SqlQuery
    at: datetime


class SqlRunner:
    def __init__(self, engine: Engine, workers: Workers = WORKERS) -> None:
        self._engine, self._workers, self._settings = engine, workers, engine.lake.settings
        self._turns = threading.Semaphore(self._settings.max_concurrent_statements)
        self._admitted: dict[str, Admitted] = {}
        self._lock = threading.Lock()

    def run(self, statement: Statement) -> Answer:
        query = SqlQuery(
            text=statement.text,
            parameters=repr(statement.named_values),
            max_rows=statement.row_limit(self._settings),
            statement=statement,
            workers=self._workers,
        )
        with self._admission(query) as admitted, self._turn(statement):
            return self._engine.run(admitted)

    def admitted(self) -> list[Admitted]:
        """Those running, and those waiting their turn."""
        with self._lock:
            return list(self._admitted.values())

    def cancel(self, statement_id: str) -> None:
        if not (found := self._admitted.get(statement_id)):
            raise NotFoundError(f"No statement {statement_id[:64]!r} is running on this server.")
        found.query.statement.cancelled.set()

    @contextmanager
    def _admission(self, query: SqlQuery) -> Iterator[SqlQuery]:
        settings, key = self._settings, query.statement.id
        with self._lock:
            if key in self._admitted:
                raise ConflictError(f"A statement with the id {key} is running already.")
            room = settings.max_concurrent_statements + settings.max_waiting_statements
            if len(self._admitted) >= room:
                raise OverloadedError("Too many statements are running and waiting on this server.")
            # Twins that shared one run would share its cancel and its time limit too.
            alone = any(other.query == query for other in self._admitted.values())
            self._admitted[key] = Admitted(query, self._engine.lake.clock())
        try:
            yield replace(query, alone=alone)
        finally:
            with self._lock:
                del self._admitted[key]

    @contextmanager
    def _turn(self, statement: Statement) -> Iterator[None]:
        deadline = time.monotonic() + statement.seconds(self._settings)
        while not self._turns.acquire(timeout=_TICK_SECONDS):
            statement.check_cancelled()
            if time.monotonic() > deadline:
                raise OverloadedError("The statement waited too long for others to finish.")
        try:
            yield
        finally:
            self._turns.release()
