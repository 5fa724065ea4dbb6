"""Dashboards and searches over the whole of the main lake."""

from collections.abc import Iterator
from dataclasses import replace

from trace_platform.bench.results import Measurement
from trace_platform.bench.scenarios.context import Context
from trace_platform.workloads import questions


def dashboard_service(context: Context) -> Iterator[Measurement]:
    true = context.truth.one_service
    question = questions.dashboard(context.truth, true)
    yield context.repeat("dashboard_service", question, f"service {true.service}")


def dashboard_all(context: Context) -> Iterator[Measurement]:
    yield context.repeat(
        "dashboard_all", questions.dashboard(context.truth, context.truth.everything)
    )


def search(context: Context) -> Iterator[Measurement]:
    for true in (*context.truth.searches, *context.truth.unforeseen_searches):
        condition = ", ".join(filter(None, (true.key, true.value)))
        row = context.repeat(true.row_name, questions.search(context.truth, true), condition)
        variety = {"distinct_values": true.distinct_values} if true.distinct_values else {}
        yield replace(row, figures={"matching_traces": true.matches, **variety})
