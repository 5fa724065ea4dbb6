"""OTLP over HTTP."""

import asyncio
from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from trace_platform.errors import PlatformError
from trace_platform.ingest.decode import Receipt
from trace_platform.ingest.formats import otlp_json
from trace_platform.server.bodies import read_body
from trace_platform.server.problems import retry_headers, status_of
from trace_platform.server.service import service_of

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_CODES = {
    413: code_pb2.RESOURCE_EXHAUSTED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}

router = APIRouter(tags=["Ingest"])


@router.post("/v1/traces", summary="Send spans as OTLP; answered once they are committed")
async def export(request: Request) -> Response:
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if media not in (PROTOBUF, "application/protobuf", JSON):
            raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
        receipt = await receive(request, otlp_json.to_protobuf if media == JSON else None)
    except PlatformError as error:
        return _failure(status_of(error), str(error), media)
    except HTTPException as error:
        return _failure(error.status_code, error.detail, media)
    return _reply(200, export_response(receipt), media)


async def receive(request: Request, convert: Callable[[bytes], bytes] | None) -> Receipt:
    """Commit the spans in a request's body, which `convert` first turns into OTLP protobuf."""
    service = service_of(request)
    with service.batcher.reservation() as room:
        body = await read_body(request, service.platform.settings.max_request_size, room.grow)
        if body and convert:
            body = await asyncio.to_thread(convert, body)
        return await asyncio.wrap_future(service.batcher.submit(body)) if body else Receipt(0)


def export_response(receipt: Receipt) -> ExportTraceServiceResponse:
    response = ExportTraceServiceResponse()
    if receipt.rejected:
        response.partial_success.rejected_spans = receipt.rejected
        response.partial_success.error_message = receipt.reason
    return response


def _failure(status: int, cause: str, media: str) -> Response:
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    text = cause.encode(errors="replace").decode()
    return _reply(status, status_pb2.Status(code=code, message=text), media)


def _reply(status: int, message: Message, media: str) -> Response:
    if media == JSON:
        return Response(MessageToJson(message, indent=None), status, retry_headers(status), JSON)
    return Response(message.SerializeToString(), status, retry_headers(status), PROTOBUF)
