"""One server with its default caches, asked everything at once, for long enough to show a leak."""

import itertools
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.prepare import DERIVE_EVERY
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Timing, ask
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scenarios.live import SPANS_PER_SECOND
from trace_platform.bench.scratch_lake import ALL_FOOTERS
from trace_platform.workloads import questions
from trace_platform.workloads.questions import Question
from trace_platform.workloads.recording import generated, restamped, span_count
from trace_platform.workloads.truth import Dashboard, Truth

_LOOKUPS_A_SECOND, _QUERIES_A_SECOND = 10, 1
_MEMORY_SAMPLES = 300


def mixed_load(context: Context) -> Iterator[Measurement]:
    """The times are those of the lookups."""
    scratch, truth, seconds = context.scratch, context.truth, context.effort.mixed_seconds
    # A day on, so that maintenance has no reason to rewrite a prepared file.
    [batch] = generated(context.options.seed + 2, 50, start_ns=(truth.end + times.DAY) * 1000)
    gap = span_count(batch) / SPANS_PER_SECOND
    lookups = itertools.cycle(map(questions.lookup, truth.probes))
    queries, copies, done = _queries(truth), itertools.count(), threading.Event()
    timings, sizes, builder = list[Timing](), list[int](), context.maintainer
    context.stop_readers()
    with (
        context.borrowed(),
        scratch.maintained_by(builder),
        scratch.server(**ALL_FOOTERS) as server,
    ):

        def send() -> None:
            copy = next(copies)
            server.send(restamped([batch], copy, int(copy * gap * 1e9))[0]).expect(200)

        def repeat(period: float, work: Callable[[], object]) -> None:
            due = time.monotonic()
            try:
                while not done.is_set():
                    work()
                    due = max(due + period, time.monotonic())
                    done.wait(due - time.monotonic())
            finally:
                done.set()

        process = psutil.Process(server.pid)
        loads: list[tuple[float, Callable[[], object]]] = [
            (1 / _LOOKUPS_A_SECOND, lambda: timings.append(ask(server, next(lookups)))),
            (1 / _QUERIES_A_SECOND, lambda: ask(server, next(queries))),
            *[(4 * gap, send)] * 4,
            (
                DERIVE_EVERY.total_seconds(),
                lambda: builder.call(
                    LakeBuilder.maintain, "derive", "compact", "index", "checkpoint"
                ),
            ),
            (seconds / _MEMORY_SAMPLES, lambda: sizes.append(process.memory_info().rss)),
        ]

        def run() -> list[Timing]:
            with ThreadPoolExecutor(len(loads)) as pool:
                running = [pool.submit(repeat, *load) for load in loads]
                try:
                    done.wait(seconds)
                finally:
                    done.set()
            for each in running:
                each.result()
            return timings

        row = Meter(context.services.proxy).watch(server, run).row("mixed_load", alone=False)
        third = max(len(sizes) // 3, 1)
        figures = {
            "seconds": seconds,
            "spans_per_second": next(copies) * span_count(batch) / seconds,
            "first_third_memory_bytes": statistics.median(sizes[:third]),
            "middle_third_memory_bytes": statistics.median(sizes[-2 * third :][:third]),
            "last_third_memory_bytes": statistics.median(sizes[-third:]),
        }
        yield scratch.described(replace(row, figures=figures))


def _queries(truth: Truth) -> Iterator[Question]:
    """Every search, and dashboards of ever new windows, which keep filling the result cache."""
    rng, edges = random.Random(0), range(truth.start, truth.end + 1, truth.step)
    for search in itertools.cycle(truth.searches):
        yield questions.search(truth, search)
        for true in (truth.everything, truth.one_service):
            start, end = sorted(rng.sample(edges, 2))
            part = {time: each for time, each in true.buckets.items() if start <= time < end}
            window = replace(truth, start=start, end=end)
            yield questions.dashboard(window, Dashboard(true.service, part))
