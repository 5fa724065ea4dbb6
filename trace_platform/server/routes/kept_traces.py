"""Keeping single traces beyond their retention."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform import times
from trace_platform.lake import Lake
from trace_platform.maintenance.retention import kept_traces
from trace_platform.maintenance.retention.kept_traces import Keeping
from trace_platform.query.render import json_rows
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile

router = APIRouter(prefix="/v1/kept-traces", tags=["Traces"])

Period = Annotated[
    str | None, Query(alias="for", description="Like `30d`; without it, until it is released.")
]


@router.get("", summary="The traces that are kept by id, the latest request first")
async def list_kept_traces(request: Request) -> Response:
    service = service_of(request)

    def work(_: Profile) -> Response:
        return json_response({"traces": json_rows(kept_traces.kept_traces(service.platform.lake))})

    return await service.respond("records", work, request)


@router.get(f"/{TRACE_ID}", summary="Whether a trace is kept by id")
async def get_keeping(request: Request, trace_id: str) -> Response:
    return await _answer(request, lambda lake: kept_traces.keeping(lake, trace_id), request)


@router.put(f"/{TRACE_ID}", summary="Keep a trace beyond its retention")
async def keep_trace(request: Request, trace_id: str, period: Period = None) -> Response:
    length = None if period is None else times.parse_duration(period)
    return await _answer(request, lambda lake: kept_traces.keep(lake, trace_id, length))


@router.delete(f"/{TRACE_ID}", summary="Leave a trace to retention and its rules again")
async def release_trace(request: Request, trace_id: str) -> Response:
    return await _answer(request, lambda lake: kept_traces.release(lake, trace_id))


async def _answer(
    request: Request, work: Callable[[Lake], Keeping], caller: Request | None = None
) -> Response:
    service = service_of(request)
    return await service.respond(
        "records", lambda _: json_response(asdict(work(service.platform.lake))), caller
    )
