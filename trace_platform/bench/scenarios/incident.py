"""The questions of an incident: before the index covers the spans, and after it does."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, ask, summarize, timed, within
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.scratch_lake import ALL_FOOTERS, NO_DATA_CACHES, ScratchLake
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.incident.questions import IncidentQuestion, incident_questions
from trace_platform.workloads.questions import Question

_UNTIMED = 2
"""The first requests of a row fill the server's cache of footers."""
_ROWS_PER_TIME_LIMIT = 6
"""There are many rows, so this many share the time that one row of another scenario has."""


def questions(context: Context) -> Iterator[Measurement]:
    lake = context.incident_lake
    scratch, filled = lake.open(context.open_lake)
    asked, spans = list(incident_questions(lake.copies)), lake.copies.span_count
    indexed_early = scratch.builder.call(LakeBuilder.facts)[ATTRIBUTE_INDEX.name].files
    yield from _ask_us(context, scratch, asked, "questions/unindexed")

    context.tell("questions: index")
    timing, seconds = timed(lambda: scratch.cpu_of("index"))
    spent = {**filled.cpu_seconds, "index": seconds}
    tables = scratch.builder.call(LakeBuilder.facts)
    span_bytes, index_bytes = (tables[each.name].bytes for each in (TRACE_SPANS, ATTRIBUTE_INDEX))
    figures = {
        "spans": spans,
        **{f"{step}_cpu_microseconds_per_span": each / spans * 1e6 for step, each in spent.items()},
        "total_cpu_microseconds_per_span": sum(spent.values()) / spans * 1e6,
        "index_files_before_indexing": indexed_early,
        "index_bytes_per_span": index_bytes / spans,
        "bytes_per_span": (span_bytes + index_bytes) / spans,
        "all_tables_bytes_per_span": sum(table.bytes for table in tables.values()) / spans,
    }
    row = summarize("questions/storing", [timing], [], alone=False)
    yield scratch.described(replace(row, figures=figures), "the time is that of indexing")
    yield from _ask_us(context, scratch, asked, "questions")


def _ask_us(
    context: Context, scratch: ScratchLake, asked: Sequence[IncidentQuestion], prefix: str
) -> Iterator[Measurement]:
    spans = context.incident_lake.copies.span_count
    with scratch.server(**ALL_FOOTERS, **NO_DATA_CACHES) as server:
        for question in asked:
            context.tell(name := f"{prefix}/{question.name}")
            untimed, samples = _turns(context, question.ours)
            for each in untimed:
                ask(server, each)
            meter = Meter(context.services.proxy).ask(server, samples)
            row = meter.row(name)
            figures = {"cpu_microseconds_per_span": meter.cpu_seconds / row.samples / spans * 1e6}
            yield scratch.described(replace(row, figures=figures), question.text)


def _turns(
    context: Context, requests: Sequence[Question]
) -> tuple[list[Question], Iterator[Question]]:
    """The requests that are not timed, and those that are."""
    turns, effort = itertools.cycle(requests), context.effort
    untimed = list(itertools.islice(turns, _UNTIMED))
    samples = itertools.islice(turns, effort.queries)
    return untimed, within(effort.row_seconds / _ROWS_PER_TIME_LIMIT, samples)
