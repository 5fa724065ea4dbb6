"""The peers' turn at the scenarios that they can run."""

import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from trace_platform.bench.peers import clickhouse
from trace_platform.bench.peers.clickhouse import ClickHouseEngine
from trace_platform.bench.peers.delta import PolarsEngine, QueryBuilderEngine
from trace_platform.bench.peers.engine import PeerEngine
from trace_platform.bench.peers.layouts import APPENDS, OURS, SORTED
from trace_platform.bench.peers.mergetree import MergeTree
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, summarize, within
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scenarios.ingest import copies_to_ingest
from trace_platform.bench.usage import peak_memory
from trace_platform.bench.worker import Worker, run_worker
from trace_platform.workloads.recording import spans_of
from trace_platform.workloads.truth import WrongAnswerError

ON_THE_LAKE = ("lookup_warm", "dashboard_service", "dashboard_all", "search")
_LONGEST_QUERY_SECONDS = 60

Ask = Callable[[Worker[Any]], Timing]


@dataclass(frozen=True)
class _Row:
    name: str
    asks: Sequence[Ask]
    """The first is not timed."""


@dataclass(frozen=True)
class _Turn:
    layout: str
    place: str
    row: _Row


def measure_peers(context: Context, names: Collection[str]) -> Iterator[Measurement]:
    context.stop_readers()
    turns = _turns(context, names) if context.with_copies else {}
    with ExitStack() as stack:
        # They load their libraries together, and then all but one are idle.
        workers = {engine: stack.enter_context(_start(context, engine)) for engine in turns}
        if "ingest" in names and clickhouse.is_installed():
            inserter = stack.enter_context(_start(context, MergeTree))
            _await(workers.values())
            yield _ingest(context, inserter)
        _await(workers.values())
        for engine, worker in workers.items():
            yield from _measure(context, engine, worker, turns[engine])


def _await(workers: Iterable[Worker[Any]]) -> None:
    for worker in workers:
        worker.call(repr)


def _turns(context: Context, names: Collection[str]) -> dict[type[PeerEngine], list[_Turn]]:
    copies = context.copies()
    rows = [row for row in _rows(context) if row.name.partition("/")[0] in names]
    on_the_store = [
        _Turn(layout, copies[layout], row)
        for layout in (OURS, APPENDS, SORTED)
        for row in rows
        if row.name == "lookup_warm" or (layout == OURS and row.name.startswith("dashboard"))
    ]
    turns: dict[type[PeerEngine], list[_Turn]] = {
        QueryBuilderEngine: on_the_store,
        PolarsEngine: on_the_store,
    }
    if clickhouse.is_installed():
        folder = str(context.services.folder / copies[MergeTree.layout])
        turns[ClickHouseEngine] = on_the_store
        turns[MergeTree] = [_Turn(MergeTree.layout, folder, row) for row in rows]
    return {engine: some for engine, some in turns.items() if some}


def _ingest(context: Context, worker: Worker[MergeTree]) -> Measurement:
    context.tell(f"{MergeTree.name}, {MergeTree.layout}: ingest")
    requests, _ = copies_to_ingest(context)
    recorded = len(spans_of(context.recording))
    with tempfile.TemporaryDirectory(dir=context.services.folder) as folder, closing(worker):
        worker.call(MergeTree.open, folder)
        size = worker.call(MergeTree.bytes_for, context.recording)
        timing, seconds, rows = worker.call(MergeTree.time_insert, requests)
        memory = peak_memory(worker.pid)
    if rows != (sent := recorded * len(requests) // len(context.recording)):
        raise WrongAnswerError(f"ClickHouse stored {rows:,} spans of {sent:,}.")
    return replace(
        summarize("ingest", [timing], [], alone=False),
        subject=MergeTree.name,
        layout=MergeTree.layout,
        peak_memory_bytes=memory,
        figures={
            "spans": rows,
            "spans_per_cpu_second": rows / seconds,
            "bytes_per_span": size / recorded,
        },
        note="one insert of all the rows, already decoded",
    )


def _rows(context: Context) -> Iterator[_Row]:
    def ask(method: Callable[..., Timing], *args: object) -> Ask:
        return lambda worker: worker.call(method, *args)

    truth, effort = context.truth, context.effort
    probes = context.new_probes(effort.lookups + 1)
    yield _Row("lookup_warm", [ask(PeerEngine.time_lookup, probe) for probe in probes])
    for name, true in (
        ("dashboard_service", truth.one_service),
        ("dashboard_all", truth.everything),
    ):
        yield _Row(name, [ask(PeerEngine.time_dashboard, truth, true)] * (effort.queries + 1))
    for search in truth.searches:
        yield _Row(
            search.row_name, [ask(MergeTree.time_search, truth, search)] * (effort.queries + 1)
        )


def _start(context: Context, engine: type[PeerEngine]) -> AbstractContextManager[Worker[Any]]:
    environment = context.services.environment("peer", context.services.proxy.front)
    return run_worker({**environment, **engine.variables}, engine)


def _measure(
    context: Context, engine: type[PeerEngine], worker: Worker[Any], turns: Sequence[_Turn]
) -> Iterator[Measurement]:
    with ExitStack() as stack:
        opened = None
        for turn in turns:
            context.tell(f"{engine.name}, {turn.layout}: {turn.row.name}")
            if opened != turn.place:
                worker.call(engine.open, opened := turn.place)
            row = replace(
                _sample(context, worker, turn.row), subject=engine.name, layout=turn.layout
            )
            yield replace(row, peak_memory_bytes=peak_memory(worker.pid))
            if row.cut_off:
                worker.close()
                worker, opened = stack.enter_context(_start(context, engine)), None
        worker.close()


def _sample(context: Context, worker: Worker[Any], row: _Row) -> Measurement:
    proxy, seconds = context.services.proxy, context.effort.peer_seconds
    worker.patience = _LONGEST_QUERY_SECONDS
    proxy.reset()
    began = time.monotonic()
    try:
        row.asks[0](worker)
        timings = [ask(worker) for ask in within(seconds, row.asks[1:], fewest=1)]
    except TimeoutError:
        stopped = Timing(began, began + _LONGEST_QUERY_SECONDS)
        return replace(summarize(row.name, [stopped], proxy.requests()), cut_off=True)
    return summarize(row.name, timings, proxy.requests())
