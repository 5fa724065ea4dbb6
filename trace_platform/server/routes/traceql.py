"""Time series by TraceQL."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.query.traceql.metrics.query import TraceQLMetrics
from trace_platform.server.selection import End, Selected, Start
from trace_platform.server.service import service_of

router = APIRouter(tags=["Statistics"])


@router.get("/v1/stats/query", summary="Time series from a TraceQL metrics query")
async def metrics(
    request: Request,
    q: Annotated[str, Query(description="Like `{ status = error } | rate() by (name)`.")],
    selection: Selected,
    start: Start = None,
    end: End = None,
    step: Annotated[
        str | None, Query(description="Like `5m`, or `auto`; without it, one step.")
    ] = None,
    exemplars: int = 0,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = TraceQLMetrics(
        q=q,
        start=start,
        end=end,
        step=step or None,
        selection=selection,
        exemplars=exemplars,
        allow_stale=allow_stale,
    )
    return await service_of(request).answer(request, query, "series", explain=explain)
