"""OTLP's answers, which are in the request's own content type."""

from collections.abc import Mapping

from fastapi import Response
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from trace_platform.ingest.decode import IngestResult
from trace_platform.server.problems import status_headers

PROTOBUF, JSON = "application/x-protobuf", "application/json"
# Overload is UNAVAILABLE too, since that is the one code that every gRPC sender retries.
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.UNIMPLEMENTED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    429: code_pb2.UNAVAILABLE,
    503: code_pb2.UNAVAILABLE,
}


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def export_response(result: IngestResult) -> ExportTraceServiceResponse:
    response = ExportTraceServiceResponse()
    if result.rejected:
        response.partial_success.rejected_spans = result.rejected
        response.partial_success.error_message = result.reason
    return response


def rpc_status(status: int, cause: str) -> status_pb2.Status:
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    return status_pb2.Status(code=code, message=cause.encode(errors="replace").decode())


def failure(status: int, cause: str, media: str) -> Response:
    return reply(status, rpc_status(status, cause), media)


def reply(status: int, message: Message, media: str) -> Response:
    if media == JSON:
        return Response(MessageToJson(message, indent=None), status, status_headers(status), JSON)
    return Response(message.SerializeToString(), status, status_headers(status), PROTOBUF)
