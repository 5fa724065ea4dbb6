"""Where a server listens, and whether that is safe."""

import ipaddress
import os
import socket

from trace_platform.errors import InvalidInputError
from trace_platform.server.access import Tokens
from trace_platform.settings import Settings

DEFAULT_GRPC_PORT = 4317


def listening_address(settings: Settings, host: str) -> str:
    """The host's IP address. Raises if listening there would open the data to other machines."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = str(socket.getaddrinfo(host.strip("[]"), None, family)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"Cannot listen on {host!r}: {error}") from None
    guarded = Tokens(settings).required or ipaddress.ip_address(address).is_loopback
    if not (guarded or settings.allow_anonymous):
        raise InvalidInputError(
            f"On {host} with no tokens, anyone who can reach this machine could read and change "
            "its data. Set TRACE_PLATFORM_INGEST_TOKENS, TRACE_PLATFORM_READ_TOKENS and "
            "TRACE_PLATFORM_ADMIN_TOKENS, or pass --allow-anonymous."
        )
    return address


def listen(address: str, port: int, *, shared: bool = False) -> socket.socket:
    """With `shared`, other workers may listen on the same port."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        # Listening at once claims the port. Two servers that had only bound it would both go on.
        return socket.create_server(
            (address, port), family=family, reuse_port=shared, dualstack_ipv6=address == "::"
        )
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InvalidInputError(f"Cannot listen on {address}:{port}: {cause}") from error
