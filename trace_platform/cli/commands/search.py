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

    query = Search(
        start=start,
        end=end,
        selection=selection,
        match=match.value,
        trace_ids=tuple(trace_id or ()),
        limit=limit,
        cursor=cursor,
        allow_stale=allow_stale,
    )
    answer = session.show(query, "traces", as_json=as_json, columns=COLUMNS[:7])
    if not as_json:
        remark(answer.metadata, len(answer.rows))
