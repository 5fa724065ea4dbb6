"""OTLP's lists of typed key-value pairs to maps of text, a column at a time."""

import base64
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import wire
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.trace_spans import ATTRIBUTES

_UNUSABLE = "!"
_SCALARS = (
    ("int_value", stored.INTEGER),
    ("bool_value", stored.BOOLEAN),
    ("double_value", stored.DOUBLE),
)


class Attributes:
    """Turns lists of serialized pairs into columns. Only the distinct pairs are decoded."""

    def __init__(self, lists: pa.ListArray) -> None:
        distinct = lists.values.dictionary_encode()
        pairs = wire.parse_pairs(distinct.dictionary)
        self._keys = pairs["key"]
        self._texts, self._letters = _as_text(pairs["value"])
        self._codes = pa.ListArray.from_arrays(lists.offsets, distinct.indices)
        self.unusable = np.zeros(len(lists), dtype=bool)
        """Lists with a value that is corrupt or nested too deeply."""
        if (bad := self._letters == ord(_UNUSABLE)).any():
            owners = pc.list_parent_indices(self._codes).to_numpy()
            self.unusable[owners[bad[distinct.indices.to_numpy()]]] = True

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


def _as_text(value: pa.StructArray) -> tuple[pa.StringArray, NDArray[np.uint8]]:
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

    for name, convert in _SERIALIZED:
        field = value.field(name)
        if field.null_count < len(field):
            at = np.flatnonzero(_valid(field))
            distinct = field.take(at).dictionary_encode()
            texts, kinds = zip(*map(convert, distinct.dictionary.to_pylist()), strict=True)
            codes = distinct.indices.to_numpy()
            pool.append(pa.array(texts, pa.string()))
            picks[at] = size + codes
            letters[at] = np.frombuffer("".join(kinds).encode(), np.uint8)[codes]
            size += len(texts)

    return pa.concat_arrays(pool).take(picks), letters


def _valid(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(array.is_valid().to_numpy(zero_copy_only=False))


def _nested(field: str) -> Callable[[bytes], tuple[str, str]]:
    def convert(serialized: bytes) -> tuple[str, str]:
        value = AnyValue()
        try:
            getattr(value, field).SetInParent()
            getattr(value, field).MergeFromString(serialized)
            return stored.store_nested(value)
        except (DecodeError, InvalidInputError):
            return "", _UNUSABLE

    return convert


_SERIALIZED: tuple[tuple[str, Callable[[bytes], tuple[str, str]]], ...] = (
    ("bytes_value", lambda data: (base64.b64encode(data).decode(), stored.BYTES)),
    ("array_value", _nested("array_value")),
    ("kvlist_value", _nested("kvlist_value")),
)
