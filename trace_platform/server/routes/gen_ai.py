"""Model, agent and tool calls."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from trace_platform.derive.rollups import PERCENTILES
from trace_platform.genai.calls import CallFilter
from trace_platform.genai.spans import Conversation, GenAiSpans
from trace_platform.genai.stats import GenAiStats
from trace_platform.server.selection import End, Start, given
from trace_platform.server.service import service_of

router = APIRouter(tags=["GenAI"])

Values = Annotated[list[str] | None, Query(description="May be repeated: any one matches.")]


async def _calls(
    operation: Values = None,
    provider: Values = None,
    model: Values = None,
    agent: Values = None,
    tool: Values = None,
    error_type: Values = None,
    service: Values = None,
    entity: Values = None,
    conversation: Values = None,
    trace_id: Values = None,
    errors: bool | None = None,
    user: Values = None,
    environment: Values = None,
    exact_model: Annotated[
        list[str] | None, Query(description="Only the model that calls are grouped under.")
    ] = None,
    where: Annotated[
        list[str] | None, Query(description='Like `user.tier = "free"`; attributes are inherited.')
    ] = None,
) -> CallFilter:
    lists = {name: given(values) for name, values in locals().items() if name != "errors"}
    return CallFilter(**lists, errors=errors)


Matching = Annotated[CallFilter, Depends(_calls)]


@router.get("/v1/stats/genai", summary="Calls, errors, latency, tokens and cost")
async def gen_ai_stats(
    request: Request,
    calls: Matching,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, Query(description="Like `5m`; without it, one bucket.")] = None,
    group_by: Annotated[
        list[str] | None, Query(description="Like `agent,model` or `attribute:user.id`.")
    ] = None,
    percentile: Annotated[list[float] | None, Query(max_length=20)] = None,
    order_by: Annotated[str | None, Query(description="Like `cost_usd`; greatest first.")] = None,
    limit: Annotated[int | None, Query(description="Rows on a page; by default all.")] = None,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = GenAiStats(
        calls=calls,
        start=start,
        end=end,
        step=step or None,
        group_by=given(group_by),
        percentiles=tuple(percentile or PERCENTILES),
        order_by=order_by or None,
        limit=limit,
        cursor=cursor or None,
        allow_stale=allow_stale,
    )
    return await service_of(request).answer(request, query, explain=explain)


@router.get("/v1/genai/spans", summary="Model, agent and tool calls, newest first")
async def gen_ai_spans(
    request: Request,
    calls: Matching,
    start: Start = None,
    end: End = None,
    content: Annotated[bool, Query(description="Include messages, inputs and outputs.")] = False,
    limit: int = GenAiSpans.limit,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = GenAiSpans(
        calls=calls,
        start=start,
        end=end,
        content=content,
        limit=limit,
        cursor=cursor,
        allow_stale=allow_stale,
    )
    return await service_of(request).answer(request, query, "spans", explain=explain)


@router.get("/v1/genai/conversations/{conversation_id:path}", summary="A conversation, in order")
async def conversation(
    request: Request,
    conversation_id: str,
    start: Start = None,
    end: End = None,
    limit: int = Conversation.limit,
    cursor: str | None = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = Conversation(
        conversation_id=conversation_id,
        start=start,
        end=end,
        limit=limit,
        cursor=cursor,
        allow_stale=allow_stale,
    )
    return await service_of(request).answer(request, query, "spans", explain=explain)
