"""Bytes that arrive in chunks: looking ahead, and decompressing in bounded steps."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

from trace_platform.errors import InvalidInputError, TooLargeError

CHUNK_BYTES = 2**18

_GZIP = re.compile(rb"\x1f\x8b")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
# A decompressor returns all that its input holds. At each codec's best ratio, this much input
# gives at most about 16 MiB.
_STEP_BYTES = {"gzip": 16384, "deflate": 16384, "zstd": 512}
_ANY_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's


class Stream:
    """Chunks of bytes, read like a file that can look ahead.

    Damage ends the stream and is kept in `damage`, so that all before it is still read.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._buffer = bytearray()
        self.damage: str | None = None

    def peek(self, size: int) -> bytes:
        try:
            while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
                self._buffer += chunk
        except InvalidInputError as error:
            self.damage = str(error)
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        """Fewer bytes than asked for only at the end."""
        data = self.peek(size)
        del self._buffer[:size]
        return data

    def chunks(self, size: int) -> Iterator[bytes]:
        while size > 0 and (chunk := self.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield chunk

    def skip(self, size: int) -> int:
        return sum(map(len, self.chunks(size)))


def compression(head: bytes) -> str | None:
    return "gzip" if _GZIP.match(head) else "zstd" if _ZSTD.match(head) else None


def decompress(source: Stream, codec: str, most_members: float = math.inf) -> Iterator[bytes]:
    """The content of gzip, deflate or zstd data, in chunks of at most about 16 MiB.

    Reads across concatenated members, and raises InvalidInputError on damage.
    """
    zstd = zstandard.ZstdDecompressor()
    pending, members = b"", 0
    while pending or (pending := source.read(_STEP_BYTES[codec])):
        # Tapes and some uploaders pad with zeros.
        if members and not (pending := pending.lstrip(b"\0")):
            continue
        if (members := members + 1) > most_members:
            raise InvalidInputError(f"there are more than {most_members} {codec} streams in a row")
        member: Any = zstd.decompressobj() if codec == "zstd" else zlib.decompressobj(_ANY_HEADER)
        while not member.eof:
            if not (pending := pending or source.read(_STEP_BYTES[codec])):
                raise InvalidInputError(f"the {codec} data is cut short")
            try:
                chunk = member.decompress(pending)
            except (zlib.error, zstandard.ZstdError) as error:
                raise InvalidInputError(f"the {codec} data is damaged ({error})") from None
            pending = b""
            yield chunk
        pending = member.unused_data


def expand(data: bytes, limit: int) -> bytes:
    """The data decompressed, if it is compressed, and refused once it passes the limit."""
    if (codec := compression(data)) is None:
        return data
    expanded = bytearray()
    for chunk in decompress(Stream([data]), codec):
        expanded += chunk
        if len(expanded) > limit:
            raise TooLargeError(f"the {codec} data expands past the limit of {limit:,} bytes")
    return bytes(expanded)
