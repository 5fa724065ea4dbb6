"""Spans over HTTP: OTLP, and Zipkin's JSON."""

import asyncio
from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request, Response

from trace_platform.errors import InvalidInputError, PlatformError
from trace_platform.ingest.decode import IngestResult
from trace_platform.ingest.formats import json_size, otlp_json, zipkin
from trace_platform.server.bodies import read_body
from trace_platform.server.otlp import replies
from trace_platform.server.otlp.replies import JSON, PROTOBUF
from trace_platform.server.parameters import FREE_FORM
from trace_platform.server.problems import status_of
from trace_platform.server.service import json_response, service_of

router = APIRouter(tags=["Ingest"])


# A stray parameter in a sender's endpoint is no reason to lose its spans.
@router.post(
    "/v1/traces",
    summary="Send spans as OTLP; answered once they are committed",
    openapi_extra=FREE_FORM,
)
@router.post(
    "/api/public/otel/v1/traces",
    summary="Send spans as OTLP, at the path that Langfuse's SDKs use",
    openapi_extra=FREE_FORM,
)
async def export(request: Request) -> Response:
    media = replies.media_type(request.headers)
    try:
        if media not in (PROTOBUF, "application/protobuf", JSON):
            raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
        result = await _receive(request, otlp_json.to_protobuf if media == JSON else None)
    except PlatformError as error:
        return replies.failure(status_of(error), str(error), media)
    except HTTPException as error:
        return replies.failure(error.status_code, error.detail, media)
    return replies.reply(200, replies.export_response(result), media)


@router.post(
    "/api/v2/spans",
    summary="Send spans as Zipkin v2 JSON; answered once they are committed",
    status_code=202,
)
async def export_zipkin(request: Request) -> Response:
    # Zipkin's own server takes any other type for JSON, and its senders rely on that.
    if replies.media_type(request.headers).endswith(("protobuf", "thrift")):
        raise HTTPException(415, "Only Zipkin's v2 JSON is read; set the sender's encoding to it.")
    result = await _receive(request, zipkin.to_protobuf)
    if not result.rejected:
        return Response(status_code=202)
    if not result.accepted:
        raise InvalidInputError(f"Every span was rejected: {result.reason}.")
    response = json_response({"rejected": result.rejected, "reason": result.reason})
    response.status_code = 202
    return response


async def _receive(request: Request, convert: Callable[[bytes], bytes] | None) -> IngestResult:
    """Commit the spans in a request's body, which `convert` first turns into OTLP protobuf."""
    service = service_of(request)
    with service.batcher.reservation() as room:
        body = await read_body(request, service.platform.settings.max_request_size, room.grow)
        if body and convert:
            body = await asyncio.to_thread(_from_json, body, convert)
            room.grow(max(len(body) - room.size, 0))
        return await service.commit(body)


def _from_json(body: bytes, convert: Callable[[bytes], bytes]) -> bytes:
    json_size.check(body)
    return convert(body)
