"""A statement as a query: which snapshots it holds, and its conversation with a worker."""

from collections import Counter
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import ClassVar, NoReturn

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query
from trace_platform.query.sql.messages import (
    ROW_MARGIN,
    Failed,
    Finished,
    Pull,
    Source,
    SqlJob,
    to_stream,
)
from trace_platform.query.sql.statement import Statement
from trace_platform.query.sql.tables import SqlTable, named_tables
from trace_platform.query.sql.workers import Worker, Workers
from trace_platform.storage.scan.budget import Budget, refuse
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import Workload, note, stage

_UNKNOWN_ROWS = 2**40
_PIECE_BYTES = 2**20
_LONGEST_CAUSE = 2000
_WRITES = ("DDL not supported", "DML not supported", "Statement not supported")
_OUT_OF_MEMORY = ("Resources exhausted", "ResourcesExhausted")


@dataclass
class _StatementBudget(Budget):
    """Scans check the time often, so that is where a cancel or a swollen worker is noticed too."""

    statement: Statement = field(kw_only=True)
    worker: Worker = field(kw_only=True)

    def __post_init__(self) -> None:
        self._size_before = self.worker.size()

    def check_time(self) -> None:
        self.statement.check_cancelled()
        super().check_time()
        # DataFusion's own pool counts sorts, joins and groups, but not what functions allocate.
        self.hold(self.worker.size() - self._size_before)


@dataclass(frozen=True, kw_only=True)
class SqlQuery(Query):
    """Lets the engine run and cache a statement like any other query."""

    workload: ClassVar[Workload] = "sql"

    text: str
    parameters: str
    max_rows: int
    cacheable: bool
    statement: Statement = field(repr=False, compare=False)
    workers: Workers = field(repr=False, compare=False)

    def data_version(self, view: QueryContext) -> Hashable:
        if not self.cacheable:
            return object()
        tables = named_tables(view, self.statement.words)
        return tuple(table.data_version() for table in tables.values())

    def run(self, view: QueryContext) -> Answer:
        statement, settings = self.statement, view.settings
        tables = named_tables(view, statement.words)
        job = SqlJob(
            text=statement.text,
            words=statement.words,
            parameters=statement.scalars(),
            sources=[_source(name, table) for name, table in tables.items()],
            max_rows=self.max_rows,
            max_bytes=settings.max_sql_result_size,
            memory_bytes=settings.max_query_memory,
            explain=statement.explain,
        )
        with stage("execute"), self.workers.borrowed() as worker:
            worker.await_start(statement.check_cancelled)
            budget = _StatementBudget(
                scan_bytes=settings.max_scan_size,
                memory_bytes=settings.max_query_memory,
                seconds=statement.seconds(settings),
                ids=settings.max_query_ids,
                statement=statement,
                worker=worker,
            )
            with budget.applied():
                outcome = _converse(worker, job, tables, budget)
        if isinstance(outcome, Failed):
            _raise(outcome.cause, settings.max_query_memory)
        if outcome.plan:
            note(plan=outcome.plan.splitlines())
        rows = pa.ipc.open_stream(outcome.rows).read_all()
        return Answer(with_distinct_names(rows), {"truncated": outcome.truncated})


def with_distinct_names(rows: pa.Table) -> pa.Table:
    """A join can give two columns one name, which JSON cannot hold. The second gets `_2`."""
    taken, seen, names = set(rows.column_names), Counter[str](), []
    for name in rows.column_names:
        seen[name] += 1
        fresh = name
        while seen[name] > 1 and (fresh := f"{name}_{seen[name]}") in taken:
            seen[name] += 1
        taken.add(fresh)
        names.append(fresh)
    return rows if names == rows.column_names else rows.rename_columns(names)


def _source(name: str, table: SqlTable) -> Source:
    rows = table.estimated_rows()
    most_rows = (_UNKNOWN_ROWS if rows is None else rows + 1) * ROW_MARGIN
    return Source(name, table.schema, most_rows, of_spans=table.snapshot.table is TRACE_SPANS)


def _converse(
    worker: Worker, job: SqlJob, tables: Mapping[str, SqlTable], budget: Budget
) -> Finished | Failed:
    scans: dict[int, Iterator[pa.Table]] = {}
    worker.send(job)
    with ExitStack() as stack:
        while isinstance(message := worker.receive(budget.check_time), Pull):
            if scan := message.scan:
                started = _pieces(tables[scan.source].rows(scan))
                scans[message.number] = stack.enter_context(closing(started))
            rows = next(scans[message.number], None)
            worker.send_bytes(b"" if rows is None else to_stream(rows))
    assert isinstance(message, Finished | Failed)
    return message


def _pieces(batches: Iterator[pa.Table]) -> Generator[pa.Table, None, None]:
    """Joins small batches, as each message has its price. The first goes at once, for a LIMIT."""
    held: list[pa.Table] = []
    size, enough = 0, 0
    for rows in filter(len, batches):
        held.append(rows)
        if (size := size + rows.get_total_buffer_size()) >= enough:
            yield _joined(held)
            held, size, enough = [], 0, min(2 * size, _PIECE_BYTES)
    if held:
        yield _joined(held)


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()


def _raise(cause: str, memory_bytes: int) -> NoReturn:
    cause = cause.removeprefix("DataFusion error: ")[:_LONGEST_CAUSE]
    if any(sign in cause for sign in _OUT_OF_MEMORY):
        refuse(
            "max_query_memory", f"The query needs over {memory_bytes / 2**20:,.1f} MiB of memory."
        )
    if any(sign in cause for sign in _WRITES):
        raise InvalidInputError(f"SQL is read-only here: only queries are run. ({cause})")
    raise InvalidInputError(cause)
