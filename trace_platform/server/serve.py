"""One server process."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from typing import TYPE_CHECKING

import uvicorn

from trace_platform.errors import InvalidInputError
from trace_platform.runtime import open_platform
from trace_platform.server.app import create_app
from trace_platform.server.listening import listen, listening_address
from trace_platform.server.service import Service, open_service
from trace_platform.server.siblings import ALONE, Siblings
from trace_platform.settings import Settings

if TYPE_CHECKING:
    from trace_platform.server.otlp.grpc_receiver import Receiver

_DRAIN_SECONDS = 25
_log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int, grpc_port: int | None = None) -> None:
    """Until SIGTERM or SIGINT, after which requests in hand are finished and pins released."""
    with listen(listening_address(settings, host), port) as listener:
        serve_on(settings, listener, grpc_port, ALONE)


def serve_on(
    settings: Settings, listener: socket.socket, grpc_port: int | None, siblings: Siblings
) -> None:
    # uvicorn raises the signal again once it has drained. That must unwind, not kill, the process.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    _check_tls(settings)
    with (
        open_platform(settings, "server", writes=True) as platform,
        open_service(platform, siblings) as service,
    ):
        host, port = listener.getsockname()[:2]
        _Server(service, host, port, grpc_port).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, service: Service, host: str, port: int, grpc_port: int | None) -> None:
        settings = service.platform.settings
        config = uvicorn.Config(
            create_app(service),
            host,
            port,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            ssl_certfile=settings.tls_certificate,
            ssl_keyfile=settings.tls_key,
        )
        super().__init__(config)
        self._service, self._grpc_port = service, grpc_port
        self._grpc: Receiver | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        role = self._service.platform.settings.server_role
        if role != "query":
            # gRPC reads this on import, and would otherwise write unstructured lines to our log.
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")
            from trace_platform.server.otlp.grpc_receiver import Receiver

            self._grpc = Receiver(self._service, self.config.host, self._grpc_port)
            await self._grpc.start()
        gc.freeze()  # Otherwise each full collection walks every imported module, mid-request.
        ports = {"port": self.config.port, "grpc_port": self._grpc and self._grpc.port}
        _log.info("Serving", extra={"host": self.config.host, **ports, "role": role})
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._service.exporter:  # It may point at this server, which is about to stop listening.
            await asyncio.to_thread(self._service.exporter.flush)
        stopping = [self._grpc.stop(_DRAIN_SECONDS)] if self._grpc else []
        await asyncio.gather(super().shutdown(sockets), *stopping)


def _check_tls(settings: Settings) -> None:
    certificate, key = settings.tls_certificate, settings.tls_key
    names = "TRACE_PLATFORM_TLS_CERTIFICATE and TRACE_PLATFORM_TLS_KEY"
    if certificate and key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InvalidInputError(
                f"{names} must be the paths of a PEM certificate and its unencrypted key: {error}"
            ) from None
    elif certificate or key:
        raise InvalidInputError(f"Set both of {names}, or neither.")
