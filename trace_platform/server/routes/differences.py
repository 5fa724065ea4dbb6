"""What sets slow or failed spans apart."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.query.differences import Differences
from trace_platform.server.selection import End, Selected, Start
from trace_platform.server.service import service_of

router = APIRouter(tags=["Statistics"])


@router.get("/v1/stats/differences", summary="The attribute values that set some spans apart")
async def differences(
    request: Request,
    selection: Selected,
    start: Start = None,
    end: End = None,
    select: Annotated[
        str, Query(description="A `where` condition for the spans to compare with the rest.")
    ] = Differences.select,
    limit: int = Differences.limit,
    explain: bool = False,
) -> Response:
    query = Differences(selection=selection, start=start, end=end, select=select, limit=limit)
    return await service_of(request).answer(request, query, "differences", explain=explain)
