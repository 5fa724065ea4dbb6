from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag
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
    fields |= {"group_by": tuple(group_by or ()), "allow_stale": allow_stale}
    fields |= {"percentiles": tuple(percentile)} if percentile else {}
    of_spans = subject is Subject.spans
    if of_spans and match is not MatchChoice.trace:
        raise typer.BadParameter("--match goes only with `stats traces`.")
    query = SpanStats(**fields) if of_spans else TraceStats(match=match.value, **fields)
    answer = session.show(query, as_json=as_json)
    if not as_json:
        remark(answer.metadata, len(answer.rows))


@app.command()
def graph(
    start: Start = None, end: End = None, allow_stale: AllowStale = False, as_json: JsonFlag = False
) -> None:
    """Calls, errors and latency between services."""
    from trace_platform.query.stats.graph import ServiceGraph

    query = ServiceGraph(start=start, end=end, allow_stale=allow_stale)
    answer = session.show(query, "edges", as_json=as_json)
    if not as_json:
        remark(answer.metadata, len(answer.rows))
