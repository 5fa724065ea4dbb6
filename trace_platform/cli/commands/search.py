from enum import StrEnum
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag
from trace_platform.cli.selection import (
    AllowStale,
    End,
    Filters,
    MatchChoice,
    MatchOption,
    Start,
    with_selection,
)

app = typer.Typer()

_COLUMNS = (
    *("trace_id", "root_service", "root_name", "start_time", "duration_ns"),
    *("span_count", "error_count"),
)


class SortChoice(StrEnum):
    """Which traces a search lists first."""

    newest = "newest"
    duration = "duration"


class ByChoice(StrEnum):
    """What must lie in the window of a search."""

    trace_start = "trace_start"
    span_time = "span_time"


@app.command()
@with_selection
def search(
    filters: Filters,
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
    options = {
        **filters,
        "q": q,
        "spans_per_set": spans_per_set,
        "start": start,
        "end": end,
        "match": match,
        "trace_id": trace_id,
        "score": score,
        "by": by,
        "sort": sort,
        "limit": limit,
        "cursor": cursor,
        "allow_stale": allow_stale,
    }
    columns = [*_COLUMNS, "matched"] if q and q.strip() else _COLUMNS
    session.show("/v1/traces", options, "traces", columns, as_json=as_json)
