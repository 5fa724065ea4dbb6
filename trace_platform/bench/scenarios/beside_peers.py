"""The peers' turn at the scenarios that they can run."""

import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from trace_platform.bench.options import Options
from trace_platform.bench.peers import clickhouse
from trace_platform.bench.peers.clickhouse import ClickHouseEngine
from trace_platform.bench.peers.delta import PolarsEngine, QueryBuilderEngine
from trace_platform.bench.peers.engine import LONGEST_QUERY_SECONDS, PeerEngine
from trace_platform.bench.peers.layouts import APPENDS, OURS, SORTED
from trace_platform.bench.peers.mergetree import MergeTree
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, summarize, within
from trace_platform.bench.scenarios import llm
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scenarios.ingest import copies_to_ingest
from trace_platform.bench.usage import peak_memory
from trace_platform.bench.worker import Worker, run_worker
from trace_platform.workloads.llm import LlmTraffic
from trace_platform.workloads.llm_costs import CostTraffic
from trace_platform.workloads.llm_usage import Usage
from trace_platform.workloads.recording import spans_of
from trace_platform.workloads.truth import WrongAnswerError

ON_THE_LAKE = ("lookup_warm", "dashboard_service", "dashboard_all", "search")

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


def engines(options: Options) -> list[type[PeerEngine]]:
    """Those that the run is to measure, and that are installed."""
    by_peer: dict[str, type[PeerEngine]] = {"deltalake": QueryBuilderEngine, "polars": PolarsEngine}
    if clickhouse.is_installed():
        by_peer |= {"clickhouse": ClickHouseEngine, "mergetree": MergeTree}
    return [engine for peer, engine in by_peer.items() if options.wants(peer)]


def copies_needed(options: Options, names: Collection[str]) -> set[str]:
    """The layouts into which the main lake must be copied for these scenarios."""
    chosen = engines(options) if any(name in names for name in ON_THE_LAKE) else []
    needed = {MergeTree.layout} if MergeTree in chosen else set()
    if "lookup_warm" in names and any(engine is not MergeTree for engine in chosen):
        needed |= {APPENDS, SORTED}
    return needed


def measure_peers(context: Context, names: Collection[str]) -> Iterator[Measurement]:
    context.stop_readers()
    turns = _turns(context, names) if any(name in names for name in ON_THE_LAKE) else {}
    with_mergetree = MergeTree in engines(context.options)
    with ExitStack() as stack:
        # They load their libraries together, and then all but one are idle.
        workers = {engine: stack.enter_context(_start(context, engine)) for engine in turns}
        if "ingest" in names and with_mergetree:
            inserter = stack.enter_context(_start(context, MergeTree))
            _await(workers.values())
            yield _ingest(context, inserter)
        _await(workers.values())
        for engine, worker in workers.items():
            yield from _measure(context, engine, worker, turns[engine])
    if "llm" in names and with_mergetree:
        yield from _llm(context)


def _await(workers: Iterable[Worker[Any]]) -> None:
    for worker in workers:
        worker.call(repr)


def _turns(context: Context, names: Collection[str]) -> dict[type[PeerEngine], list[_Turn]]:
    if not (chosen := engines(context.options)):
        return {}
    copies = context.copies()
    rows = [row for row in _rows(context) if row.name.partition("/")[0] in names]
    on_the_store = [
        _Turn(layout, copies[layout], row)
        for layout in (OURS, APPENDS, SORTED)
        if layout in copies
        for row in rows
        if row.name == "lookup_warm" or (layout == OURS and row.name.startswith("dashboard"))
    ]
    turns = dict.fromkeys(chosen, on_the_store)
    if MergeTree in turns:
        folder = str(context.services.folder / copies[MergeTree.layout])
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


def _llm(context: Context) -> Iterator[Measurement]:
    chats, costs = context.llm_traffic, context.cost_traffic

    def dashboard(name: str, usage: Usage) -> _Row:
        return _Row(name, [_ask(MergeTree.time_usage, usage)] * (context.effort.queries + 1))

    def measure(traffic: LlmTraffic | CostTraffic, *rows: _Row) -> Iterator[Measurement]:
        context.tell(f"{MergeTree.name}: loading {traffic.trace_count:,} traces")
        with tempfile.TemporaryDirectory(dir=context.services.folder) as folder:
            with _start(context, MergeTree) as loader:
                loader.call(MergeTree.load_calls, folder, traffic)
            with _start(context, MergeTree) as worker:
                turns = [_Turn(MergeTree.layout, folder, row) for row in rows]
                yield from _measure(context, MergeTree, worker, turns)

    lookups = (
        _Row(name, [_ask(MergeTree.time_whole_lookup, probe) for probe in probes])
        for name, probes in llm.probes_by_row(context).items()
    )
    yield from measure(chats, *lookups, dashboard("llm/dashboard", chats.usage))
    yield from measure(costs, dashboard("llm/cost_dashboard", costs.usage))


def _ask(method: Callable[..., Timing], *args: object) -> Ask:
    return lambda worker: worker.call(method, *args)


def _rows(context: Context) -> Iterator[_Row]:
    truth, effort = context.truth, context.effort
    probes = context.new_probes(effort.lookups + 1)
    yield _Row("lookup_warm", [_ask(PeerEngine.time_lookup, probe) for probe in probes])
    for name, true in (
        ("dashboard_service", truth.one_service),
        ("dashboard_all", truth.everything),
    ):
        yield _Row(name, [_ask(PeerEngine.time_dashboard, truth, true)] * (effort.queries + 1))
    for search in truth.searches:
        yield _Row(
            search.row_name, [_ask(MergeTree.time_search, truth, search)] * (effort.queries + 1)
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
    worker.patience = LONGEST_QUERY_SECONDS
    proxy.reset()
    began = time.monotonic()
    try:
        row.asks[0](worker)
        timings = [ask(worker) for ask in within(seconds, row.asks[1:], fewest=1)]
    except TimeoutError:
        stopped = Timing(began, began + LONGEST_QUERY_SECONDS)
        return replace(summarize(row.name, [stopped], proxy.requests()), cut_off=True)
    return summarize(row.name, timings, proxy.requests())
