"""Tests an attribute's stored values against a leaf of the expression tree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.storage.scan.comparison import compare
from trace_platform.storage.scan.expressions import (
    ATTRIBUTE_VALUE,
    Attribute,
    AttributeColumn,
    AttributeOperator,
    Scalar,
)
from trace_platform.tables import attribute_arrays as arrays
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_arrays import attribute_lists
from trace_platform.tables.attribute_scopes import AttributeScope

_LETTERS = pa.array([chr(code) for code in range(256)])
_IS_NESTED = np.isin(np.arange(256), arrays.NESTED_LETTERS)


@dataclass(frozen=True)
class _Occurrences:
    """Where a key occurs among some spans, and with which values."""

    rows: np.ndarray
    values: np.ndarray
    """For each occurrence, its place in `texts` and `kinds`. Equal values may share one."""
    texts: pa.Array
    kinds: np.ndarray


def spans_with_attribute(spans: pa.Table, leaf: Attribute) -> np.ndarray:
    """For each span, whether the leaf is true of it."""
    mask = np.zeros(len(spans), dtype=bool)
    if found := [each for scope in leaf.scopes for each in _occurrences(spans, scope, leaf.key)]:
        texts, kinds = [each.texts for each in found], [each.kinds for each in found]
        passed = passing_values(pa.concat_arrays(texts), np.concatenate(kinds), leaf)
        for each in found:
            mask[each.rows[passed[each.values]]] = True
            passed = passed[len(each.texts) :]
    return mask


def attribute_column(spans: pa.Table, wanted: AttributeColumn) -> pa.StructArray:
    """Each span's value of one attribute."""
    chosen = np.full(len(spans), -1, np.int32)
    texts, kinds = [pa.array([], pa.string())], [np.empty(0, np.uint8)]
    for scope in wanted.scopes:
        for found in _occurrences(spans, scope, wanted.key):
            wins = (np.diff(found.rows, prepend=-1) > 0) & (chosen[found.rows] < 0)
            chosen[found.rows[wins]] = found.values[wins] + sum(map(len, texts))
            texts.append(found.texts)
            kinds.append(found.kinds)
    return value_column(pa.concat_arrays(texts), np.concatenate(kinds), chosen)


def value_column(texts: pa.Array, kinds: np.ndarray, chosen: np.ndarray) -> pa.StructArray:
    """An `ATTRIBUTE_VALUE` column from some values, and the number of each row's, or -1."""
    encoded, validity = texts.dictionary_encode(), pa.array(chosen >= 0).buffers()[1]
    fields = []
    for codes, dictionary in ((encoded.indices.to_numpy(), encoded.dictionary), (kinds, _LETTERS)):
        if len(codes) and (codes == codes[0]).all():
            by_row = np.full(len(chosen), codes[0], np.int32)
        elif np.array_equal(codes, np.arange(len(codes))):
            by_row = np.maximum(chosen, 0, dtype=np.int32)
        else:
            # numpy gathers several times as fast as Arrow does with nulls. -1 takes any code.
            by_row = codes.astype(np.int32).take(chosen)
        indices = pa.Array.from_buffers(pa.int32(), len(chosen), [validity, pa.py_buffer(by_row)])
        fields.append(pa.DictionaryArray.from_arrays(indices, dictionary, safe=False))
    return pa.Array.from_buffers(ATTRIBUTE_VALUE, len(chosen), [validity], children=fields)


def passing_values(texts: pa.Array, kinds: np.ndarray, leaf: Attribute) -> np.ndarray:
    """Which stored values pass, given each one's text and the code of its type letter."""
    if leaf.operator == "exists":
        return np.ones(len(texts), dtype=bool)
    if leaf.operator == "whole_text":
        return _typed_compare(texts, kinds, "text", leaf.value)
    operator: AttributeOperator = "=" if leaf.operator == "!=" else leaf.operator
    passed = _typed_compare(texts, kinds, operator, leaf.value)
    if len(nested := np.flatnonzero(_IS_NESTED[kinds] & ~passed)):
        for letter in np.unique(kinds[nested]):
            some = nested[kinds[nested] == letter]
            passed[some] = _any_element(texts.take(some), chr(letter), operator, leaf.value)
    return ~passed if leaf.operator == "!=" else passed


def equal_texts(leaf: Attribute) -> list[str] | None:
    """The stored texts to look for in the index, or None unless the leaf is an equality."""
    if leaf.operator == "whole_text":
        return [str(leaf.value)]
    return sorted(_spellings(leaf.value)) if leaf.operator in ("=", "text") else None


def as_element(text: str) -> str:
    """A text as it stands inside a stored array."""
    return arrays.array_of(text).removeprefix('["').removesuffix('"]')


def _occurrences(spans: pa.Table, scope: AttributeScope, key: str) -> Iterator[_Occurrences]:
    """The texts in the spans' maps may be dictionaries, and are then never spelled out by row."""
    for owners, maps, letters in attribute_lists(spans, scope):
        offsets = maps.offsets.to_numpy()
        pairs = maps.values.slice(offsets[0], offsets[-1] - offsets[0])
        if not len(at := _places_of(key, pairs.field(0))):
            continue
        offsets = offsets - offsets[0]
        lists = np.searchsorted(offsets, at.astype(offsets.dtype), "right") - 1
        kinds = _letters_at(letters, lists, at - offsets[lists])
        texts = pairs.field(1)
        if isinstance(texts, pa.DictionaryArray) and not texts.null_count:
            codes = texts.indices.to_numpy()[at].astype(np.int64) << 8 | kinds
            encoded = pa.array(codes).dictionary_encode()
            values, distinct = encoded.indices.to_numpy(), encoded.dictionary.to_numpy()
            texts, kinds = texts.dictionary.take(distinct >> 8), distinct.astype(np.uint8)
        else:
            texts, values = texts.take(at).cast(pa.string()).fill_null(""), np.arange(len(at))
        yield _Occurrences(owners[lists], values, texts, kinds)


def _places_of(key: str, keys: pa.Array) -> np.ndarray:
    if isinstance(keys, pa.DictionaryArray):
        return np.flatnonzero(keys.indices.to_numpy() == keys.dictionary.index(key).as_py())
    return np.flatnonzero(_numpy(pc.equal(keys, key)))


def _any_element(
    texts: pa.Array, letter: str, operator: AttributeOperator, value: Scalar
) -> np.ndarray:
    """For each stored array, whether one of its elements compares so with the value."""
    candidates = texts.unique()
    if isinstance(value, str) and operator in ("=", "text", "contains"):
        # Parsing is slow, and an array that has the value also has its text.
        candidates = candidates.filter(pc.match_substring(candidates, as_element(value)))
    found = [arrays.elements(text, letter) for text in candidates.to_pylist()]
    owners = np.repeat(np.arange(len(found)), np.array([len(each) for each in found], np.intp))
    elements = pa.array([text for each in found for text, _ in each], pa.string())
    kinds = np.array([ord(kind) for each in found for _, kind in each], np.uint8)
    passed = candidates.take(owners[_typed_compare(elements, kinds, operator, value)])
    return _numpy(pc.is_in(texts, passed.unique()))


def _letters_at(letters: pa.Array, lists: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A value without a letter, which another tool wrote, is a string."""
    if letters.null_count:
        letters = letters.cast(pa.string()).fill_null("")
    if isinstance(letters, pa.DictionaryArray):
        letters, lists = letters.dictionary, letters.indices.to_numpy()[lists]
    _, offsets, data = letters.buffers()
    starts = np.frombuffer(offsets, np.int32, len(letters) + 1, 4 * letters.offset)
    at = starts[lists] + places
    present = at < starts[lists + 1]
    kinds = np.full(len(lists), ord(stored.STRING), np.uint8)
    kinds[present] = np.frombuffer(data or b"", np.uint8)[at[present]]
    return kinds


def _typed_compare(
    texts: pa.Array, kinds: np.ndarray, operator: AttributeOperator, value: Scalar
) -> np.ndarray:
    """Numbers compare with numbers, of either type; strings and booleans only with their own."""
    if operator == "text" or operator == "whole_text":
        return _numpy(compare(texts, "=", str(value))).copy()
    if operator in ("contains", "matches"):
        return _numpy(compare(texts, operator, str(value))).copy()
    result = np.zeros(len(texts), dtype=bool)

    def test(letter: str, kind: pa.DataType, other: Scalar) -> None:
        if (mine := kinds == ord(letter)).any():
            result[mine] = _numpy(compare(texts.filter(mine).cast(kind), operator, other))

    if isinstance(value, bool):
        test(stored.BOOLEAN, pa.bool_(), value)
    elif isinstance(value, str):
        test(stored.STRING, pa.string(), value)
    else:
        test(stored.DOUBLE, pa.float64(), float(value))
        if (mine := kinds == ord(stored.INTEGER)).any():
            integers = texts.filter(mine).cast(pa.int64())
            exact = _as_integer(value)
            compared = integers if exact is not None else integers.cast(pa.float64(), safe=False)
            result[mine] = _numpy(compare(compared, operator, value if exact is None else exact))
    return result


def _as_integer(number: float) -> int | None:
    whole = math.isfinite(number) and number == int(number) and -(2**63) <= number < 2**63
    return int(number) if whole else None


def _numpy(mask: pa.Array) -> np.ndarray:
    return np.asarray(mask.to_numpy(zero_copy_only=False))


def _spellings(value: Scalar) -> set[str]:
    """Every text that ingest writes for something equal to a value."""
    if isinstance(value, str):
        return {value, arrays.array_of(value)}
    if isinstance(value, bool):
        return {str(value).lower()}
    doubles = pa.array([float(value), *([0.0, -0.0] if value == 0 else [])]).cast(pa.string())
    exact = _as_integer(value)
    return {*doubles.to_pylist(), *([] if exact is None else [str(exact)])}
