"""A term's value for each span of a batch, and the operators on such values.

An attribute's type may differ from span to span, so each value carries a type letter: the stored
one, or one of those below. Most columns repeat a few values, so `Values` holds a list of entries
and the entry of each span. An operator with a constant then works on the entries alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.traceql.language.syntax import KINDS, STATUSES, Constant, Type
from trace_platform.query.traceql.language.terms import COMPARISONS, anchored
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_arrays import NESTED_LETTERS, elements

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
_T = TypeVar("_T", bound=np.generic)

STRING, INTEGER, FLOAT, BOOLEAN, NIL = map(
    ord, (stored.STRING, stored.INTEGER, stored.DOUBLE, stored.BOOLEAN, stored.ABSENT)
)
DURATION, KIND, STATUS = map(ord, "tku")
LETTERS = {
    Type.STRING: STRING,
    Type.INTEGER: INTEGER,
    Type.FLOAT: FLOAT,
    Type.BOOLEAN: BOOLEAN,
    Type.NIL: NIL,
    Type.DURATION: DURATION,
    Type.KIND: KIND,
    Type.STATUS: STATUS,
}

_TEXT_COMPARISONS = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_OPPOSITES = {"!=": "=", "!~": "=~"}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "^": np.power,
}
_EXACT_FLOATS = 2.0**53


@dataclass(frozen=True, eq=False)
class Values:
    """One value for each span. The arrays other than `codes` describe the entries."""

    types: NDArray[np.uint8]
    integers: NDArray[np.int64]
    """For integers, and for the codes of booleans, kinds and statuses."""
    floats: NDArray[np.float64]
    """For all numbers, durations included. NaN for the rest."""
    texts: pa.Array | None = None
    """For strings, and for all that was read from an attribute."""
    codes: Indices | None = None
    """Each span's entry. Without them, there is one entry for each span."""

    @classmethod
    def constant(cls, constant: Constant, length: int) -> "Values":
        letter, value = LETTERS[constant.type], constant.value
        if letter in (STRING, NIL):
            entry = cls.of_texts(pa.array([value], pa.string()))
        elif letter in (FLOAT, DURATION):
            entry = cls.of_floats(np.array([value], np.float64), letter)
        else:
            entry = cls.of_integers(np.array([value], np.int64), letter)
        return replace(entry, codes=np.broadcast_to(np.intp(0), length))

    @classmethod
    def of_integers(cls, integers: NDArray[np.integer] | Mask, letter: int = INTEGER) -> Self:
        count = len(integers)
        floats = integers.astype(np.float64) if letter == INTEGER else _repeated(np.nan, count)
        return cls(np.full(count, letter, np.uint8), integers.astype(np.int64), floats)

    @classmethod
    def of_codes(cls, codes: pa.Array, letter: int) -> Self:
        """Kinds or statuses."""
        encoded = codes.fill_null(0).dictionary_encode()
        entries = cls.of_integers(encoded.dictionary.to_numpy(), letter)
        return replace(entries, codes=encoded.indices.to_numpy().astype(np.intp))

    @classmethod
    def of_floats(cls, floats: NDArray[np.float64], letter: int = FLOAT) -> Self:
        """NaN becomes nil."""
        types = np.where(np.isnan(floats), np.uint8(NIL), np.uint8(letter))
        return cls(types, np.broadcast_to(np.int64(0), len(floats)), floats)

    @classmethod
    def of_texts(cls, texts: pa.Array) -> Self:
        encoded = texts.dictionary_encode(null_encoding="encode")
        entries = cls.of_stored(encoded.dictionary, np.full(len(encoded.dictionary), STRING))
        return replace(entries, codes=encoded.indices.to_numpy().astype(np.intp))

    @classmethod
    def of_stored(cls, texts: pa.Array, letters: NDArray[np.integer]) -> Self:
        """From attributes' stored texts and type letters. A null text is nil."""
        missing = as_mask(texts.is_null()) | (letters == ord(stored.EMPTY))
        types = np.where(missing, NIL, letters).astype(np.uint8)
        integers, floats = np.zeros(len(types), np.int64), np.full(len(types), np.nan)
        if (chosen := types == INTEGER).any():
            integers[chosen] = floats[chosen] = texts.filter(chosen).cast(pa.int64()).to_numpy()
        if (chosen := types == FLOAT).any():
            floats[chosen] = texts.filter(chosen).cast(pa.float64()).to_numpy()
        if (chosen := types == BOOLEAN).any():
            integers[chosen] = as_mask(pc.equal(texts.filter(chosen), "true"))
        return cls(types, integers, floats, texts.cast(pa.string()))

    def __len__(self) -> int:
        return len(self.types if self.codes is None else self.codes)

    def take(self, rows: Indices) -> "Values":
        if self.codes is None:
            return self._entries(rows)
        return replace(self, codes=self.codes[rows])

    def with_nil_entry(self, codes: Indices) -> "Values":
        """The same entries for other spans. A code of -1 is nil."""
        texts = self.texts
        return Values(
            np.append(self.types, np.uint8(NIL)),
            np.append(self.integers, 0),
            np.append(self.floats, np.nan),
            None if texts is None else pa.concat_arrays([texts, pa.nulls(1, pa.string())]),
            np.where(codes < 0, len(self.types), codes),
        )

    def expanded(self) -> "Values":
        """With one entry for each span."""
        return self if self.codes is None else self._entries(self.codes)

    def for_spans(self, of_entries: NDArray[_T]) -> NDArray[_T]:
        return of_entries if self.codes is None else of_entries[self.codes]

    @property
    def present(self) -> Mask:
        return self.for_spans(self.types != NIL)

    @property
    def numbers(self) -> NDArray[np.float64]:
        """NaN where a span's value is not a number."""
        return self.for_spans(self.floats)

    def groups(self) -> tuple[Indices, int]:
        """A code for each span, equal where values are, and a count that all codes are below."""
        rendered = self._rendered
        text_codes = rendered.field("text").dictionary_encode(null_encoding="encode").indices
        codes, count = renumbered(text_codes.to_numpy().astype(np.int64) * 256 + self.types)
        return self.for_spans(codes), count

    def rendered(self) -> pa.StructArray:
        """Each span's value as an attribute is stored: `text` and `type`. Nil has a null text."""
        if self.codes is not None and len(self.codes) < len(self.types):
            return self.expanded()._rendered
        return self._rendered if self.codes is None else self._rendered.take(self.codes)

    @cached_property
    def _rendered(self) -> pa.StructArray:
        types, texts = self.types.copy(), self.texts
        if texts is None:
            whole = np.where(types == DURATION, _as_integers(self.floats), self.integers)
            texts = pa.array(whole).cast(pa.string())
            if (chosen := types == FLOAT).any():
                texts = pc.if_else(chosen, pa.array(self.floats).cast(pa.string()), texts)
            for letter, names in ((BOOLEAN, ("false", "true")), (KIND, KINDS), (STATUS, STATUSES)):
                if (chosen := (types == letter) & (whole >= 0) & (whole < len(names))).any():
                    texts = pc.if_else(chosen, pa.array(names).take(whole * chosen), texts)
            types[types == DURATION] = INTEGER
            types[(types == KIND) | (types == STATUS)] = STRING
        offsets = pa.py_buffer(np.arange(len(types) + 1, dtype=np.int32))
        letters = pa.StringArray.from_buffers(len(types), offsets, pa.py_buffer(types))
        texts = pc.if_else(types == NIL, None, texts)
        return pa.StructArray.from_arrays([texts, letters], ["text", "type"])

    def _entries(self, at: Indices) -> "Values":
        texts = None if self.texts is None else self.texts.take(np.ascontiguousarray(at))
        return Values(self.types[at], self.integers[at], self.floats[at], texts)


def compare(operator: str, left: Values, right: Values) -> Mask:
    """False where a side is nil, or where the types differ.

    An array passes if one of its elements does. For `!=` and `!~`, all of them must.
    """
    left, right, codes = _aligned(left, right)
    passed = _compare_entries(operator, left, right)
    for side, is_left in ((left, True), (right, False)):
        types = np.broadcast_to(side.types, passed.shape)
        if len(arrays := np.flatnonzero(np.isin(types, NESTED_LETTERS))):
            items, owners = _elements(side._entries(arrays % len(side.types)))
            other = right if is_left else left
            if len(other.types) > 1:
                other = other._entries(arrays[owners])
            pair = (items, other) if is_left else (other, items)
            found = np.zeros(len(arrays), np.bool_)
            found[owners[_compare_entries(_OPPOSITES.get(operator, operator), *pair)]] = True
            passed[arrays] = ~found if operator in _OPPOSITES else found
    passed &= (left.types != NIL) & (right.types != NIL)
    return passed if codes is None else passed[codes]


def calculate(operator: str, left: Values, right: Values) -> Values:
    """Nil where a side is not a number, or a divisor is zero. Integers divide towards zero."""
    left, right, codes = _aligned(left, right)
    with np.errstate(all="ignore"):
        floats = _ARITHMETIC[operator](left.floats, right.floats)
        if operator == "/":
            floats[np.broadcast_to(right.floats == 0, floats.shape)] = np.nan
        whole = (left.types == INTEGER) & (right.types == INTEGER) & (np.abs(floats) < 2.0**63)
        if operator == "^":
            whole &= (right.integers >= 0) & (np.abs(floats) < _EXACT_FLOATS)
            integers = _as_integers(floats)
        elif operator == "/":
            remainders = np.fmod(left.integers, right.integers)
            integers = (left.integers - remainders) // right.integers
        else:
            integers = _ARITHMETIC[operator](left.integers, right.integers)
    timed = (left.types == DURATION) | (right.types == DURATION)
    types = np.select([np.isnan(floats), whole, timed], [NIL, INTEGER, DURATION], FLOAT)
    return Values(types.astype(np.uint8), integers, np.where(whole, integers, floats), codes=codes)


def as_mask(booleans: pa.Array) -> Mask:
    """Null is false."""
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))


def renumbered(keys: NDArray[np.integer]) -> tuple[Indices, int]:
    """Equal keys get equal codes, counted from zero. Returns how many there are, too."""
    if len(keys) and keys.min() >= 0 and (size := int(keys.max()) + 1) <= 4 * len(keys):
        used = np.zeros(size, np.bool_)  # A small table is several times faster than hashing.
        used[keys] = True
        count = int(used.sum())
        codes = keys if count == size else (used.cumsum() - 1)[keys]
        return codes.astype(np.intp, copy=False), count
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.intp), len(encoded.dictionary)


def grouped(columns: Sequence[tuple[Indices, int]], length: int) -> tuple[Indices, Indices]:
    """Each row's group by several columns of codes, and one row of each group."""
    groups, count = np.zeros(length, np.intp), min(length, 1)
    for codes, size in columns:
        groups, count = renumbered(groups * size + codes if count > 1 else codes)
    members = np.empty(count, np.intp)
    members[groups] = np.arange(length)
    return groups, members


def _aligned(left: Values, right: Values) -> tuple[Values, Values, Indices | None]:
    """Both with entries that line up, or with a single one, and each span's place in those."""
    if len(right.types) == 1:
        return left, right, left.codes
    if len(left.types) == 1:
        return left, right, right.codes
    return left.expanded(), right.expanded(), None


def _compare_entries(operator: str, left: Values, right: Values) -> Mask:
    same = left.types == right.types
    passed = np.zeros(same.shape, np.bool_)
    if left.texts is not None and right.texts is not None and len(same):
        a, b = (side[0] if len(side) < len(same) else side for side in (left.texts, right.texts))
        if operator in ("=~", "!~"):
            found = as_mask(pc.match_substring_regex(a, anchored(right.texts[0].as_py())))
            return np.asarray((found == (operator == "=~")) & (left.types == STRING))
        passed = as_mask(_TEXT_COMPARISONS[operator](a, b)) & same & (left.types == STRING)
    if operator not in COMPARISONS:
        return passed
    test = COMPARISONS[operator]
    exact = same & (left.types == INTEGER)
    if operator in ("=", "!="):
        exact |= same & ((left.types == BOOLEAN) | (left.types == KIND) | (left.types == STATUS))
    if exact.any():
        passed |= exact & test(left.integers, right.integers)
    numbers = _is_number(left.types) & _is_number(right.types) & ~exact
    if numbers.any():
        passed |= numbers & test(left.floats, right.floats)
    return passed


def _is_number(types: NDArray[np.uint8]) -> Mask:
    return np.asarray((types == INTEGER) | (types == FLOAT) | (types == DURATION))


def _elements(arrays: Values) -> tuple[Values, Indices]:
    """The elements of stored arrays, and the array that each is in."""
    assert arrays.texts is not None
    pairs = zip(arrays.texts.to_pylist(), arrays.types.tolist(), strict=True)
    found = [elements(text, chr(letter)) for text, letter in pairs]
    owners = np.repeat(np.arange(len(found)), np.array([len(each) for each in found], np.intp))
    texts = pa.array([text for each in found for text, _ in each], pa.string())
    letters = np.array([ord(letter) for each in found for _, letter in each], np.uint8)
    return Values.of_stored(texts, letters), owners


def _as_integers(floats: NDArray[np.float64]) -> NDArray[np.int64]:
    limit = np.nextafter(2.0**63, 0)
    return np.rint(np.clip(np.nan_to_num(floats), -limit, limit)).astype(np.int64)


def _repeated(number: float, count: int) -> NDArray[np.float64]:
    return np.broadcast_to(np.float64(number), count)
