"""One server process."""

import gc
import logging
import signal
import socket
import sys

import uvicorn

from trace_platform.errors import InvalidInputError
from trace_platform.runtime import open_platform
from trace_platform.server.app import create_app
from trace_platform.server.service import open_service
from trace_platform.settings import Settings

_DRAIN_SECONDS = 25
_log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT, after which requests in hand are finished and pins released."""
    # uvicorn raises the signal again once it has drained. That must unwind, not kill, the process.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    with (
        _bind(host, port) as listener,
        open_platform(settings, "server", writes=True) as platform,
        open_service(platform) as service,
    ):
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_keep_alive=120,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        gc.freeze()  # Otherwise each full collection walks every imported module, mid-request.
        _log.info("Serving", extra={"host": host, "port": listener.getsockname()[1]})
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InvalidInputError(f"Cannot listen on {host}:{port}: {error}") from error
    return listener
