"""Protobuf that its parsers refuse, mended so that one flaw costs no more than the span it is in.

This walks the wire format in Python, so it is used only after a parser has failed, and it descends
only into the parts that still fail.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import limits
from trace_platform.ingest.rejection import stand_in

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_DEPTH = 100  # As in the protobuf library.
# Parsing can take fifty times the bytes, so a larger message is checked a field at a time.
_LARGEST_PARSED_BYTES = 2**20
_CORRUPT_SPAN = stand_in("a span is not valid protobuf")
_CORRUPT_SCOPE_SPANS = ScopeSpans(
    spans=[stand_in("a list of spans is not valid protobuf, and counts as one span")]
)
# What takes the place of a message that is beyond repair. Any other makes its holder corrupt.
_REPLACEMENTS = {
    "Span": _CORRUPT_SPAN.SerializeToString(),
    "ScopeSpans": _CORRUPT_SCOPE_SPANS.SerializeToString(),
    "ResourceSpans": ResourceSpans(scope_spans=[_CORRUPT_SCOPE_SPANS]).SerializeToString(),
    # These two hold one corrupt attribute, for which the decoder rejects each of their spans.
    "Resource": b"\x0a\x01\xff",
    "InstrumentationScope": b"\x1a\x01\xff",
}


def repaired(data: bytes, descriptor: Any) -> bytes:
    """The message with U+FFFD for what is not UTF-8, and with stand-ins for corrupt spans.

    Raises DecodeError if its own fields cannot be told apart.
    """
    return _repaired(data, descriptor, 0, itertools.count(1))


def _repaired(data: bytes, descriptor: Any, depth: int, steps: Iterator[int]) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError("messages are nested too deeply")
    if len(data) <= _LARGEST_PARSED_BYTES:
        with contextlib.suppress(DecodeError):
            GetMessageClass(descriptor).FromString(data)
            return data
    mended = bytearray()
    copied = 0
    for number, length_at, start, end in delimited_fields(data, 0, len(data)):
        if next(steps) > limits.MAX_REPAIRED_FIELDS:
            raise InvalidInputError(
                "The request is not valid protobuf, and repairing it would take reading more "
                f"than {limits.MAX_REPAIRED_FIELDS:,} fields."
            )
        if (field := descriptor.fields_by_number.get(number)) is None:
            continue
        content = data[start:end]
        if field.type == FieldDescriptor.TYPE_STRING:
            content = content.decode(errors="replace").encode()
        elif field.message_type is not None:
            try:
                content = _repaired(content, field.message_type, depth + 1, steps)
            except DecodeError:
                if field.message_type.name not in _REPLACEMENTS:
                    raise
                content = _REPLACEMENTS[field.message_type.name]
        mended += data[copied:length_at] + _varint(len(content)) + content
        copied = end
    return bytes(mended + data[copied:])


def delimited_fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each string, bytes or message field of the message in `data[at:end]`.

    Gives its number, where its length is written, and where its content starts and ends.
    """
    while at < end:
        tag, length_at = _read_varint(data, at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _LENGTH_DELIMITED:
            size, start = _read_varint(data, length_at)
            at = start + size
        elif wire_type == _VARINT:
            at = _read_varint(data, length_at)[1]
        elif wire_type in _FIXED_SIZES:
            at = length_at + _FIXED_SIZES[wire_type]
        else:
            raise DecodeError("a field has an unknown wire type")
        if at > end or not 0 < number < 2**29:
            raise DecodeError("a field is cut short or has no valid number")
        if wire_type == _LENGTH_DELIMITED:
            yield number, length_at, start, at


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80 and number < 2**64:
            return number, at + index + 1
    raise DecodeError("a number is cut short or too long")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
