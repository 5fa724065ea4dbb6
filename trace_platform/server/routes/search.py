"""Finding traces."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from trace_platform.evaluation.scores.search import with_scores
from trace_platform.query.search.choice import search_for
from trace_platform.query.search.order import Sort
from trace_platform.query.selection import Match
from trace_platform.server.selection import End, Selected, Start, Values, given
from trace_platform.server.service import service_of
from trace_platform.spans.trace_ids import split_trace_ids

router = APIRouter(tags=["Traces"])


@router.get("/v1/traces", summary="Traces that start in a window, newest first")
async def search(
    request: Request,
    selection: Selected,
    q: Annotated[str, Query(description="TraceQL, like `{ status = error }`.")] = "",
    spans_per_set: Annotated[int, Query(description="Matching spans to return, with `q`.")] = 3,
    start: Start = None,
    end: End = None,
    match: Match = "trace",
    trace_id: Values = None,
    score: Annotated[list[str] | None, Query(description="Like `quality<0.5`.")] = None,
    by: Annotated[
        Literal["trace_start", "span_time"], Query(description="What must lie in the window.")
    ] = "trace_start",
    sort: Sort = "newest",
    limit: int = 50,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    kind = search_for(q, spans_per_set, sort, by_span_time=by == "span_time")
    query = kind(
        start=start,
        end=end,
        selection=selection,
        match=match,
        trace_ids=tuple(each for text in given(trace_id) for each in split_trace_ids(text)),
        limit=limit,
        cursor=cursor,
        allow_stale=allow_stale,
    )
    query = with_scores(query, given(score))
    return await service_of(request).answer(request, query, "traces", explain=explain)
