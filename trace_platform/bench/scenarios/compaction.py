"""Lookups among a server's small files: before, during and after their compaction."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Timing, ask
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scratch_lake import ALL_FOOTERS, NO_DATA_CACHES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads import questions
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import WrongAnswerError

_SPANS_A_FILE = 1000


def compaction(context: Context) -> Iterator[Measurement]:
    """Three scenarios, of which each leaves the lake as the next one needs it."""
    files, table = context.effort.small_files, TRACE_SPANS.name
    shape = Shape(spans=files * _SPANS_A_FILE, duration=timedelta(seconds=files), streamed=True)
    workload = context.workload(shape)
    compactor = context.maintainer
    with context.empty_site() as scratch, scratch.maintained_by(compactor):
        scratch.builder.call(LakeBuilder.begin, workload)
        scratch.builder.call(LakeBuilder.write, workload.pieces)
        truth = scratch.builder.call(LakeBuilder.truth)
        compactor.call(LakeBuilder.facts)  # It catches up now, and not while it is timed.
        deck = itertools.cycle(map(questions.lookup, truth.probes))
        with scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:

            def idle(name: str) -> Measurement:
                asked = itertools.islice(deck, context.effort.lookups // 2 + 2)
                return scratch.described(context.sample(server, asked).row(name))

            yield (before := idle("small_files"))

            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(
                    lambda: compactor.call(
                        LakeBuilder.maintain, "compact", thorough=True, table=table
                    )
                )

                def meanwhile() -> Iterator[Timing]:
                    yield ask(server, next(deck))
                    while not running.done():
                        yield ask(server, next(deck))

                meter = Meter(context.services.proxy).watch(server, meanwhile)
            took = running.result()
            figures = {"compacted_spans_per_second": truth.spans / (took.end - took.start)}
            row = meter.row("lookup_under_load", alone=False)
            yield scratch.described(replace(row, figures=figures))

            scratch.await_current(server)
            after = idle("compacted")
            if after.tables[table].files >= before.tables[table].files:
                raise WrongAnswerError("Compaction merged no files.")
            yield after
