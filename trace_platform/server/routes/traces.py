"""One trace, by its id."""

from fastapi import APIRouter, Request, Response

from trace_platform import times
from trace_platform.query.traces.lookup import find_trace
from trace_platform.query.traces.otlp_protobuf import traces_data
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.responses import PiecewiseResponse
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile

_PROTOBUF = "application/x-protobuf"

router = APIRouter(tags=["Traces"])


@router.get(f"/v1/traces/{TRACE_ID}", summary="A trace as OTLP/JSON, or as protobuf by Accept")
async def get_trace(
    request: Request, trace_id: str, deep: bool = False, explain: bool = False
) -> Response:
    service = service_of(request)

    def work(profile: Profile) -> Response:
        with service.platform.engine.looking_up():
            trace = find_trace(
                service.platform.lake.catalog, service.platform.lake.spans, trace_id, deep=deep
            )
            if _PROTOBUF in request.headers.get("accept", "") and not explain:
                response: Response = PiecewiseResponse(traces_data(trace), _PROTOBUF)
            else:
                response = json_response(trace.to_written_otlp(), profile if explain else None)
        if trace.partial:
            response.headers["Trace-Partial"] = "true"
        if trace.searched_from:
            response.headers["Trace-Searched-From"] = times.rfc3339(trace.searched_from)
        return response

    return await service.respond("lookup", work, request)
