"""Dashboards and the service graph."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from trace_platform.derive.rollups import PERCENTILES
from trace_platform.query.selection import Match
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.stats.traces import TraceStats
from trace_platform.server.selection import End, Selected, Start, given
from trace_platform.server.service import service_of

router = APIRouter(tags=["Statistics"])


async def _series(
    selection: Selected,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, Query(description="Like `5m`; without it, one bucket.")] = None,
    group_by: Annotated[list[str] | None, Query(description="Like `service,operation`.")] = None,
    percentile: Annotated[list[float] | None, Query(max_length=20)] = None,
    allow_stale: bool = False,
) -> dict[str, Any]:
    return {
        "selection": selection,
        "start": start,
        "end": end,
        "step": step or None,
        "group_by": given(group_by),
        "percentiles": tuple(percentile or PERCENTILES),
        "allow_stale": allow_stale,
    }


Series = Annotated[dict[str, Any], Depends(_series)]


@router.get("/v1/stats/spans", summary="Count, errors and latency of spans")
async def span_stats(request: Request, series: Series, explain: bool = False) -> Response:
    return await service_of(request).answer(request, SpanStats(**series), explain=explain)


@router.get("/v1/stats/traces", summary="Count, errors and latency of whole traces")
async def trace_stats(
    request: Request, series: Series, match: Match = "trace", explain: bool = False
) -> Response:
    return await service_of(request).answer(
        request, TraceStats(match=match, **series), explain=explain
    )


@router.get("/v1/service-graph", summary="Calls, errors and latency between services")
async def service_graph(request: Request, series: Series, explain: bool = False) -> Response:
    query = ServiceGraph(**series)
    return await service_of(request).answer(request, query, "edges", explain=explain)
