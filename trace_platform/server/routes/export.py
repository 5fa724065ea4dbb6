"""Many whole traces, by their ids."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Body, Request, Response

from trace_platform.query.render import json_bytes
from trace_platform.query.traces.export import MAX_TRACES, requests_of
from trace_platform.query.traces.many import find_traces
from trace_platform.server.service import json_response, service_of
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.telemetry.profile import Profile

router = APIRouter(tags=["Traces"])


@router.post("/v1/export", summary="Whole traces as OTLP/JSON requests, one or more for each")
async def export_traces(
    request: Request, trace_ids: Annotated[list[str], Body(embed=True, max_length=MAX_TRACES)]
) -> Response:
    service = service_of(request)
    engine = service.platform.engine

    def work(_: Profile) -> Response:
        wanted = [*map(parse_trace_id, trace_ids)]
        with engine.looking_up():
            traces = find_traces(engine, wanted)
            return json_response(
                {
                    "requests": [orjson.Fragment(json_bytes(each)) for each in requests_of(traces)],
                    "traces": len(traces),
                    "spans": sum(len(trace.spans) for trace in traces),
                    "missing": sorted({*wanted} - {trace.trace_id for trace in traces}),
                }
            )

    return await service.respond("search", work, request)
