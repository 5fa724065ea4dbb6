"""The outbox for evaluators."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.evaluation.dispatch.acknowledge import Pair, acknowledge, read_pairs
from trace_platform.evaluation.dispatch.pending import Pending
from trace_platform.evaluation.dispatch.states import TraceEntities
from trace_platform.server.bodies import read_body
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.selection import Start, given
from trace_platform.server.service import json_response, service_of

router = APIRouter(prefix="/v1/dispatch", tags=["Evaluation"])

_LARGEST_BODY = 16 * 2**20
_PAIRS = {
    "type": "object",
    "required": ["pairs"],
    "properties": {"pairs": {"type": "array", "items": Pair.model_json_schema()}},
}


@router.get("/pending", summary="Quiet traces that await evaluation, oldest first")
async def pending(
    request: Request,
    entity: Annotated[list[str] | None, Query(description="May be repeated.")] = None,
    start: Start = None,
    limit: int = Pending.limit,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = Pending(
        entities=given(entity), start=start, limit=limit, cursor=cursor, allow_stale=allow_stale
    )
    return await service_of(request).answer(request, query, "pairs", explain=explain)


@router.post(
    "/ack",
    summary="Acknowledge pairs; doing so again changes nothing",
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": _PAIRS}}}
    },
)
async def ack(request: Request) -> Response:
    service, body = service_of(request), await read_body(request, _LARGEST_BODY)
    return await service.respond(
        "records",
        lambda _: json_response(asdict(acknowledge(service.platform.engine, read_pairs(body)))),
    )


@router.get(f"/traces/{TRACE_ID}", summary="The entities that a trace belongs to")
async def trace_entities(
    request: Request,
    trace_id: str,
    entity: Annotated[str | None, Query(description="Adds `belongs` to the answer.")] = None,
    explain: bool = False,
) -> Response:
    query = TraceEntities(trace_id=trace_id, entity=entity or None)
    return await service_of(request).answer(request, query, "entities", explain=explain)
