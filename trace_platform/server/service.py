"""What the routes of one server share."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import HTTPException, Request, Response

from trace_platform.datasets.registry import open_registered
from trace_platform.errors import NotFoundError, OverloadedError, PlatformError, UnavailableError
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
from trace_platform.server.siblings import ALONE, Siblings
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.scan.budget import POLL_SECONDS, HasLeft, check_caller, on_behalf_of
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.telemetry import metrics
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
    warmer: Warmer | None
    exporter: SpanExporter | None
    tokens: Tokens
    sessions: Sessions
    sql: SqlRunner
    siblings: Siblings
    _lookups: _Lane
    _queries: _Lane

    def ask_every_worker(self, question: str, *arguments: object) -> list[Any]:
        """One of `own_answers`, from this process and from the server's other workers."""
        own = self.own_answers()[question](*arguments)
        return [own, *self.siblings.ask(question, *arguments)]

    def own_answers(self) -> dict[str, Callable[..., object]]:
        return {
            "metrics": metrics.collect,
            "is_ready": lambda: self.warmer is None or self.warmer.ready,
            "statements": self._statements,
            "cancel": self._cancel,
            "read_up_to": self._read_up_to,
        }

    def _read_up_to(self, versions: Mapping[str, int]) -> None:
        catalog = self.platform.lake.catalog
        for name, version in versions.items():  # The registry comes before its datasets.
            if name in catalog.handles:
                catalog.handle(name).read_up_to(version)
            if name == DATASET_REGISTRY.name:
                open_registered(self.platform.lake.datasets)

    def _statements(self) -> list[dict[str, object]]:
        return [
            {"id": each.query.statement.id, "query": each.query.text, "started_at": each.at}
            for each in self.sql.admitted()
        ]

    def _cancel(self, statement_id: str) -> NotFoundError | None:
        try:
            self.sql.cancel(statement_id)
        except NotFoundError as error:
            return error
        return None

    async def commit(self, payload: bytes) -> IngestResult:
        """Wait until an OTLP request's spans are stored. The caller holds its reservation."""
        if not payload:
            return IngestResult(0)
        return await asyncio.wrap_future(self.batcher.submit(payload))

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
                response = await loop.run_in_executor(
                    lane.pool, self._profiled, workload, work, has_left
                )
            if caller is None and self.siblings.count > 1:
                await asyncio.to_thread(_share_commits, self.platform.lake.catalog, self.siblings)
            return response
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
        if thinned := profile.notes.get("thinned"):
            response.headers["Thinned"] = thinned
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
        left.set()  # If the wait was cancelled, as by Ctrl-C in a command, the work stops too.
        for each in pending:
            each.cancel()


def _share_commits(catalog: Catalog, siblings: Siblings) -> None:
    """Before a write is answered, every worker must see it: any may get the next request."""
    if siblings.count > 1:
        versions = {name: handle.snapshot.version for name, handle in catalog.handles.items()}
        with suppress(UnavailableError):  # One that is starting or stopping. The write stands.
            siblings.ask("read_up_to", versions)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def json_response(document: dict[str, Any], explained: Profile | None = None) -> Response:
    if explained:
        document = {**document, "explain": explained.explain()}
    with stage("materialize"):
        return PiecewiseResponse(render.json_pieces(document), "application/json")


@contextmanager
def open_service(
    platform: Platform, siblings: Siblings = ALONE, *, serving: bool = True
) -> Iterator[Service]:
    """Leaving the block commits every request that is still queued.

    Without `serving`, as in a command, it warms no cache and exports no spans of its own.
    """
    with ExitStack() as stack:
        if exporter := SpanExporter.from_environment() if serving else None:
            stack.callback(exporter.close)
        if warmer := Warmer(platform.lake) if serving else None:
            stack.callback(warmer.close)
        share = partial(_share_commits, platform.lake.catalog, siblings)
        stack.callback((batcher := Batcher(platform.lake.appender, share)).close)
        lanes = _Lane("lookup"), _Lane("query")
        for lane in lanes:
            stack.callback(lane.pool.shutdown, wait=False, cancel_futures=True)
        tokens = Tokens(platform.settings, platform.lake.clock)
        sessions, sql = Sessions(tokens, platform.lake.database), SqlRunner(platform.engine)
        parts = batcher, warmer, exporter, tokens, sessions, sql
        service = Service(platform, *parts, siblings, *lanes)
        stack.enter_context(siblings.answering(service.own_answers()))
        yield service
