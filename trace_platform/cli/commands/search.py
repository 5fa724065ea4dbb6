from enum import StrEnum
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


class SortChoice(StrEnum):
    newest = "newest"
    duration = "duration"


class ByChoice(StrEnum):
    trace_start = "trace_start"
    span_time = "span_time"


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
    score: Annotated[list[str] | None, typer.Option(help="Like 'quality<0.5'.")] = None,
    by: Annotated[
        ByChoice, typer.Option(help="What must lie in the window.")
    ] = ByChoice.trace_start,
    sort: Annotated[SortChoice, typer.Option(help="Newest or longest first.")] = SortChoice.newest,
    limit: Annotated[int, typer.Option(help="Traces on a page.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="From an earlier page.")] = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Find traces, newest or longest first."""
    from trace_platform.evaluation.scores.search import with_scores
    from trace_platform.query.search.choice import search_for
    from trace_platform.query.search.traces import COLUMNS

    kind = search_for(q or "", spans_per_set, sort.value, by_span_time=by is ByChoice.span_time)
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
    query = with_scores(query, score or ())
    columns = [*COLUMNS[:7], "matched"] if q and q.strip() else COLUMNS[:7]
    answer = session.show(query, "traces", as_json=as_json, columns=columns)
    if not as_json:
        remark(answer.metadata, len(answer.rows))
