"""A lake of LLM traffic: what it costs to derive and compact, to look up, and to chart."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode

from trace_platform import times
from trace_platform.bench.data.llm import STEP, USAGE, LlmTraffic, attribute_fact
from trace_platform.bench.data.truth import Probe, WrongAnswerError
from trace_platform.bench.keeper import Keeper
from trace_platform.bench.prepare import CLOSED_AFTER
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Question, ask_together, summarize
from trace_platform.bench.scenarios import questions
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.server import Reply
from trace_platform.bench.site import ALL_FOOTERS, NO_DATA_CACHES, Site, run_keeper
from trace_platform.bench.usage import cpu_seconds, peak_memory

_CLIENTS = 16


def llm(context: Context) -> Iterator[Measurement]:
    """Maintenance and the dashboard get new processes, so that each peak of memory is its own."""
    traffic = LlmTraffic(context.options.seed, context.effort.llm_calls, context.midnight)
    with context.empty_site() as site:
        yield _append(site, traffic)
        yield _maintain(site, traffic, "llm/derive", "derive")
        yield _maintain(site, traffic, "llm/compaction", "compact", "cluster")
        yield from _lookups(context, site, traffic)
        with site.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
            asked = [dashboard(traffic)] * (context.effort.queries + 1)
            yield site.described(context.sample(server, asked, untimed=1).row("llm/dashboard"))


def lookup(probe: Probe) -> Question:
    """The trace must come back with every attribute's value."""

    def fact(attribute: Any) -> str:
        return attribute_fact(attribute["key"], *attribute["value"].values())

    return questions.lookup(probe, fact)


def dashboard(traffic: LlmTraffic) -> Question:
    """Calls, errors and tokens by model, each of which must be exact."""

    def check(reply: Reply) -> None:
        answer = {
            (times.micros(datetime.fromisoformat(row["time"])), row["model"]): Counter(
                {name: row[name] for name in USAGE}
            )
            for row in reply.json()["rows"]
            if row["calls"]
        }
        for key in {*answer, *traffic.usage}:
            if (got := answer.get(key)) != (true := traffic.usage.get(key)):
                raise WrongAnswerError(f"The GenAI dashboard gave {got} for {key}, not {true}.")

    query = questions.window(traffic.start, traffic.end)
    query |= {"step": f"{STEP // times.MINUTE}m", "group_by": "model"}
    return Question(f"/v1/stats/genai?{urlencode(query)}", check)


def _append(site: Site, traffic: LlmTraffic) -> Measurement:
    """Each request is decoded and committed by itself, with no latency."""
    idle, timings, size = cpu_seconds(site.keeper.pid), [], 0
    for request in traffic.requests():
        timings += site.keeper.call(Keeper.append, [request])
        size += len(request)
    figures = {"cpu_seconds": cpu_seconds(site.keeper.pid) - idle, "otlp_bytes": size}
    row = summarize("llm/append", timings, [], alone=False)
    return site.described(replace(row, figures=figures))


def _maintain(site: Site, traffic: LlmTraffic, name: str, *tasks: str) -> Measurement:
    with run_keeper(site.rig) as worker, site.maintained_by(worker, counted=True):
        worker.call(Keeper.set_clock, traffic.end + CLOSED_AFTER)
        idle = cpu_seconds(worker.pid)
        site.rig.proxy.reset()
        timing = worker.call(Keeper.maintain, *tasks, thorough=True)
        row = replace(
            summarize(name, [timing], site.rig.proxy.requests()),
            peak_memory_bytes=peak_memory(worker.pid),
            figures={"cpu_seconds": cpu_seconds(worker.pid) - idle},
        )
    return site.described(row)


def _lookups(context: Context, site: Site, traffic: LlmTraffic) -> Iterator[Measurement]:
    rng, proxy = random.Random(context.options.seed), context.rig.proxy

    def some(probes: Sequence[Probe]) -> list[Question]:
        return [lookup(probe) for probe in rng.choices(probes, k=context.effort.lookups // 3 + 2)]

    with site.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
        for kind, probes in traffic.probes.items():
            name, meter = f"llm/lookup_{kind}", context.sample(server, some(probes))
            requests = proxy.requests()
            each = [summarize(name, [timing], requests) for timing in meter.timings]
            figures = {
                "most_requests": max(one.requests for one in each),
                "most_read_bytes": max(one.bytes for one in each),
            }
            yield site.described(replace(meter.row(name), figures=figures))
        mixed = [question for probes in traffic.probes.values() for question in some(probes)]
        rng.shuffle(mixed)
        meter = Meter(proxy).watch(server, partial(ask_together, server, mixed, _CLIENTS))
        yield site.described(meter.row("llm/lookup_concurrent", alone=False))
