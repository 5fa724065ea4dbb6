"""One trace, by its id."""

from fastapi import APIRouter, Request, Response

from trace_platform import times
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.lookup import find_trace
from trace_platform.query.render import json_bytes
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile, stage

_PROTOBUF = "application/x-protobuf"

router = APIRouter(tags=["Traces"])


@router.get(f"/v1/traces/{TRACE_ID}", summary="A trace as OTLP/JSON, or as protobuf by Accept")
async def get_trace(
    request: Request, trace_id: str, deep: bool = False, explain: bool = False
) -> Response:
    service = service_of(request)

    def work(profile: Profile) -> Response:
        trace = find_trace(service.platform.lake, trace_id, deep=deep)
        document = trace.to_otlp()
        if _PROTOBUF in request.headers.get("accept", "") and not explain:
            with stage("materialize"):
                body = otlp_json.to_protobuf(json_bytes(document))
            response = Response(body, media_type=_PROTOBUF)
        else:
            response = json_response(document, profile if explain else None)
        if trace.partial:
            response.headers["Trace-Partial"] = "true"
        if trace.searched_from:
            response.headers["Trace-Searched-From"] = times.rfc3339(trace.searched_from)
        return response

    return await service.respond("lookup", work)
