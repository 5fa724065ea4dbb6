"""OTLP's lists of typed key-value pairs to maps of text, a column at a time."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from trace_platform.errors import InvalidInputError
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.trace_spans import ATTRIBUTES

_UNUSABLE = "!"
_SCALARS = (
    ("int_value", stored.INTEGER),
    ("bool_value", stored.BOOLEAN),
    ("double_value", stored.DOUBLE),
)


@dataclass(frozen=True)
class Attributes:
    """One entry for each list of pairs."""

    values: pa.MapArray
    types: pa.StringArray
    unusable: NDArray[np.bool_]
    """Lists with a value that is corrupt or nested too deeply."""

    def get(self, key: str) -> pa.Array:
        return pc.map_lookup(self.values, key, "last")


def flatten(lists: pa.ListArray) -> Attributes:
    pairs = lists.values
    value = pairs.field("value")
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

    offsets = lists.offsets.to_numpy()
    unusable = np.zeros(len(lists), dtype=bool)
    unusable[np.searchsorted(offsets, np.flatnonzero(letters == ord(_UNUSABLE)), "right") - 1] = (
        True
    )
    return Attributes(
        values=pa.MapArray.from_arrays(
            offsets, pairs.field("key"), pa.concat_arrays(pool).take(picks), type=ATTRIBUTES
        ),
        types=pa.StringArray.from_buffers(len(lists), pa.py_buffer(offsets), pa.py_buffer(letters)),
        unusable=unusable,
    )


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
