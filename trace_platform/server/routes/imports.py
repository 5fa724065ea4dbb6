"""Many OTLP requests in one, as the `ingest` command sends the records of files."""

import asyncio
from dataclasses import asdict

from fastapi import APIRouter, Request, Response

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.frames import split_frames
from trace_platform.server.bodies import read_body
from trace_platform.server.service import json_response, service_of

router = APIRouter(tags=["Ingest"])


@router.post(
    "/v1/import",
    summary="Send OTLP protobuf requests, each after its length, and learn what became of each",
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {}}}},
)
async def import_requests(request: Request) -> Response:
    service = service_of(request)

    async def outcome(payload: bytes) -> dict[str, object]:
        try:
            return asdict(await service.commit(payload))
        except InvalidInputError as error:
            return {"error": str(error)}

    with service.batcher.reservation() as room:
        limit = service.platform.settings.max_request_size
        payloads = split_frames(await read_body(request, limit, room.grow))
        outcomes = await asyncio.gather(*map(outcome, payloads), return_exceptions=True)
    for each in outcomes:
        if isinstance(each, BaseException):
            raise each
    return json_response({"requests": outcomes})
