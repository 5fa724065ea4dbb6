"""Files of OTLP protobuf: one request, or frames that each follow a 4-byte big-endian length."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from google.protobuf.message import DecodeError

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.ingest.files import records, streams
from trace_platform.ingest.files.records import BrokenRecord, Origin, Record
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.formats import json_size, otlp_json
from trace_platform.ingest.repair import delimited_fields

# Empty frames, then a length under 144 MiB, then a request in protobuf, JSON or zstd.
_FRAMED = re.compile(rb"(?:\0{4})*[\0-\x08]...(?:\n|\{|\x28\xb5\x2f\xfd)", re.DOTALL)
# A request opens with the same byte as a blank line, but its other tags are never in text,
# and it does not start with two empty parts.
_REQUEST = re.compile(rb"\n(?!\0.\0).*[\x01-\x08\x10-\x1a]", re.DOTALL)
_RESOURCE_SPANS_HEADER = re.compile(rb"\n([\x80-\xff]{0,9}[\0-\x7f])")


def is_framed(head: bytes) -> bool:
    return _FRAMED.match(head) is not None


def is_request(head: bytes) -> bool:
    return _REQUEST.match(head) is not None


def read_frames(stream: Stream, origin: Origin) -> Iterator[Record | BrokenRecord]:
    for number in itertools.count(1):
        if not (prefix := stream.read(4)):
            return
        here = replace(origin, frame=number)
        size = int.from_bytes(prefix)
        if size > records.MAX_RECORD_BYTES:
            stream.skip(size)
            yield BrokenRecord(here, records.too_large(f"a frame of {size:,} bytes"))
            continue
        frame = stream.read(size)
        if len(prefix) < 4 or len(frame) < size:
            yield BrokenRecord(here, "the file ends in the middle of this frame")
        elif frame:
            yield _frame(frame, here)


def _frame(frame: bytes, origin: Origin) -> Record | BrokenRecord:
    """The Collector's file exporter may compress each frame, and then frames JSON too."""
    try:
        frame = streams.expand(frame, records.MAX_RECORD_BYTES)
        if frame.startswith(b"{"):
            json_size.check(frame)
            return Record(otlp_json.to_protobuf(frame), origin)
    except (InvalidInputError, TooLargeError) as error:
        return BrokenRecord(origin, str(error))
    try:
        for _ in delimited_fields(frame, 0, len(frame)):
            pass  # The decoder judges what is within.
    except DecodeError:
        return BrokenRecord(origin, "the frame is not an OTLP trace request")
    return Record(frame, origin)


def read_request(stream: Stream, origin: Origin) -> Iterator[Record | BrokenRecord]:
    """Any run of a request's ResourceSpans is itself a request, so a long one is read in parts."""
    gathered = bytearray()
    offset = 0
    while head := stream.peek(11):
        if (header := _RESOURCE_SPANS_HEADER.match(head)) is None:
            yield BrokenRecord(origin, f"not OTLP protobuf from byte {offset:,} on")
            break
        size = header.end() + sum((byte & 0x7F) << 7 * at for at, byte in enumerate(header[1]))
        part = f"the ResourceSpans at byte {offset:,}"
        offset += size
        if size > records.MAX_RECORD_BYTES:
            stream.skip(size)
            yield BrokenRecord(origin, records.too_large(part))
        elif len(data := stream.read(size)) < size:
            yield BrokenRecord(origin, f"the file ends in the middle of {part}")
        else:
            if gathered and len(gathered) + size > records.GATHER_BYTES:
                yield Record(bytes(gathered), origin)
                gathered.clear()
            gathered += data
    if gathered:
        yield Record(bytes(gathered), origin)
