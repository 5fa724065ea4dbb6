"""Attributes whose value is an array, such as HTTP headers.

An array is stored as one JSON text, so a bloom filter knows the whole array and not its elements.
A search can still ask the filter for `["value"]`, which covers nearly every header. Each file lists
the keys that have any other array, and a search for such a key does not trust the file's filters.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, AttributeScope

ARRAY_KEYS = "trace_platform.array_keys"
"""In a file's Parquet metadata: a JSON list. A file without it may have arrays under any key."""
NESTED_LETTERS = (ord(stored.PLAIN_JSON), ord(stored.TYPED_JSON))

_LONGEST_KEY_LIST = 16 * 1024
_LONGEST_INSPECTED_VALUE = 1024
_AT_MOST_ONE_STRING = r'^\[("([^"\\]|\\.)*")?\]$'


def attribute_lists(
    spans: pa.Table, scope: AttributeScope
) -> Iterator[tuple[np.ndarray, pa.MapArray, pa.StringArray]]:
    """A scope's attribute maps, with the row that each belongs to and its type letters."""
    first = 0
    for batch in spans.select(SCOPE_COLUMNS[scope]).to_batches():
        if batch.num_columns == 2:
            yield np.arange(first, first + len(batch)), batch[0], batch[1]
        elif len(items := batch[0].flatten()):
            owners = pc.list_parent_indices(batch[0]).to_numpy() + first
            yield owners, items.field("attributes"), items.field("attribute_types")
        first += len(batch)


def array_of(text: str) -> str:
    """The stored text of an array that holds this string alone."""
    return json.dumps([text], ensure_ascii=False)


def elements(text: str, letter: str) -> list[tuple[str, str]]:
    """The text and type letter of each single value in a stored array. A map has none."""
    try:
        value: Any = stored.to_otlp_json(text, letter)
    except (ValueError, TypeError, RecursionError):  # Another tool wrote it.
        return []
    found = []
    for element in value.get("arrayValue", {}).get("values", ()):
        match element:
            case {"stringValue": string}:
                found.append((string, stored.STRING))
            case {"intValue": digits} if -(2**63) <= int(digits) < 2**63:
                found.append((digits, stored.INTEGER))
            case {"doubleValue": number}:
                found.append((str(float(number)).removesuffix(".0"), stored.DOUBLE))
            case {"boolValue": truth}:
                found.append((str(truth).lower(), stored.BOOLEAN))
            case {"bytesValue": encoded}:
                found.append((encoded, stored.BYTES))
    return found


def file_metadata(spans: pa.Table) -> dict[str, str]:
    """The Parquet metadata that lists these spans' array keys, unless they are too many."""
    keys: set[str] = set()
    for scope in SCOPE_COLUMNS:
        for _, maps, letters in attribute_lists(spans, scope):
            keys.update(_array_keys(maps, letters))
    listed = json.dumps(sorted(keys))
    return {ARRAY_KEYS: listed} if len(listed) <= _LONGEST_KEY_LIST else {}


def may_hide_elements(metadata: Mapping[bytes, bytes], keys: frozenset[str]) -> bool:
    """Whether a file may have, under one of these keys, an element that its filters cannot find."""
    listed = metadata.get(ARRAY_KEYS.encode())
    return listed is None or (listed != b"[]" and not keys.isdisjoint(json.loads(listed)))


def _array_keys(maps: pa.MapArray, letters: pa.StringArray) -> list[str]:
    _, offsets, data = letters.buffers()
    starts = np.frombuffer(offsets, np.int32, len(letters) + 1, 4 * letters.offset)
    codes = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    nested = np.flatnonzero((codes == NESTED_LETTERS[0]) | (codes == NESTED_LETTERS[1])) + starts[0]
    if not len(nested):
        return []
    rows = np.searchsorted(starts, nested, "right") - 1
    firsts = maps.offsets.to_numpy()
    pairs = firsts[rows] + nested - starts[rows]
    pairs = pairs[pairs < firsts[rows + 1]]
    # Long values, such as a conversation's messages, are listed without being copied.
    ends = np.frombuffer(maps.items.buffers()[1], np.int32)[maps.items.offset :]
    listed = ends[pairs + 1] - ends[pairs] > _LONGEST_INSPECTED_VALUE
    findable = pc.match_substring_regex(maps.items.take(pairs[~listed]), _AT_MOST_ONE_STRING)
    listed[~listed] = ~findable.fill_null(True).to_numpy(zero_copy_only=False)
    return list(maps.keys.take(pairs[listed]).unique().to_pylist())
