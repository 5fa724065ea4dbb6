"""Finding one trace in the main lake, given only its id."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from trace_platform import times
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Timing, ask_together, elapsed, summarize
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scratch_lake import ALL_FOOTERS, NO_DATA_CACHES, NO_RESULT_CACHE
from trace_platform.bench.usage import CPU_TICK_SECONDS
from trace_platform.workloads import questions
from trace_platform.workloads.truth import Probe, WrongAnswerError

CLIENTS = 32
_CACHED_TRACES = 8
_RECENT = 12 * times.HOUR


def lookup_cold(context: Context) -> Iterator[Measurement]:
    probes = context.new_probes(context.effort.starts)
    yield from _first_lookups(
        context, "lookup_cold", probes, warmup_window="0", warmup_derived_window="0"
    )


def warmup(context: Context) -> Iterator[Measurement]:
    newest = max(probe.start for probe in context.truth.probes)
    recent = [probe for probe in context.truth.probes if probe.start >= newest - _RECENT]
    probes = recent[: context.effort.starts]
    yield from _first_lookups(context, "warmup", probes, ready_after_warmup="true")


def lookup_warm(context: Context) -> Iterator[Measurement]:
    asked = map(questions.lookup, context.new_probes(context.effort.lookups + 2))
    meter = context.sample(context.reader(), asked)
    yield context.scratch.described(replace(meter.row("lookup_warm"), figures=_rates(meter)))


def lookup_miss(context: Context) -> Iterator[Measurement]:
    rng = random.Random(context.options.seed)
    asked = (questions.miss(rng.randbytes(16).hex()) for _ in range(context.effort.lookups + 2))
    yield context.scratch.described(context.sample(context.reader(), asked).row("lookup_miss"))


def lookup_concurrent(context: Context) -> Iterator[Measurement]:
    server = context.reader()
    for clients, count in ((1, context.effort.lookups // 4), (CLIENTS, context.effort.lookups * 2)):
        probes = context.new_probes(clients + max(count, 2 * clients))
        asked = [questions.lookup(probe) for probe in probes]
        ask_together(server, asked[:clients], clients)
        meter = Meter(context.services.proxy)
        meter.watch(server, partial(ask_together, server, asked[clients:], clients))
        row = meter.row(f"lookup_concurrent/{clients}", alone=clients == 1)
        yield context.scratch.described(replace(row, figures=_rates(meter)))


def workers(context: Context) -> Iterator[Measurement]:
    """Lookups of a few traces whose bytes every worker has cached, so that only CPU limits them."""
    asked = [questions.lookup(probe) for probe in context.new_probes(_CACHED_TRACES)]
    rounds, proxy = context.effort.lookups * 4 // _CACHED_TRACES, context.services.proxy
    for count in (1, 2):
        with context.scratch.server(count, **ALL_FOOTERS, **NO_RESULT_CACHE) as server:
            ask_together(server, asked * min(rounds, CLIENTS), CLIENTS)
            meter = Meter(proxy).watch(
                server, partial(ask_together, server, asked * rounds, CLIENTS)
            )
        # The memory that a meter sees is that of one process.
        row = replace(meter.row(f"workers/{count}", alone=False), peak_memory_bytes=None)
        yield context.scratch.described(replace(row, figures=_rates(meter)))


def lookup_repeated(context: Context) -> Iterator[Measurement]:
    asked = [
        questions.lookup(probe) for probe in context.new_probes(context.effort.lookups // 10 + 1)
    ]
    meter = context.sample(context.reader(range_cache=True), asked * 11, untimed=len(asked))
    yield context.scratch.described(meter.row("lookup_repeated"))


def lookup_fallback(context: Context) -> Iterator[Measurement]:
    """The server has a schema of its own, as after the loss of Postgres's data."""
    asked = map(questions.lookup, context.new_probes(context.effort.lookups // 3 + 2))
    schema = f"{context.scratch.name}_unbounded"
    with context.scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES, postgres_schema=schema) as server:
        row = context.sample(server, asked).row("lookup_fallback")
    if row.outcomes != {"fallback": row.samples}:
        raise WrongAnswerError(f"Lookups with no bounds were counted as {row.outcomes}.")
    yield context.scratch.described(row)


def _rates(meter: Meter) -> dict[str, float]:
    count, cpu_seconds = len(meter.timings), max(meter.cpu_seconds, CPU_TICK_SECONDS)
    return {
        "lookups_per_second": count / elapsed(meter.timings),
        "lookups_per_cpu_second": count / cpu_seconds,
    }


def _first_lookups(
    context: Context, name: str, probes: Sequence[Probe], **settings: str
) -> Iterator[Measurement]:
    """Each from a new server; and, as a second row, that server's start."""
    proxy, scratch = context.services.proxy, context.scratch
    meter, starts, requests = Meter(proxy), [], []
    for probe in probes:
        proxy.reset()
        with scratch.server(**settings) as server:
            starts.append(Timing(server.launched, server.ready))
            requests += proxy.requests()
            meter.ask(server, [questions.lookup(probe)])
    yield scratch.described(meter.row(name))
    yield scratch.described(summarize(f"{name}/start", starts, requests))
