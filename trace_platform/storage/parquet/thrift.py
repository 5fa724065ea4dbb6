"""Cuts a Parquet footer into its row groups, so that it can be kept and parsed in small pieces.

Parsed, a footer takes about ten times its stored size, and parsing a whole one costs more than
the rest of a lookup. Footers are in Thrift's compact protocol.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_STRUCT = 12
_ROW_GROUPS_FIELD = 4
_SIGNATURE_BYTES = 8


@dataclass(frozen=True, slots=True)
class SplitFooter:
    """Holds a footer so that any choice of its row groups can be parsed without the rest."""

    head: bytes
    groups: Sequence[bytes]
    tail: bytes

    def join(self, chosen: Sequence[int]) -> bytes:
        """The end of a Parquet file that has only these row groups."""
        count = bytes([0xF0 | _STRUCT]) + _encode_varint(len(chosen))
        body = b"".join([self.head, count, *(self.groups[index] for index in chosen), self.tail])
        return b"PAR1" + body + len(body).to_bytes(4, "little") + b"PAR1"


@dataclass(frozen=True, slots=True)
class Chunk:
    """What a footer says of the size of one leaf column in one row group."""

    physical_type: int
    values: int
    uncompressed_bytes: int
    unencoded_bytes: int | None
    """The length of all its byte arrays, repeated ones included. pyarrow writes but hides it."""


@dataclass(frozen=True, slots=True)
class Page:
    """What a page's header says. `start` and `end` bound its body."""

    kind: int
    encoding: int | None
    """Of a data page's values."""
    start: int
    end: int
    uncompressed_bytes: int


def page_at(chunk: bytes | memoryview, at: int) -> Page:
    start, header = _integers(chunk, at)
    encoding = header[5][2] if 5 in header else header.get(8, {}).get(4)
    return Page(header[1], encoding, start, start + header[3], header[2])


def chunks(group: bytes) -> Iterator[Chunk]:
    """The column chunks of a serialized RowGroup. Field numbers are those of parquet.thrift."""
    at, count, _ = _list(group, 1)
    for _ in range(count):
        at, chunk = _integers(group, at)
        metadata = chunk[3]
        yield Chunk(metadata[1], metadata[5], metadata[6], metadata.get(16, {}).get(1))


def _integers(data: bytes | memoryview, at: int) -> tuple[int, dict[int, Any]]:
    """The position after a struct, and its unsigned integers and inner structs by field number."""
    fields: dict[int, Any] = {}
    number = 0
    while data[at]:
        at, number, kind = _field(data, at, number)
        if kind in (_I32, _I64):
            at, zigzag = read_varint(data, at)
            fields[number] = zigzag >> 1
        elif kind == _STRUCT:
            at, fields[number] = _integers(data, at)
        else:
            at = _skip(data, at, kind)
    return at + 1, fields


def split(footer: bytes) -> SplitFooter:
    """Cut up a serialized FileMetaData."""
    at, number = 0, 0
    while True:
        at, number, kind = _field(footer, at, number)
        if number == _ROW_GROUPS_FIELD:
            break
        at = _skip(footer, at, kind)
    first, count, _ = _list(footer, at)
    # Row groups all open with the same bytes, and finding those is far quicker than walking each.
    # If they turn up exactly once a group, they are the boundaries.
    signature = re.escape(footer[first : first + _SIGNATURE_BYTES])
    edges = [match.start() for match in re.compile(signature).finditer(footer, first)]
    if len(edges) != count or not _opens_alike(footer, first):
        edges = [first]
    while len(edges) <= count:
        edges.append(_skip(footer, edges[-1], _STRUCT))
    groups = [footer[edges[index] : edges[index + 1]] for index in range(count)]
    return SplitFooter(footer[:at], groups, footer[edges[count] :])


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The position after a varint, and its value."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return at + 1, value | data[at] << shift


def _opens_alike(footer: bytes, first: int) -> bool:
    """Whether a group opens with a column whose `file_offset` is 0, and so the same in all."""
    at, _, _ = _list(footer, first + 1)
    return footer[at : at + 2] == b"\x26\x00"


def _encode_varint(value: int) -> bytes:
    return (
        bytes([value])
        if value < 0x80
        else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
    )


def _field(data: bytes | memoryview, at: int, previous: int) -> tuple[int, int, int]:
    step, kind = data[at] >> 4, data[at] & 0x0F
    if step:
        return at + 1, previous + step, kind
    at, zigzag = read_varint(data, at + 1)
    return at, zigzag >> 1, kind


def _list(data: bytes | memoryview, at: int) -> tuple[int, int, int]:
    count, kind = data[at] >> 4, data[at] & 0x0F
    if count < 0x0F:
        return at + 1, count, kind
    return *read_varint(data, at + 1), kind


def _skip(data: bytes | memoryview, at: int, kind: int) -> int:
    if kind in (_I32, _I64, _I16):
        while data[at] & 0x80:
            at += 1
        return at + 1
    if kind == _STRUCT:
        while header := data[at]:
            at = _skip(data, at + 1 if header >> 4 else read_varint(data, at + 1)[0], header & 0x0F)
        return at + 1
    if kind == _BINARY:
        return sum(read_varint(data, at))
    if kind in (_LIST, _SET):
        at, count, item = _list(data, at)
        for _ in range(count):
            at = _skip(data, at, _BYTE if item in (_TRUE, _FALSE) else item)
        return at
    return at + {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}[kind]
