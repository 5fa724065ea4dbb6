"""Finding traces."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Match
from trace_platform.query.traceql.search import TraceQLSearch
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
    limit: int = 50,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    kind = partial(TraceQLSearch, q=q, spans_per_set=spans_per_set) if q.strip() else Search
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
    return await service_of(request).answer(request, query, "traces", explain=explain)
