"""Evaluates an expression on files and row groups, from statistics, blooms and dictionaries.

Pruning may keep what holds no matching row, but never drops what holds one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from trace_platform import times
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.parquet.dictionary_pages import as_entry
from trace_platform.storage.parquet.footer import Footer
from trace_platform.storage.scan.attributes import as_element
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    NEVER,
    And,
    Attribute,
    Between,
    Committed,
    Compare,
    Expression,
    Leaf,
    Not,
    OneOf,
    Or,
    leaves,
    substituted,
)
from trace_platform.tables.attribute_scopes import AttributeScope
from trace_platform.tables.declaration import VERSION_COLUMN, Table

Dictionaries = Callable[[str], bytes | None]
"""Gives a leaf column's distinct texts in one row group, end to end, or None if unknown."""

_MAP_PATHS: dict[AttributeScope, str] = {
    "span": "attributes.key_value",
    "resource": "resource_attributes.key_value",
    "scope": "scope_attributes.key_value",
    "event": "events.list.element.attributes.key_value",
    "link": "links.list.element.attributes.key_value",
}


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
        case And(operands):
            for operand in operands:
                groups = groups_that_may_match(operand, file, footer, groups)
            return groups
        case Or(operands):
            possible = (operand for operand in operands if file_may_match(operand, file))
            kept = (groups_that_may_match(operand, file, footer, groups) for operand in possible)
            return sorted(set[int]().union(*kept))
        case Attribute() | Not():
            return groups


def sure_time_span(table: Table, file: DataFile) -> tuple[int, int]:
    """Unlike `DataFile.time_span`, this does not trust another tool to have partitioned by date."""
    if table.time_column in file.min_max:
        return file.time_span(table)
    return -(2**63), 2**63 - 1


def left_to_test_in_files(
    expression: Expression, table: Table, files: Iterable[DataFile]
) -> dict[DataFile, Expression]:
    """For each file, the expression without the parts that the Delta log decides for all its rows.

    Files of which the log decides the same get the same object, so callers can share work too.
    """
    tests = [leaf for leaf in leaves(expression) if not isinstance(leaf, Attribute)]
    known: dict[tuple[bool | None, ...], Expression] = {}

    def left(verdicts: tuple[bool | None, ...]) -> Expression:
        decided = {
            id(leaf): ALWAYS if verdict else NEVER
            for leaf, verdict in zip(tests, verdicts, strict=True)
            if verdict is not None
        }
        return substituted(expression, lambda leaf: decided.get(id(leaf), leaf))

    found = {}
    for file in files:
        verdicts = tuple([_verdict_of_log(leaf, table, file) for leaf in tests])
        if verdicts not in known:
            known[verdicts] = left(verdicts)
        found[file] = known[verdicts]
    return found


def _verdict_of_log(leaf: Leaf, table: Table, file: DataFile) -> bool | None:
    """Whether a test is true of every row of a file or of none, if the log tells."""
    if not file_may_match(leaf, file):
        return False
    first, last = sure_time_span(table, file)
    match leaf:
        case Between(table.time_column, low, high) if low <= first and last < high:
            return True
        case Compare(table.time_column, "<" | "<=", int(high)) if last < high:
            return True
        case Compare(table.time_column, ">" | ">=", int(low)) if low < first:
            return True
    return None


def left_to_test_in_group(expression: Expression, dictionaries: Dictionaries) -> Expression:
    """Without the tests, and the scopes, whose key or text no row of a row group has."""

    def decided(leaf: Leaf) -> Expression:
        if not isinstance(leaf, Attribute):  # A plain column is as quickly decoded and tested.
            return leaf
        scopes = tuple(s for s in leaf.scopes if _scope_may_match(leaf, s, dictionaries))
        return replace(leaf, scopes=scopes) if scopes else NEVER

    return substituted(expression, decided)


def scope_may_have(key: str, scope: AttributeScope, dictionaries: Dictionaries) -> bool:
    keys = dictionaries(f"{_MAP_PATHS[scope]}.key")
    return keys is None or as_entry(key) in keys


def _scope_may_match(leaf: Attribute, scope: AttributeScope, dictionaries: Dictionaries) -> bool:
    if not scope_may_have(leaf.key, scope, dictionaries):
        return False
    if leaf.operator not in ("=", "text", "whole_text", "contains"):
        return True
    if not isinstance(leaf.value, str):
        return True
    values = dictionaries(f"{_MAP_PATHS[scope]}.value")
    spellings = {leaf.value, as_element(leaf.value)}
    return values is None or any(text.encode() in values for text in spellings)


def _range_may_match(leaf: Between | OneOf | Compare, least: Any, greatest: Any) -> bool:
    match leaf:
        case Between(_, low, high):
            return bool(least < high and greatest >= low)
        case OneOf():
            return bool(_values_within(leaf, least, greatest))
        case Compare(_, "=", value):
            return bool(least <= value <= greatest)
        case Compare(_, "!=", value):
            return not least == value == greatest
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
