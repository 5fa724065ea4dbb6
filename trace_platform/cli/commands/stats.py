from enum import StrEnum
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_table
from trace_platform.cli.selection import (
    AllowStale,
    End,
    Filters,
    MatchChoice,
    MatchOption,
    Percentiles,
    Start,
    remark,
    with_selection,
)

app = typer.Typer()


class Subject(StrEnum):
    """What `stats` counts."""

    spans = "spans"
    traces = "traces"


@app.command()
@with_selection
def stats(
    filters: Filters,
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
    options = {**filters, "start": start, "end": end, "step": step, "allow_stale": allow_stale}
    if q:
        if group_by or percentile or subject is not Subject.spans or match is not MatchChoice.trace:
            raise typer.BadParameter("With --query, the query says what to count and group by.")
        _show_metrics(options | {"q": q}, as_json=as_json)
        return
    options |= {"group_by": group_by, "percentile": percentile}
    if subject is Subject.traces:
        options["match"] = match
    elif match is not MatchChoice.trace:
        raise typer.BadParameter("--match goes only with `stats traces`.")
    session.show(f"/v1/stats/{subject}", options, as_json=as_json)


def _show_metrics(options: Filters, *, as_json: bool) -> None:
    from trace_platform.client.metrics import sample_rows

    answer = session.ask("/v1/stats/query", options, as_json=as_json)
    if not as_json:
        print_table(rows := sample_rows(answer))
        remark(answer, len(rows))


@app.command()
@with_selection
def graph(
    filters: Filters,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, typer.Option(help="Like 5m; without it, one bucket.")] = None,
    percentile: Percentiles = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Calls, errors and latency between services."""
    options = {**filters, "start": start, "end": end, "step": step, "allow_stale": allow_stale}
    options["percentile"] = percentile
    answer = session.ask("/v1/service-graph", options, as_json=as_json)
    if not as_json:
        edges = answer["edges"]
        # An edge's TraceQL is too long for a table.
        print_table(edges, [name for edge in edges[:1] for name in edge if name != "query"])
        remark(answer, len(edges))
