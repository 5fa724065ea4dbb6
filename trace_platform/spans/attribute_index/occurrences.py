"""Attributes as parallel arrays of small numbers, so that each text is looked at only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.tables.attribute_index import LONGEST_VALUE
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES, AttributeScope
from trace_platform.tables.attribute_values import STRING

Numbers = NDArray[np.int32]


@dataclass(frozen=True)
class Occurrences:
    """Some distinct attributes, and where each of them occurs."""

    attributes: pa.Table
    """`key`, `value` (null if too long), and as numbers `scope` and the `type` letter."""
    which: Numbers
    """For each occurrence, its row in `attributes`."""
    owners: Numbers
    """For each occurrence, the number of the span or the group that has it."""

    @property
    def size(self) -> int:
        return int(self.attributes.nbytes + self.which.nbytes + self.owners.nbytes)


def occurrences(spans: pa.RecordBatch, scope: AttributeScope, first: int = 0) -> Occurrences:
    """The attributes of one scope. The first of these spans has the number `first`."""
    columns = [spans[name] for name in SCOPE_COLUMNS[scope]]
    if len(columns) == 2:
        (maps, letters), owners = columns, np.arange(len(spans), dtype=np.int32)
    else:
        items = columns[0].flatten()
        maps, letters = items.field("attributes"), items.field("attribute_types")
        owners = pc.list_parent_indices(columns[0]).to_numpy().astype(np.int32)
    offsets, (key_codes, keys), (value_codes, values) = _pairs(maps)
    counts = np.diff(offsets)
    codes = (key_codes.astype(np.int64) * len(values) + value_codes) << 8
    which, codes = distinct(codes | _letters(letters, offsets, counts))
    pair = codes >> 8
    short = pc.less_equal(pc.binary_length(values), LONGEST_VALUE).to_numpy(zero_copy_only=False)
    used = pair % len(values)
    attributes = {
        "key": keys.take(pair // len(values)),
        "value": values.take(pa.array(used, mask=~short[used])),
        "scope": np.full(len(codes), SCOPES.index(scope), np.uint8),
        "type": (codes & 0xFF).astype(np.uint8),
    }
    return Occurrences(pa.table(attributes), which, np.repeat(owners + first, counts))


def distinct(codes: NDArray[np.int64]) -> tuple[Numbers, np.ndarray]:
    """Each item's number among the distinct items, and those in the order of their first use."""
    encoded = pa.array(codes).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False)


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[Numbers, NDArray[np.intp]]:
    """Each row's number among the distinct rows, and one row for each of those."""
    codes = np.column_stack([_codes(column) for column in columns])
    kind = pa.binary(codes.itemsize * len(columns))
    rows = pa.Array.from_buffers(kind, len(codes), [None, pa.py_buffer(codes)]).dictionary_encode()
    numbers = rows.indices.to_numpy()
    examples = np.empty(len(rows.dictionary), np.intp)
    examples[numbers] = np.arange(len(numbers))
    return numbers, examples


def _codes(column: pa.Array) -> Numbers:
    """Numbers that are equal only where the values are."""
    if not pa.types.is_map(column.type):
        return _encoded(column)[0]
    offsets, (keys, _), (values, _) = _pairs(column)
    buffers = [None, pa.py_buffer(offsets.astype(np.int64) * 8), pa.py_buffer(np.c_[keys, values])]
    as_bytes = pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    return np.asarray(as_bytes.dictionary_encode().indices.to_numpy())


def _pairs(maps: pa.MapArray) -> tuple[Numbers, tuple[Numbers, pa.Array], tuple[Numbers, pa.Array]]:
    """Where each map's pairs begin, and the keys and values of all the pairs."""
    offsets = maps.offsets.to_numpy() if len(maps) else np.zeros(1, np.int32)
    pairs = maps.values.slice(offsets[0], offsets[-1] - offsets[0])
    return offsets - offsets[0], _encoded(pairs.field(0)), _encoded(pairs.field(1))


def _encoded(values: pa.Array) -> tuple[Numbers, pa.Array]:
    """Codes and their dictionary. Nulls get a code of their own, whose text is empty."""
    encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    codes, dictionary = encoded.indices, encoded.dictionary
    if codes.null_count or not len(dictionary):
        codes = codes.fill_null(len(dictionary))
        if pa.types.is_string(dictionary.type):
            dictionary = pa.concat_arrays([dictionary, pa.array([""])])
    return codes.to_numpy(), dictionary


def _letters(letters: pa.Array, offsets: Numbers, counts: Numbers) -> NDArray[np.uint8]:
    """Each pair's type letter. A value without one, which another tool wrote, is a string."""
    texts = letters.cast(pa.string()).fill_null("")
    starts = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if np.array_equal(np.diff(starts), counts):
        return data[starts[0] : starts[-1]]
    places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)
    present = places < np.repeat(np.diff(starts), counts)
    result = np.full(offsets[-1], ord(STRING), np.uint8)
    result[present] = data[(np.repeat(starts[:-1], counts) + places)[present]]
    return result
