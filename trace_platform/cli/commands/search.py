from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag
from trace_platform.cli.selection import (
    AllowStale,
    End,
    MatchChoice,
    MatchOption,
    Start,
    remark,
    with_selection,
)

if TYPE_CHECKING:
    from trace_platform.query.selection import Selection

app = typer.Typer()


@app.command()
@with_selection
def search(
    selection: "Selection",
    q: Annotated[
        str | None, typer.Option("--query", "-q", help="TraceQL, like '{ status = error }'.")
    ] = None,
    spans_per_set: Annotated[int, typer.Option(help="Matching spans in --query's JSON.")] = 3,
    start: Start = None,
    end: End = None,
    match: MatchOption = MatchChoice.trace,
    trace_id: Annotated[list[str] | None, typer.Option(help="Only these traces.")] = None,
    limit: Annotated[int, typer.Option(help="Traces on a page.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="From an earlier page.")] = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Find traces, newest first."""
    from trace_platform.query.search.traces import COLUMNS, Search
    from trace_platform.query.traceql.search import TraceQLSearch

    kind = partial(TraceQLSearch, q=q, spans_per_set=spans_per_set) if q else Search
    query = kind(
        start=start,
        end=end,
        selection=selection,
        match=match.value,
        trace_ids=tuple(trace_id or ()),
        limit=limit,
        cursor=cursor,
        allow_stale=allow_stale,
    )
    columns = [*COLUMNS[:7], "matched"] if q else COLUMNS[:7]
    answer = session.show(query, "traces", as_json=as_json, columns=columns)
    if not as_json:
        remark(answer.metadata, len(answer.rows))
