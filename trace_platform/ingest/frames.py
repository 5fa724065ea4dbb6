"""Protobuf requests in a row, each after its length, as the Collector's file exporter writes."""

from trace_platform.errors import InvalidInputError, TooLargeError

MAX_FRAMES = 10_000
_LENGTH_BYTES = 4


def framed(payload: bytes) -> bytes:
    return len(payload).to_bytes(_LENGTH_BYTES) + payload


def split_frames(body: bytes) -> list[bytes]:
    payloads: list[bytes] = []
    end = 0
    while end < len(body):
        if len(payloads) == MAX_FRAMES:
            raise TooLargeError(f"A body has at most {MAX_FRAMES:,} frames.")
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(body[end:start])
        if end > len(body):
            raise InvalidInputError(
                f"Frame {len(payloads) + 1} is cut short. Each frame is its length in "
                f"{_LENGTH_BYTES} big-endian bytes, and then that many bytes."
            )
        payloads.append(body[start:end])
    return payloads
