"""A lake of LLM traffic: what it costs to derive and compact, to look up, and to chart."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.prepare import CLOSED_AFTER
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, ask_together, summarize
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scratch_lake import ALL_FOOTERS, NO_DATA_CACHES, ScratchLake, run_keeper
from trace_platform.bench.usage import cpu_seconds, peak_memory
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads import questions
from trace_platform.workloads.llm import LlmTraffic, otlp_attribute_fact
from trace_platform.workloads.llm_costs import CostTraffic
from trace_platform.workloads.questions import Question
from trace_platform.workloads.truth import Probe

_CLIENTS = 16


def llm(context: Context) -> Iterator[Measurement]:
    """Maintenance and the dashboard get new processes, so that each peak of memory is its own."""
    traffic = context.llm_traffic
    with context.empty_site() as scratch:
        yield _append(scratch, traffic)
        yield _maintain(scratch, traffic, "llm/derive", "derive")
        yield _maintain(scratch, traffic, "llm/compaction", "compact", "cluster")
        yield from _lookups(context, scratch)
        with scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
            asked = [traffic.usage.dashboard()] * (context.effort.queries + 1)
            yield scratch.described(context.sample(server, asked, untimed=1).row("llm/dashboard"))
    yield _cost_dashboard(context)


def _cost_dashboard(context: Context) -> Measurement:
    """Two weeks of calls, in a lake of their own: a million of them at the standard effort."""
    traffic = context.cost_traffic
    with context.empty_site() as scratch:
        for request in traffic.requests():
            scratch.builder.call(LakeBuilder.append, [request])
        _maintain(scratch, traffic, "llm/cost_derive", "derive", "compact", "cluster")
        with scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
            asked = [traffic.dashboard()] * (context.effort.queries + 1)
            meter = context.sample(server, asked, untimed=1)
            read = context.services.proxy.requests(f"/({TRACE_SPANS.name}|{GEN_AI_SPANS.name})/")
            figures = {"read_of_spans_and_calls_bytes": sum(each.bytes for each in read)}
            return scratch.described(replace(meter.row("llm/cost_dashboard"), figures=figures))


def lookup(probe: Probe) -> Question:
    """The trace must come back with every attribute's value."""
    return questions.lookup(probe, otlp_attribute_fact)


def probes_by_row(context: Context) -> dict[str, list[Probe]]:
    """The traces that each row of lookups asks for. Every engine gets the same."""
    rng, count = random.Random(context.options.seed), context.effort.lookups // 3 + 2
    return {
        f"llm/lookup_{kind}": rng.choices(probes, k=count)
        for kind, probes in context.llm_traffic.probes.items()
    }


def _append(scratch: ScratchLake, traffic: LlmTraffic) -> Measurement:
    """Each request is decoded and committed by itself, with no latency."""
    idle, timings, size = cpu_seconds(scratch.builder.pid), [], 0
    for request in traffic.requests():
        timings += scratch.builder.call(LakeBuilder.append, [request])
        size += len(request)
    figures = {"cpu_seconds": cpu_seconds(scratch.builder.pid) - idle, "otlp_bytes": size}
    row = summarize("llm/append", timings, [], alone=False)
    return scratch.described(replace(row, figures=figures))


def _maintain(
    scratch: ScratchLake, traffic: LlmTraffic | CostTraffic, name: str, *tasks: str
) -> Measurement:
    with run_keeper(scratch.services) as worker, scratch.maintained_by(worker, counted=True):
        worker.call(LakeBuilder.set_clock, traffic.end + CLOSED_AFTER)
        idle = cpu_seconds(worker.pid)
        scratch.services.proxy.reset()
        timing = worker.call(LakeBuilder.maintain, *tasks, thorough=True)
        row = replace(
            summarize(name, [timing], scratch.services.proxy.requests()),
            peak_memory_bytes=peak_memory(worker.pid),
            figures={"cpu_seconds": cpu_seconds(worker.pid) - idle},
        )
    return scratch.described(row)


def _lookups(context: Context, scratch: ScratchLake) -> Iterator[Measurement]:
    proxy = context.services.proxy
    rows = {name: [*map(lookup, probes)] for name, probes in probes_by_row(context).items()}
    with scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
        for name, asked in rows.items():
            meter = context.sample(server, asked)
            requests = proxy.requests()
            each = [summarize(name, [timing], requests) for timing in meter.timings]
            figures = {
                "most_requests": max(one.requests for one in each),
                "most_read_bytes": max(one.bytes for one in each),
            }
            yield scratch.described(replace(meter.row(name), figures=figures))
        mixed = [question for asked in rows.values() for question in asked]
        random.Random(context.options.seed).shuffle(mixed)
        meter = Meter(proxy).watch(server, partial(ask_together, server, mixed, _CLIENTS))
        yield scratch.described(meter.row("llm/lookup_concurrent", alone=False))
