"""The peers' turn at the scenarios that they can run."""

import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trace_platform.bench.data.recording import spans_of
from trace_platform.bench.data.truth import WrongAnswerError
from trace_platform.bench.peers import clickhouse
from trace_platform.bench.peers.clickhouse import ClickHouseEngine
from trace_platform.bench.peers.delta import PolarsEngine, QueryBuilderEngine
from trace_platform.bench.peers.engine import Engine
from trace_platform.bench.peers.layouts import APPENDS, OURS, SORTED
from trace_platform.bench.peers.mergetree import MergeTree
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, summarize, within
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scenarios.ingest import copies_to_ingest
from trace_platform.bench.usage import peak_memory
from trace_platform.bench.worker import Worker, run_worker

ON_THE_LAKE = ("lookup_warm", "dashboard_service", "dashboard_all", "search")
_LONGEST_QUERY_SECONDS = 60

Ask = Callable[[Worker[Any]], Timing]


@dataclass(frozen=True)
class _Row:
    name: str
    asks: Sequence[Ask]
    """The first is not timed."""


def on_the_lake(context: Context, names: Collection[str]) -> Iterator[Measurement]:
    context.stop_reader()
    copies = {OURS: context.site.spans_url, **context.copies()}
    engines: list[type[Engine]] = [QueryBuilderEngine, PolarsEngine]
    engines += [ClickHouseEngine] if clickhouse.is_installed() else []
    rows = [row for row in _rows(context) if row.name.partition("/")[0] in names]
    for engine in engines:
        for layout in (OURS, APPENDS, SORTED):
            kinds = ("lookup", "dashboard") if layout == OURS else ("lookup",)
            suited = [row for row in rows if row.name.startswith(kinds)]
            yield from _measure(context, engine, layout, copies[layout], suited)
    if clickhouse.is_installed():
        folder = context.rig.folder / copies[MergeTree.layout]
        yield from _measure(context, MergeTree, MergeTree.layout, folder, rows)


def at_ingest(context: Context) -> Iterator[Measurement]:
    if not clickhouse.is_installed():
        return
    context.tell(f"{MergeTree.name}, {MergeTree.layout}: ingest")
    requests, _ = copies_to_ingest(context)
    recorded = len(spans_of(context.recording))
    with (
        tempfile.TemporaryDirectory(dir=context.rig.folder) as folder,
        _start(context, MergeTree, Path(folder)) as worker,
    ):
        size = worker.call(MergeTree.bytes_for, context.recording)
        timing, seconds, rows = worker.call(MergeTree.time_insert, requests)
        memory = peak_memory(worker.pid)
    if rows != (sent := recorded * len(requests) // len(context.recording)):
        raise WrongAnswerError(f"ClickHouse stored {rows:,} spans of {sent:,}.")
    yield replace(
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
    yield _Row("lookup_warm", [ask(Engine.time_lookup, probe) for probe in probes])
    for name, true in (
        ("dashboard_service", truth.one_service),
        ("dashboard_all", truth.everything),
    ):
        yield _Row(name, [ask(Engine.time_dashboard, truth, true)] * (effort.queries + 1))
    for search in truth.searches:
        yield _Row(
            search.row_name, [ask(MergeTree.time_search, truth, search)] * (effort.queries + 1)
        )


def _start(context: Context, engine: Any, place: str | Path) -> AbstractContextManager[Worker[Any]]:
    environment = context.rig.environment("peer", context.rig.proxy.front) | engine.variables
    return run_worker(environment, engine, place)


def _measure(
    context: Context, engine: type[Engine], layout: str, place: str | Path, rows: Sequence[_Row]
) -> Iterator[Measurement]:
    with ExitStack() as stack:
        worker = None
        for row in rows:
            context.tell(f"{engine.name}, {layout}: {row.name}")
            worker = worker or stack.enter_context(_start(context, engine, place))
            measured = _sample(context, worker, row)
            memory = peak_memory(worker.pid)
            yield replace(measured, subject=engine.name, layout=layout, peak_memory_bytes=memory)
            if measured.cut_off:
                stack.close()
                worker = None


def _sample(context: Context, worker: Worker[Any], row: _Row) -> Measurement:
    proxy, seconds = context.rig.proxy, context.effort.peer_seconds
    worker.call(repr)  # Opening the table is no part of any query's time.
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
