from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_table
from trace_platform.cli.selection import (
    AllowStale,
    End,
    MatchChoice,
    MatchOption,
    Percentiles,
    Start,
    remark,
    with_selection,
)

if TYPE_CHECKING:
    from trace_platform.query.selection import Selection

app = typer.Typer()


class Subject(StrEnum):
    spans = "spans"
    traces = "traces"


@app.command()
@with_selection
def stats(
    selection: "Selection",
    subject: Annotated[Subject, typer.Argument(help="What to count.")] = Subject.spans,
    q: Annotated[
        str | None, typer.Option("--query", "-q", help="TraceQL, like '{ } | rate() by (name)'.")
    ] = None,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, typer.Option(help="Like 5m; without it, one bucket.")] = None,
    group_by: Annotated[list[str] | None, typer.Option(help="Like service,operation.")] = None,
    percentile: Percentiles = None,
    match: MatchOption = MatchChoice.trace,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Count, errors and latency of spans or of whole traces."""
    from trace_platform.query.stats.spans import SpanStats
    from trace_platform.query.stats.traces import TraceStats

    fields: dict[str, Any] = {"start": start, "end": end, "step": step, "selection": selection}
    fields |= {"allow_stale": allow_stale}
    if q:
        if group_by or percentile or subject is not Subject.spans or match is not MatchChoice.trace:
            raise typer.BadParameter("With --query, the query says what to count and group by.")
        _show_metrics(q, fields, as_json=as_json)
        return
    fields |= {"group_by": tuple(group_by or ())}
    fields |= {"percentiles": tuple(percentile)} if percentile else {}
    of_spans = subject is Subject.spans
    if of_spans and match is not MatchChoice.trace:
        raise typer.BadParameter("--match goes only with `stats traces`.")
    query = SpanStats(**fields) if of_spans else TraceStats(match=match.value, **fields)
    answer = session.show(query, as_json=as_json)
    if not as_json:
        remark(answer.metadata, len(answer.rows))


def _show_metrics(q: str, fields: dict[str, Any], *, as_json: bool) -> None:
    from trace_platform.query.traceql.metrics.query import TraceQLMetrics, sample_rows

    query = TraceQLMetrics(q=q, **fields)
    if as_json:
        session.show(query, "series", as_json=True)
        return
    with session.platform() as platform:
        answer = platform.engine.run(query)
    print_table(rows := sample_rows(answer))
    remark(answer.metadata, len(rows))


@app.command()
@with_selection
def graph(
    selection: "Selection",
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, typer.Option(help="Like 5m; without it, one bucket.")] = None,
    percentile: Percentiles = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Calls, errors and latency between services."""
    from trace_platform.query.stats.graph import ServiceGraph

    fields: dict[str, Any] = {"start": start, "end": end, "step": step, "selection": selection}
    fields |= {"percentiles": tuple(percentile)} if percentile else {}
    query = ServiceGraph(allow_stale=allow_stale, **fields)
    answer = session.show(query, "edges", as_json=as_json)
    if not as_json:
        remark(answer.metadata, len(answer.rows))
