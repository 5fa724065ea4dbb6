"""Reading a file that a command is given."""

import sys

from trace_platform.cli import session
from trace_platform.errors import InvalidInputError, TooLargeError


def read_input(path: str, limit: int | None = None) -> bytes:
    """`-` is standard input. The limit is by default that of a request."""
    limit = limit or session.settings().max_request_size
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise TooLargeError(
            f"{path} is over {limit:,} bytes. Split it, or raise TRACE_PLATFORM_MAX_REQUEST_SIZE."
        )
    return data
