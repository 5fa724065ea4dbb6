"""OTLP's lists of typed key-value pairs to maps of text, a column at a time."""

import base64
import contextlib
import enum
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import limits, wire
from trace_platform.ingest.repair import delimited_fields, repaired
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.trace_spans import ATTRIBUTES


class Flaw(enum.IntFlag):
    """Why a list of attributes cannot be stored."""

    CORRUPT = enum.auto()
    TOO_LARGE = enum.auto()
    TOO_MANY = enum.auto()

    @property
    def reason(self) -> str:
        if self is Flaw.TOO_LARGE:
            return f"an attribute may hold {limits.MAX_VALUES_PER_ATTRIBUTE:,} values at most"
        if self is Flaw.TOO_MANY:
            return (
                "a resource, scope, span, event or link may have "
                f"{limits.MAX_ATTRIBUTES_PER_OWNER:,} attributes at most"
            )
        return (
            "a resource, scope or attribute is corrupt, or an attribute nests more than "
            f"{stored.MAX_NESTING} arrays or maps deep"
        )


# These take the place of a value's type letter.
_CORRUPT, _TOO_LARGE = "!", "+"
_FLAW_LETTERS = {_CORRUPT: Flaw.CORRUPT, _TOO_LARGE: Flaw.TOO_LARGE}
# The first byte of the tag that each value of an array or a map follows, short or padded.
_VALUE_TAG = re.compile(rb"[\x0a\x8a]")
_SCALARS = (
    ("int_value", stored.INTEGER),
    ("bool_value", stored.BOOLEAN),
    ("double_value", stored.DOUBLE),
)


class ValueBudget:
    """Counts the attributes of a request, and the values within them, against its limit."""

    def __init__(self) -> None:
        self.left = limits.MAX_VALUES_PER_REQUEST

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise InvalidInputError(
                f"A request may hold {limits.MAX_VALUES_PER_REQUEST:,} attributes and values "
                "within them at most. Send fewer spans at a time."
            )


class Attributes:
    """Turns lists of serialized pairs into columns. Only the distinct pairs are decoded."""

    def __init__(self, lists: pa.ListArray, budget: ValueBudget) -> None:
        too_many = wire.lengths(lists) > limits.MAX_ATTRIBUTES_PER_OWNER
        if too_many.any():
            lists = pc.if_else(too_many, pa.scalar([], lists.type), lists)
        budget.spend(len(lists.values))
        distinct = lists.values.dictionary_encode()
        pairs = wire.parse_pairs(distinct.dictionary)
        self._keys = pairs["key"]
        self._texts, self._letters = _as_text(pairs["value"], budget)
        self._codes = pa.ListArray.from_arrays(lists.offsets, distinct.indices)
        self.flaws = np.where(too_many, Flaw.TOO_MANY, 0).astype(np.uint8)
        """For each list, the Flaws that make it unusable; zero if it has none."""
        for letter, flaw in _FLAW_LETTERS.items():
            if (bad := self._letters == ord(letter)).any():
                owners = pc.list_parent_indices(self._codes).to_numpy()
                self.flaws[owners[bad[distinct.indices.to_numpy()]]] |= np.uint8(flaw)

    def columns(self, rows: NDArray[np.intp] | None = None) -> tuple[pa.MapArray, pa.StringArray]:
        """The maps and the type letters of these lists, or of all."""
        chosen = self._codes if rows is None else self._codes.take(rows)
        offsets, codes = chosen.offsets.to_numpy(), chosen.values.to_numpy()
        keys, texts = self._keys.take(codes), self._texts.take(codes)
        letters = pa.py_buffer(self._letters[codes])
        return (
            pa.MapArray.from_arrays(offsets, keys, texts, type=ATTRIBUTES),
            pa.StringArray.from_buffers(len(chosen), pa.py_buffer(offsets), letters),
        )


def _as_text(
    value: pa.StructArray, budget: ValueBudget
) -> tuple[pa.StringArray, NDArray[np.uint8]]:
    """Each value's stored text and type letter."""
    # Every text goes in one pool, and one `take` puts them in place. Most are strings already.
    strings = value.field("string_value")
    pool, size = [strings, pa.array([""])], len(strings) + 1
    is_string = _valid(strings)
    picks = np.where(is_string, np.arange(len(strings), dtype=np.int32), len(strings))
    letters = np.where(is_string, ord(stored.STRING), ord(stored.EMPTY)).astype(np.uint8)
    if value.null_count:
        letters[~_valid(value)] = ord(stored.ABSENT)

    for name, letter in _SCALARS:
        field = value.field(name)
        if field.null_count < len(field):
            at = np.flatnonzero(_valid(field))
            pool.append(field.take(at).cast(pa.string()))
            picks[at], letters[at] = np.arange(size, size + len(at)), ord(letter)
            size += len(at)

    for name in ("bytes_value", "array_value", "kvlist_value"):
        field = value.field(name)
        if field.null_count < len(field):
            at = np.flatnonzero(_valid(field))
            distinct = field.take(at).dictionary_encode()
            texts, kinds = zip(*_stored(name, distinct.dictionary.to_pylist(), budget), strict=True)
            codes = distinct.indices.to_numpy()
            pool.append(pa.array(texts, pa.string()))
            picks[at] = size + codes
            letters[at] = np.frombuffer("".join(kinds).encode(), np.uint8)[codes]
            size += len(texts)

    return pa.concat_arrays(pool).take(picks), letters


def _valid(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(array.is_valid().to_numpy(zero_copy_only=False))


def _stored(field: str, values: list[bytes], budget: ValueBudget) -> list[tuple[str, str]]:
    """The text and letter of each serialized value of this field of AnyValue."""
    if field == "bytes_value":
        return [(base64.b64encode(data).decode(), stored.BYTES) for data in values]
    descriptor = AnyValue.DESCRIPTOR.fields_by_name[field].message_type
    # Counting tags is quick and can only overcount, so it settles all but the largest requests.
    counts = [data.count(0x0A) + data.count(0x8A) for data in values]
    most = limits.MAX_VALUES_PER_ATTRIBUTE
    if sum(counts) <= budget.left // 2 and max(counts) <= most:
        budget.spend(sum(counts))
    else:
        # The outer values are counted natively, which refuses most of what is far too large.
        outer = [wire.count_outer_values(data) for data in values]
        budget.spend(sum(count for count in outer if count <= most))
        for index, data in enumerate(values):
            if outer[index] > most or outer[index] == counts[index]:
                counts[index] = outer[index]
            else:
                counts[index] = _count_values(data, descriptor)
                budget.spend(max(counts[index] - outer[index], 0))
    return [
        _store_nested(field, data) if count <= most else ("", _TOO_LARGE)
        for data, count in zip(values, counts, strict=True)
    ]


def _count_values(data: bytes, descriptor: Any) -> int:
    """The values in a serialized array or map, at any depth. Counting stops past the limit."""
    count = 0
    pending = [(descriptor, 0, len(data))]
    with contextlib.suppress(DecodeError):  # The parser fails on it too, and that is reported.
        while pending:
            message, start, end = pending.pop()
            for number, _, first, last in delimited_fields(data, start, end):
                field = message.fields_by_number.get(number)
                if field is None or field.message_type is None:
                    continue
                if field.is_repeated and (count := count + 1) > limits.MAX_VALUES_PER_ATTRIBUTE:
                    return count
                if _VALUE_TAG.search(data, first, last):
                    pending.append((field.message_type, first, last))
    return count


def _store_nested(field: str, serialized: bytes) -> tuple[str, str]:
    value = AnyValue()
    nested = getattr(value, field)
    try:
        try:
            nested.ParseFromString(serialized)
        except DecodeError:
            nested.ParseFromString(repaired(serialized, nested.DESCRIPTOR))
        nested.SetInParent()
        return stored.store_nested(value)
    except (DecodeError, InvalidInputError):
        return "", _CORRUPT
