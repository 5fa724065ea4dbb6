"""Tells what a file holds by its first bytes, and reads it accordingly."""

import re
from collections.abc import Iterator
from dataclasses import replace

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.files import json_files, protobuf_files, streams, tar
from trace_platform.ingest.files.records import BrokenRecord, Item, Notice, Origin
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.text import detect_encoding

MAX_LAYERS = 4
MAX_BROKEN_IN_A_ROW = 1000

_HEAD_BYTES = 2**16
# A trace file opens with keys in ASCII, which show its encoding best.
_ENCODING_SAMPLE_BYTES = 64
_OTHER_CONTAINERS = {
    "a zip archive": re.compile(rb"PK\x03\x04"),
    "bzip2 data": re.compile(rb"BZh[1-9]"),
    "xz data": re.compile(rb"\xfd7zXZ"),
}


def is_hidden(name: str) -> bool:
    """Such as the .DS_Store and ._name files that macOS adds to folders and archives."""
    return name.startswith(".")


def read_content(stream: Stream, origin: Origin, layers: int = 0) -> Iterator[Item]:
    head = stream.peek(_HEAD_BYTES)
    codec = streams.compression(head)
    if (codec or tar.is_tar(head)) and layers == MAX_LAYERS:
        yield BrokenRecord(origin, f"more than {MAX_LAYERS} layers of compression and archives")
    elif codec:
        yield from read_content(Stream(streams.decompress(stream, codec)), origin, layers + 1)
    elif tar.is_tar(head):
        yield from _read_archive(stream, origin, layers + 1)
    else:
        empty = True
        for item in _until_hopeless(_read_plain(stream, head, origin)):
            empty = False
            yield item
        if empty and not stream.damage:
            yield Notice(origin, "the file holds no spans" if head else "the file is empty")
    if stream.damage:
        yield BrokenRecord(origin, stream.damage)


def _read_archive(stream: Stream, origin: Origin, layers: int) -> Iterator[Item]:
    try:
        for name, content in tar.members(stream):
            if not is_hidden(name.rpartition("/")[2]):
                member = f"{origin.member}/{name}" if origin.member else name
                yield from read_content(content, replace(origin, member=member), layers)
    except InvalidInputError as error:
        if not stream.damage:
            yield BrokenRecord(origin, str(error))


def _read_plain(stream: Stream, head: bytes, origin: Origin) -> Iterator[Item]:
    if protobuf_files.is_framed(head):
        return protobuf_files.read_frames(stream, origin)
    if protobuf_files.is_request(head[:512]):
        return protobuf_files.read_request(stream, origin)
    for container, signature in _OTHER_CONTAINERS.items():
        if signature.match(head):
            return iter([BrokenRecord(origin, f"this is {container}: unpack it first")])
    encoding = detect_encoding(head[:_ENCODING_SAMPLE_BYTES])
    if json_files.is_json(head.decode(encoding, "replace")):
        return json_files.read_json(stream, encoding, origin)
    cause = "not a trace file: expected OTLP, or the JSON of Jaeger, Zipkin v2 or the console"
    return iter([BrokenRecord(origin, cause)])


def _until_hopeless(items: Iterator[Item]) -> Iterator[Item]:
    """A large file of something else should not be reported line by line."""
    broken = 0
    for item in items:
        broken = broken + 1 if isinstance(item, BrokenRecord) else 0
        if broken > MAX_BROKEN_IN_A_ROW:
            cause = f"{MAX_BROKEN_IN_A_ROW:,} records in a row are broken, so the rest is skipped"
            yield BrokenRecord(item.origin, cause)
            return
        yield item
