"""Evaluates an expression on files and on row groups, from their statistics and bloom filters.

Pruning may keep what holds no matching row, but never drops what holds one.
"""

from bisect import bisect_left, bisect_right
from datetime import date
from typing import Any

import numpy as np

from trace_platform import times
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.parquet.bloom import hash_texts
from trace_platform.storage.parquet.footer import Footer
from trace_platform.storage.scan.attributes import equal_texts
from trace_platform.storage.scan.expressions import (
    And,
    Attribute,
    Between,
    Committed,
    Compare,
    Expression,
    Not,
    OneOf,
    Or,
)
from trace_platform.tables.attribute_arrays import may_hide_elements
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import ATTRIBUTE_VALUE_PATHS


def file_may_match(expression: Expression, file: DataFile) -> bool:
    """Judged from the Delta log alone: the file's partition values and statistics."""
    match expression:
        case Between() | OneOf() | Compare():
            if expression.column in file.partition_values:
                return _partition_may_match(expression, file.partition_values[expression.column])
            bounds = file.min_max.get(expression.column)
            return bounds is None or _range_may_match(expression, *bounds)
        case Committed(after, until):
            stored = file.min_max.get(VERSION_COLUMN)
            oldest = min(int(stored[0]), file.version) if stored else file.version
            return file.version > after and oldest <= until
        case And(operands):
            return all(file_may_match(operand, file) for operand in operands)
        case Or(operands):
            return any(file_may_match(operand, file) for operand in operands)
        case Attribute() | Not():
            return True


def groups_that_may_match(
    expression: Expression, file: DataFile, footer: Footer, groups: list[int]
) -> list[int]:
    """Those of some row groups that the file's footer does not rule out."""
    if not groups:
        return groups
    match expression:
        case OneOf():
            return _groups_with_one_of(expression, footer, groups)
        case Compare(column, "=", str(text)) if column in footer.blooms:
            return _groups_with_one_of(OneOf(column, [text]), footer, groups)
        case Between() | Compare():
            if expression.column not in footer.min_max:
                return groups
            least, greatest = footer.min_max[expression.column]
            return [g for g in groups if _range_may_match(expression, least[g], greatest[g])]
        case Committed():
            return _groups_committed_after(expression.after, file, footer, groups)
        case Attribute():
            return _groups_with_attribute(expression, footer, groups)
        case And(operands):
            for operand in operands:
                groups = groups_that_may_match(operand, file, footer, groups)
            return groups
        case Or(operands):
            possible = (operand for operand in operands if file_may_match(operand, file))
            kept = (groups_that_may_match(operand, file, footer, groups) for operand in possible)
            return sorted(set[int]().union(*kept))
        case Not():
            return groups


def _range_may_match(leaf: Between | OneOf | Compare, least: Any, greatest: Any) -> bool:
    match leaf:
        case Between(_, low, high):
            return bool(least < high and greatest >= low)
        case OneOf():
            return bool(_values_within(leaf, least, greatest))
        case Compare(_, "=", value):
            return bool(least <= value <= greatest)
        case Compare(_, "<", value):
            return bool(least < value)
        case Compare(_, "<=", value):
            return bool(least <= value)
        case Compare(_, ">", value):
            return bool(greatest > value)
        case Compare(_, ">=", value):
            return bool(greatest >= value)
    return True


def _partition_may_match(leaf: Between | OneOf | Compare, text: str | None) -> bool:
    """The log holds every partition value as text, so the leaf's own value tells its type."""
    if isinstance(leaf, OneOf):
        return (text or "") in leaf.values
    if text is None:
        return False
    value: int | str = text
    if not isinstance(leaf.low if isinstance(leaf, Between) else leaf.value, str):
        is_date = "-" in text[1:]
        value = times.day_number(date.fromisoformat(text)) if is_date else int(text)
    return _range_may_match(leaf, value, value)


def _values_within(leaf: OneOf, least: Any, greatest: Any) -> range:
    return range(bisect_left(leaf.values, least), bisect_right(leaf.values, greatest))


def _groups_with_one_of(leaf: OneOf, footer: Footer, groups: list[int]) -> list[int]:
    """Each group's bloom filter is probed only for the values that its statistics allow."""
    if leaf.column in footer.min_max:
        least, greatest = footer.min_max[leaf.column]
        candidates = {g: _values_within(leaf, least[g], greatest[g]) for g in groups}
    else:
        candidates = dict.fromkeys(groups, range(len(leaf.values)))
    candidates = {group: values for group, values in candidates.items() if values}
    if not candidates or leaf.column not in footer.blooms:
        return list(candidates)
    owners = np.repeat(list(candidates), [len(values) for values in candidates.values()])
    hashes = np.concatenate([leaf.hashes[each.start : each.stop] for each in candidates.values()])
    return sorted(set(owners[footer.blooms[leaf.column].may_hold(owners, hashes)].tolist()))


def _groups_committed_after(
    version: int, file: DataFile, footer: Footer, groups: list[int]
) -> list[int]:
    # Nulls stand for the file's version, which statistics leave out. A file has some only if that
    # version is above its greatest stored one.
    greatest = footer.min_max.get(VERSION_COLUMN, ((), ()))[1]
    if not greatest or max(greatest) != file.version:
        return groups
    return [group for group in groups if int(greatest[group]) > version]


def _groups_with_attribute(leaf: Attribute, footer: Footer, groups: list[int]) -> list[int]:
    paths = [ATTRIBUTE_VALUE_PATHS[scope] for scope in leaf.scopes]
    texts = equal_texts(leaf)
    if texts is None or any(path not in footer.blooms for path in paths):
        return groups
    matches_elements = leaf.operator != "whole_text"
    if matches_elements and may_hide_elements(footer.key_values, frozenset([leaf.key])):
        return groups
    owners = np.tile(groups, len(texts))
    hashes = hash_texts(texts).repeat(len(groups))
    held = [footer.blooms[path].may_hold(owners, hashes) for path in paths]
    return sorted(set(owners[np.logical_or.reduce(held)].tolist()))
