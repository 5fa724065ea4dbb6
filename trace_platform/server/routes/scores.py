"""Scores of traces, spans and conversations."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.evaluation.scores import saving
from trace_platform.evaluation.scores.queries import Scores
from trace_platform.evaluation.scores.records import Score, read_scores
from trace_platform.evaluation.scores.stats import ScoreStats
from trace_platform.server.bodies import read_body
from trace_platform.server.selection import End, Start, Values, given
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile

router = APIRouter(tags=["Evaluation"])

_BODY = {
    "type": "object",
    "required": ["scores"],
    "properties": {"scores": {"type": "array", "items": Score.model_json_schema()}},
}


@router.post(
    "/v1/scores",
    summary="Save scores, each in place of any that has its id",
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}
    },
)
async def save_scores(request: Request) -> Response:
    service = service_of(request)
    lake = service.platform.lake
    with service.batcher.reservation() as room:
        body = await read_body(request, lake.settings.max_request_size, room.grow)

        def work(_: Profile) -> Response:
            return json_response(asdict(saving.save(lake.catalog, lake.scanner, read_scores(body))))

        return await service.respond("records", work)


@router.get("/v1/scores", summary="Scores, those that were sent last first")
async def list_scores(
    request: Request,
    name: Values = None,
    trace_id: Values = None,
    conversation: Values = None,
    limit: int = Scores.limit,
    cursor: str | None = None,
    explain: bool = False,
) -> Response:
    query = Scores(
        names=given(name),
        trace_ids=given(trace_id),
        conversations=given(conversation),
        limit=limit,
        cursor=cursor,
    )
    return await service_of(request).answer(request, query, "scores", explain=explain)


@router.delete("/v1/scores", summary="Delete scores by their ids")
async def delete_scores(
    request: Request, ids: Annotated[list[str] | None, Query(alias="id")] = None
) -> Response:
    service = service_of(request)
    lake = service.platform.lake
    return await service.respond(
        "records",
        lambda _: json_response({"deleted": saving.delete(lake.catalog, lake.scanner, given(ids))}),
    )


@router.get("/v1/stats/scores", summary="Count and mean of scores, by their traces' time")
async def score_stats(
    request: Request,
    name: Values = None,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, Query(description="Like `1h`; without it, one bucket.")] = None,
    group_by: Annotated[list[str] | None, Query(description="Like `model,version`.")] = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = ScoreStats(
        names=given(name),
        start=start,
        end=end,
        step=step or None,
        group_by=given(group_by),
        allow_stale=allow_stale,
    )
    return await service_of(request).answer(request, query, explain=explain)
