"""OTLP over gRPC, on the HTTP server's event loop and through the same queue."""

import asyncio
import logging
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2

from trace_platform.errors import (
    InvalidInputError,
    OverloadedError,
    PlatformError,
    UnavailableError,
)
from trace_platform.server.access import refusal
from trace_platform.server.bodies import SILENCE_SECONDS
from trace_platform.server.listening import DEFAULT_GRPC_PORT
from trace_platform.server.otlp.replies import export_response, rpc_status
from trace_platform.server.problems import RETRY_SECONDS, status_of
from trace_platform.server.service import Service
from trace_platform.telemetry import metrics

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_READ_AT_ONCE = 8
_TURN_SECONDS = 5
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_log = logging.getLogger(__name__)


class Receiver:
    """The gRPC server that takes OTLP spans.

    Make it on the loop that will run it. With no port, a busy default only leaves it idle.
    """

    def __init__(self, service: Service, host: str, port: int | None) -> None:
        self._service, settings = service, service.platform.settings
        self._reading = asyncio.Semaphore(_READ_AT_ONCE)
        # To senders the call is unary. Taking it as a stream lets us choose when to read the body.
        export: Any = grpc.stream_unary_rpc_method_handler(self._export)
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, {"Export": export})],
            options=[
                ("grpc.so_reuseport", 1 if service.siblings.count > 1 and port else 0),
                ("grpc.max_receive_message_length", min(settings.max_request_size, 2**31 - 1)),
                # Probing widens the window, and so what is buffered for calls not yet read.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ],
        )
        self.port: int | None = None
        wanted = DEFAULT_GRPC_PORT if port is None else port
        address = f"{f'[{host}]' if ':' in host else host}:{wanted}"
        try:
            self.port = self._bind(address)
        except RuntimeError:
            if port is not None:
                raise InvalidInputError(
                    f"Cannot listen for gRPC on {address}: it is in use or not allowed. "
                    "Choose another with --grpc-port."
                ) from None
            _log.warning(
                "gRPC is off: its default port is in use. Choose another with --grpc-port",
                extra={"address": address},
            )

    async def start(self) -> None:
        if self.port:
            await self._server.start()

    async def stop(self, seconds: float) -> None:
        """Calls in hand get this long to finish."""
        await self._server.stop(seconds)

    def _bind(self, address: str) -> int:
        settings = self._service.platform.settings
        if not (settings.tls_key and settings.tls_certificate):
            return self._server.add_insecure_port(address)
        pair = Path(settings.tls_key).read_bytes(), Path(settings.tls_certificate).read_bytes()
        return self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))

    async def _export(self, _: object, context: Any) -> bytes:
        metadata = dict(context.invocation_metadata() or ())
        held = self._service.tokens.scopes(metadata.get("authorization", ""))
        if "ingest" not in held:
            await _abort(context, *refusal(held, "ingest"))
        try:
            with self._service.batcher.reservation() as room:
                payload = await self._read(context)
                room.grow(len(payload))
                return export_response(await self._service.commit(payload)).SerializeToString()
        except PlatformError as error:
            await _abort(context, status_of(error), str(error))

    async def _read(self, context: Any) -> bytes:
        """A message's size is known only once it is in memory, so few are read at a time."""
        try:
            await asyncio.wait_for(self._reading.acquire(), _TURN_SECONDS)
        except TimeoutError:
            metrics.INGEST_REFUSED.labels("overloaded").inc()
            raise OverloadedError("Too many requests are arriving at once.") from None
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                message = await context.read()
        except TimeoutError:
            raise UnavailableError("The request took too long to arrive.") from None
        finally:
            self._reading.release()
        if not isinstance(message, bytes):
            raise InvalidInputError("The call held no request.")
        return message


async def _abort(context: Any, http_status: int, cause: str) -> NoReturn:
    status = rpc_status(http_status, cause[:1000])
    trailers = []
    if _CODES[status.code] is grpc.StatusCode.UNAVAILABLE:
        retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
        status.details.add().Pack(retry)
        trailers.append(("grpc-status-details-bin", status.SerializeToString()))
    await context.abort(_CODES[status.code], status.message, tuple(trailers))
    raise AssertionError("abort raises")
