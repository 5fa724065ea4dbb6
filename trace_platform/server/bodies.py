"""Reading a request's body within a limit, inflating it as it arrives."""

import asyncio
import io
import zlib
from collections.abc import Callable, Iterator

import zstandard
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from trace_platform.errors import InvalidInputError, TooLargeError

_STEP = 2**20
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
    try:
        for piece in _inflate(body, encoding):
            keep(piece)
            await asyncio.sleep(0)  # Other requests get their turn during a large one.
    except (zlib.error, zstandard.ZstdError) as error:
        raise InvalidInputError(f"The body is not valid {encoding}: {error}") from None
    return b"".join(inflated)


def _inflate(data: bytes, encoding: str) -> Iterator[bytes]:
    if encoding == "zstd":
        decompressor = zstandard.ZstdDecompressor()
        reader = decompressor.stream_reader(io.BytesIO(data), read_across_frames=True)
        yield from iter(lambda: reader.read(_STEP), b"")
        # The stream reader is silent about a frame that is cut short. The size is safe by now.
        for _ in range(_MOST_MEMBERS):
            frame = decompressor.decompressobj()
            frame.decompress(data)
            if not frame.eof:
                raise zstandard.ZstdError("it is cut short")
            if not (data := frame.unused_data):
                return
            yield b""
    else:
        for _ in range(_MOST_MEMBERS):
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            while not inflater.eof:
                piece = inflater.decompress(data, _STEP)
                data = inflater.unconsumed_tail
                if not (piece or data or inflater.eof):
                    raise zlib.error("it is cut short")
                yield piece
            if not (data := inflater.unused_data):
                return
    raise InvalidInputError(f"The body is more than {_MOST_MEMBERS} {encoding} streams in a row.")


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        f"The body is over the limit of {limit:,} bytes after decompression. Send less at a time; "
        "TRACE_PLATFORM_MAX_REQUEST_SIZE sets the limit for data."
    )
