"""Tempo's turn: it is sent the spans of each lake that the run measured, and asked the same."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from trace_platform.bench.peers import tempo
from trace_platform.bench.peers.engine import LONGEST_QUERY_SECONDS
from trace_platform.bench.peers.tempo_buckets import FilledBucket, TempoInput, filled_bucket
from trace_platform.bench.prepare import identity_of
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, summarize, timed, within
from trace_platform.bench.scenarios import llm
from trace_platform.bench.scenarios.beside_peers import ON_THE_LAKE
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.usage import peak_memory
from trace_platform.workloads import tempo_questions
from trace_platform.workloads.incident.questions import incident_questions
from trace_platform.workloads.llm import LlmTraffic, otlp_attribute_fact
from trace_platform.workloads.llm_costs import CostTraffic
from trace_platform.workloads.questions import Question
from trace_platform.workloads.truth import WrongAnswerError

SCENARIOS = (*ON_THE_LAKE, "questions", "llm")

Rows = Mapping[str, Sequence[Question]]
"""By the row's name. Its questions are asked in turn, and then again."""


def measure_tempo(context: Context, names: Collection[str], binary: Path) -> Iterator[Measurement]:
    """A wrong answer of Tempo's does not end the run: its row says so."""
    turn = _Turn(context, binary)
    if any(name in names for name in ON_THE_LAKE):
        yield from turn.main_lake(names)
    if "questions" in names:
        yield from turn.incident()
    if "llm" in names:
        yield from turn.llm()


class _Turn:
    def __init__(self, context: Context, binary: Path) -> None:
        self._context, self._binary = context, binary

    def main_lake(self, names: Collection[str]) -> Iterator[Measurement]:
        context, truth = self._context, self._context.truth
        workload = replace(context.workload(context.options.scale.shape), end=truth.end)
        probes = context.new_probes(context.effort.lookups)
        rows = {
            "lookup_warm": [tempo_questions.lookup(probe) for probe in probes],
            "dashboard_service": [tempo_questions.dashboard(truth, truth.one_service)],
            "dashboard_all": [tempo_questions.dashboard(truth, truth.everything)],
            **{
                true.row_name: [tempo_questions.search(truth, true)]
                for true in (*truth.searches, *truth.unforeseen_searches)
            },
        }
        spans = TempoInput(f"{identity_of(workload)} {truth.end}", workload.requests, truth.traces)
        chosen = {name: row for name, row in rows.items() if name.partition("/")[0] in names}
        return self._ask(self._fill(spans), chosen)

    def incident(self) -> Iterator[Measurement]:
        lake = self._context.incident_lake
        copies = lake.copies
        bucket = self._fill(TempoInput(lake.identity, copies.all_requests, copies.trace_count))
        rows = {f"questions/{each.name}": each.tempos for each in incident_questions(copies)}
        yield from self._ask(bucket, rows)
        figures = {
            "total_cpu_microseconds_per_span": bucket.cpu_seconds / copies.span_count * 1e6,
            "bytes_per_span": bucket.bytes / copies.span_count,
        }
        untimed_row = summarize("questions/storing", [Timing(0, 0)], [], alone=False)
        yield replace(untimed_row, subject=tempo.NAME, layout=bucket.layout, figures=figures)

    def llm(self) -> Iterator[Measurement]:
        def fill(traffic: LlmTraffic | CostTraffic) -> FilledBucket:
            return self._fill(TempoInput(traffic.identity, traffic.requests, traffic.trace_count))

        chats, costs = self._context.llm_traffic, self._context.cost_traffic
        rows = {
            name: [tempo_questions.lookup(probe, otlp_attribute_fact) for probe in probes]
            for name, probes in llm.probes_by_row(self._context).items()
        }
        rows["llm/dashboard"] = [tempo_questions.input_tokens(chats.usage)]
        yield from self._ask(fill(chats), rows)
        cost = tempo_questions.input_tokens(costs.usage)
        yield from self._ask(fill(costs), {"llm/cost_dashboard": [cost]})

    def _fill(self, spans: TempoInput) -> FilledBucket:
        return filled_bucket(self._context.services, self._binary, spans, self._context.tell)

    def _ask(self, bucket: FilledBucket, rows: Rows) -> Iterator[Measurement]:
        services, tell = self._context.services, self._context.tell
        tell("starting Tempo with an empty disk")
        store = services.proxy.front
        with tempo.run_tempo(self._binary, store, bucket.name, services.folder) as running:
            running.await_blocks()
            for name, asked in rows.items():
                tell(f"{tempo.NAME}: {name}")
                turns = itertools.cycle(asked)
                # The first round fills its caches of blooms and footers, and is not reported.
                row = self._sample(running, name, turns)
                row = row if row.cut_off else self._sample(running, name, turns)
                memory = peak_memory(running.pid)
                yield replace(
                    row, subject=tempo.NAME, layout=bucket.layout, peak_memory_bytes=memory
                )

    def _sample(self, running: tempo.Tempo, name: str, turns: Iterator[Question]) -> Measurement:
        proxy, effort = self._context.services.proxy, self._context.effort
        proxy.reset()
        timings, note = [], ""
        for each in within(effort.peer_seconds, itertools.islice(turns, effort.queries), fewest=1):
            timing, reply = timed(partial(running.api.get, each.target))
            if timing.end - timing.start >= LONGEST_QUERY_SECONDS:
                return replace(summarize(name, [timing], proxy.requests()), cut_off=True)
            timings.append(timing)
            reply.expect(200)
            try:
                each.check(reply)
            except WrongAnswerError as error:
                note = f"differed from the true answer: {str(error)[:160]}"
        return replace(summarize(name, timings, proxy.requests()), note=note)
