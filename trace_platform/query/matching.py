"""Testing conditions on spans, and using them to prune."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.entities import ENTITY_COLUMNS, entity_mentions
from trace_platform.lake.files import DataFile
from trace_platform.lake.filters import MayContain
from trace_platform.lake.footer import Footer
from trace_platform.query.conditions import (
    SCOPES,
    Attribute,
    Condition,
    Entity,
    Field,
    Leaf,
    Operator,
    Scalar,
    evaluate,
)
from trace_platform.tables import attribute_arrays as arrays
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_arrays import SCOPE_COLUMNS, attribute_lists
from trace_platform.tables.trace_spans import ATTRIBUTE_VALUE_PATHS

_BLOOM_PATHS = dict(zip(SCOPES, ATTRIBUTE_VALUE_PATHS, strict=True))
_COMPARISONS = {
    "=": pc.equal,
    "text": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
    "~": pc.match_substring,
}


@dataclass(frozen=True)
class _AttributeProbe(MayContain):
    """Prunes by the blooms of attribute values, except where an array could hide the value."""

    keys: frozenset[str]

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        if arrays.may_hide_elements(footer.key_values, self.keys):
            return groups
        return super().keep_groups(file, footer, groups)


def columns_of(leaves: Iterable[Leaf]) -> set[str]:
    columns: set[str] = set()
    for leaf in leaves:
        match leaf:
            case Field():
                columns.add(leaf.column)
            case Attribute():
                columns.update(name for scope in leaf.scopes for name in SCOPE_COLUMNS[scope])
            case Entity():
                columns.update(ENTITY_COLUMNS)
    return columns


def bloom_probe(leaves: Sequence[Leaf]) -> MayContain | None:
    """Rules out row groups in which none of these can hold, where all of them are equalities."""
    paths, texts, keys = set[str](), set[str](), set[str]()
    for leaf in leaves:
        if not isinstance(leaf, Attribute) or leaf.operator not in ("=", "text"):
            return None
        paths.update(_BLOOM_PATHS[scope] for scope in leaf.scopes)
        texts.update(_spellings(leaf.value))
        keys.add(leaf.key)
    probe = _AttributeProbe(tuple(sorted(paths)), tuple(sorted(texts)), frozenset(keys))
    return probe if leaves else None


def matches(spans: pa.Table, condition: Condition, entity_keys: Sequence[str]) -> pa.Array:
    return evaluate(condition, lambda leaf: holds(spans, leaf, entity_keys), len(spans))


def holds(spans: pa.Table, leaf: Leaf, entity_keys: Sequence[str]) -> pa.Array:
    """For each span, whether the leaf is true of it. Never null."""
    if isinstance(leaf, Field):
        values = spans[leaf.column].combine_chunks()
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.int64())
        if leaf.column == "duration_ns":
            values = pc.max_element_wise(values, 0)
        return _compare(values, leaf.operator, leaf.value)
    mask = np.zeros(len(spans), dtype=bool)
    if isinstance(leaf, Entity):
        mentions = entity_mentions(spans, entity_keys)
        mask[mentions["row"].filter(pc.equal(mentions["entity_id"], leaf.id)).to_numpy()] = True
        return pa.array(mask)
    for scope in leaf.scopes:
        for owners, maps, letters in attribute_lists(spans, scope):
            mask[owners[_lists_with(maps, letters, leaf)]] = True
    return pa.array(mask)


def _lists_with(maps: pa.MapArray, letters: pa.StringArray, leaf: Attribute) -> np.ndarray:
    offsets = maps.offsets.to_numpy()
    pairs = maps.values.slice(offsets[0], offsets[-1] - offsets[0])
    at = np.flatnonzero(pc.equal(pairs.field(0), leaf.key).to_numpy(zero_copy_only=False))
    owners: np.ndarray = np.searchsorted(offsets, at + offsets[0], "right") - 1
    if not len(at) or leaf.operator == "exists":
        return owners
    texts = pairs.field(1).take(at).fill_null("")
    kinds = _letters_at(letters, owners, at + offsets[0] - offsets[owners])
    operator: Operator = "=" if leaf.operator == "!=" else leaf.operator
    passed = _typed_compare(texts, kinds, operator, leaf.value)
    if len(nested := np.flatnonzero(np.isin(kinds, arrays.NESTED_LETTERS) & ~passed)):
        for letter in np.unique(kinds[nested]):
            some = nested[kinds[nested] == letter]
            passed[some] = _any_element(texts.take(some), chr(letter), operator, leaf.value)
    return owners.compress(~passed if leaf.operator == "!=" else passed)


def _any_element(texts: pa.Array, letter: str, operator: Operator, value: Scalar) -> np.ndarray:
    """For each stored array, whether one of its elements compares so with the value."""
    candidates = texts.unique()
    if isinstance(value, str) and operator in ("=", "text", "~"):
        # Parsing is slow, and an array that has the value also has its text.
        escaped = arrays.array_of(value).removeprefix('["').removesuffix('"]')
        candidates = candidates.filter(pc.match_substring(candidates, escaped))
    found = [arrays.elements(text, letter) for text in candidates.to_pylist()]
    owners = np.repeat(np.arange(len(found)), np.array([len(each) for each in found], np.intp))
    elements = pa.array([text for each in found for text, _ in each], pa.string())
    kinds = np.array([ord(kind) for each in found for _, kind in each], np.uint8)
    passed = candidates.take(owners[_typed_compare(elements, kinds, operator, value)])
    return _numpy(pc.is_in(texts, passed.unique()))


def _letters_at(letters: pa.StringArray, lists: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A value without a letter, which another tool wrote, is a string."""
    chosen = letters.take(lists).fill_null("")
    _, offsets, data = chosen.buffers()
    starts = np.frombuffer(offsets, np.int32, len(chosen) + 1)
    present = places < np.diff(starts)
    kinds = np.full(len(lists), ord(stored.STRING), np.uint8)
    kinds[present] = np.frombuffer(data or b"", np.uint8)[(starts[:-1] + places)[present]]
    return kinds


def _typed_compare(
    texts: pa.Array, kinds: np.ndarray, operator: Operator, value: Scalar
) -> np.ndarray:
    """Numbers compare with numbers, of either type; strings and booleans only with their own."""
    if operator in ("~", "text"):
        return _numpy(_compare(texts, operator, str(value))).copy()
    result = np.zeros(len(texts), dtype=bool)

    def test(letter: str, kind: pa.DataType, other: Scalar) -> None:
        if (mine := kinds == ord(letter)).any():
            result[mine] = _numpy(_compare(texts.filter(mine).cast(kind), operator, other))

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
            result[mine] = _numpy(_compare(compared, operator, value if exact is None else exact))
    return result


def _as_integer(number: float) -> int | None:
    whole = math.isfinite(number) and number == int(number) and -(2**63) <= number < 2**63
    return int(number) if whole else None


def _compare(values: pa.Array, operator: Operator, value: Scalar) -> pa.Array:
    if operator == "exists":
        return values.is_valid()
    return _COMPARISONS[operator](values, value).fill_null(False)


def _numpy(mask: pa.Array) -> np.ndarray:
    return np.asarray(mask.to_numpy(zero_copy_only=False))


def _spellings(value: Scalar) -> set[str]:
    """Every stored text that can equal a value."""
    if isinstance(value, str):
        return {value, arrays.array_of(value)}
    if isinstance(value, bool):
        return {str(value).lower()}
    doubles = pa.array([float(value), *([0.0, -0.0] if value == 0 else [])]).cast(pa.string())
    exact = _as_integer(value)
    return {*doubles.to_pylist(), *([] if exact is None else [str(exact)])}
