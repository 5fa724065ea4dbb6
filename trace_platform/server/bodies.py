"""Reading a request's body within a limit, inflating it as it arrives."""

import asyncio
import time
from collections.abc import Callable

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.ingest.files import streams

_TURN_SECONDS = 0.002
SILENCE_SECONDS = 30
_MOST_MEMBERS = 100
_ENCODINGS = ("identity", "gzip", "deflate", "zstd")


async def read_body(
    request: Request, limit: int, reserve: Callable[[int], None] = lambda size: None
) -> bytes:
    """`reserve` hears of each piece before it is kept, and may raise to refuse the request."""
    encoding = request.headers.get("content-encoding", "identity").strip().lower() or "identity"
    if encoding not in _ENCODINGS:
        raise HTTPException(415, f"Content-Encoding must be one of {', '.join(_ENCODINGS)}.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large(limit)

    def collector() -> tuple[list[bytes], Callable[[bytes], None]]:
        pieces, size = list[bytes](), 0

        def keep(piece: bytes) -> None:
            nonlocal size
            if (size := size + len(piece)) > limit:
                raise too_large(limit)
            reserve(len(piece))
            pieces.append(piece)

        return pieces, keep

    received, keep = collector()
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as deadline:
            async for chunk in request.stream():
                keep(chunk)
                deadline.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
    except (ClientDisconnect, TimeoutError):
        raise InvalidInputError("The body stopped arriving before its end.") from None
    body = b"".join(received)
    if encoding == "identity" or not body:
        return body

    inflated, keep = collector()
    turn_ends = time.monotonic() + _TURN_SECONDS
    try:
        for piece in streams.decompress(streams.Stream([body]), encoding, _MOST_MEMBERS):
            keep(piece)
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)  # Other requests get their turn during a large one.
                turn_ends = time.monotonic() + _TURN_SECONDS
    except InvalidInputError as error:
        raise InvalidInputError(f"The body is not valid {encoding}: {error}.") from None
    return b"".join(inflated)


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        f"The body is over the limit of {limit:,} bytes after decompression. Send less at a time; "
        "TRACE_PLATFORM_MAX_REQUEST_SIZE sets the limit for data."
    )
