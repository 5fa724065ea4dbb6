"""What the routes of one server share."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request, Response

from trace_platform.errors import OverloadedError, PlatformError
from trace_platform.ingest.batcher import Batcher
from trace_platform.ingest.decode import IngestResult
from trace_platform.maintenance.tasks.warmup import Warmer
from trace_platform.query import render
from trace_platform.query.model import Query
from trace_platform.query.sql.runner import SqlRunner
from trace_platform.runtime import Platform
from trace_platform.server.access import Tokens
from trace_platform.server.problems import problem_for
from trace_platform.server.responses import PiecewiseResponse
from trace_platform.server.sessions import Sessions
from trace_platform.storage.scan.budget import POLL_SECONDS, HasLeft, check_caller, on_behalf_of
from trace_platform.telemetry.export import SpanExporter
from trace_platform.telemetry.profile import Profile, Workload, profiled, stage

_THREADS = 64
_MOST_WAITING = 1024


class _Lane:
    """Threads for one kind of work, and a bound on what may wait for them."""

    def __init__(self, name: str) -> None:
        self.pool = ThreadPoolExecutor(_THREADS, name)
        self.waiting = 0


@dataclass(frozen=True)
class Service:
    """Gives routes the parts of one server, and runs their work off the event loop."""

    platform: Platform
    batcher: Batcher
    warmer: Warmer
    exporter: SpanExporter | None
    tokens: Tokens
    sessions: Sessions
    sql: SqlRunner
    _lookups: _Lane
    _queries: _Lane

    async def commit(self, payload: bytes) -> IngestResult:
        """Wait until an OTLP request's spans are stored. The caller holds its reservation."""
        return (
            await asyncio.wrap_future(self.batcher.submit(payload)) if payload else IngestResult(0)
        )

    async def respond(
        self, workload: Workload, work: Callable[[Profile], Response], caller: Request | None = None
    ) -> Response:
        """Run a request's work off the event loop, profiled. Lookups never wait behind the rest.

        The work stops if `caller`, whose body is read already or not needed, hangs up.
        A write gives none, so that it ends the same whether or not its answer is read.
        """
        lane = self._lookups if workload == "lookup" else self._queries
        if lane.waiting >= _MOST_WAITING:
            raise OverloadedError("Too many requests are waiting on this server.")
        lane.waiting += 1
        loop = asyncio.get_running_loop()
        try:
            with _watching(caller) as has_left:
                return await loop.run_in_executor(
                    lane.pool, self._profiled, workload, work, has_left
                )
        finally:
            lane.waiting -= 1

    async def answer(
        self, caller: Request, query: Query, rows: str = "rows", *, explain: bool = False
    ) -> Response:
        """The query's answer as JSON, with its rows under the name given."""

        def work(profile: Profile) -> Response:
            answer = self.platform.engine.run(query)
            with stage("materialize"):
                body = render.document(answer, rows)
            return json_response(body, profile if explain else None)

        return await self.respond(query.workload, work, caller)

    def _profiled(
        self,
        workload: Workload,
        work: Callable[[Profile], Response],
        has_left: HasLeft = lambda: False,
    ) -> Response:
        with profiled(workload) as profile, on_behalf_of(has_left):
            try:
                check_caller()
                response = work(profile)
            except PlatformError as error:
                response = problem_for(error)
        response.headers["Server-Timing"] = profile.server_timing()
        if self.exporter:
            self.exporter.export(profile)
        return response


@contextmanager
def _watching(caller: Request | None) -> Iterator[HasLeft]:
    """Watches for a hang-up, starting a moment late: most requests are over by then."""
    left, loop = threading.Event(), asyncio.get_running_loop()

    async def watch(request: Request) -> None:
        with suppress(HTTPException):  # A body that passes the limit.
            while (await request.receive())["type"] != "http.disconnect":
                pass
            left.set()

    pending: list[asyncio.TimerHandle | asyncio.Task[None]] = []
    if caller:
        pending.append(
            loop.call_later(POLL_SECONDS, lambda: pending.append(loop.create_task(watch(caller))))
        )
    try:
        yield left.is_set
    finally:
        for each in pending:
            each.cancel()


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def json_response(document: dict[str, Any], explained: Profile | None = None) -> Response:
    if explained:
        document = {**document, "explain": explained.explain()}
    with stage("materialize"):
        return PiecewiseResponse(render.json_pieces(document), "application/json")


@contextmanager
def open_service(platform: Platform) -> Iterator[Service]:
    """Leaving the block commits every request that is still queued."""
    with ExitStack() as stack:
        if exporter := SpanExporter.from_environment():
            stack.callback(exporter.close)
        stack.callback((warmer := Warmer(platform.lake)).close)
        stack.callback((batcher := Batcher(platform.lake.appender)).close)
        lanes = _Lane("lookup"), _Lane("query")
        for lane in lanes:
            stack.callback(lane.pool.shutdown, wait=False, cancel_futures=True)
        tokens = Tokens(platform.settings, platform.lake.clock)
        sessions, sql = Sessions(tokens, platform.lake.database), SqlRunner(platform.engine)
        yield Service(platform, batcher, warmer, exporter, tokens, sessions, sql, *lanes)
