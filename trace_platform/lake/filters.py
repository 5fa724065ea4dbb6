"""Conditions that a scan applies at every level: to files, to row groups and to rows."""

import functools
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.lake.bloom import hash_texts
from trace_platform.lake.files import DataFile
from trace_platform.lake.footer import Footer
from trace_platform.tables.declaration import VERSION_COLUMN


class Filter(ABC):
    """Pruning may keep too much, but never too little. Only `mask` is exact."""

    @property
    def columns(self) -> Sequence[str]:
        return ()

    def keeps_file(self, file: DataFile) -> bool:
        return True

    @abstractmethod
    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]: ...

    def mask(self, rows: pa.Table) -> pa.ChunkedArray | None:
        return None


@dataclass(frozen=True)
class Between(Filter):
    """From `low` up to but not including `high`. Times are microseconds since 1970."""

    column: str
    low: Any
    high: Any

    @property
    def columns(self) -> Sequence[str]:
        return (self.column,)

    def keeps_file(self, file: DataFile) -> bool:
        limits = file.limits.get(self.column)
        return limits is None or (limits[0] < self.high and limits[1] >= self.low)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        if self.column not in footer.limits:
            return groups
        least, greatest = footer.limits[self.column]
        return [g for g in groups if least[g] < self.high and greatest[g] >= self.low]

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        values = rows[self.column]
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.int64())
        return pc.and_(pc.greater_equal(values, self.low), pc.less(values, self.high))


@dataclass(frozen=True)
class Committed(Filter):
    """Rows first committed after one version, and no later than another."""

    after: int
    until: int = 2**63 - 1

    @property
    def columns(self) -> Sequence[str]:
        return (VERSION_COLUMN,)

    def keeps_file(self, file: DataFile) -> bool:
        oldest = int(file.limits[VERSION_COLUMN][0]) if VERSION_COLUMN in file.limits else None
        return file.version > self.after and min(file.version, oldest or file.version) <= self.until

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        # Nulls stand for the file's version, which statistics leave out. A file has some only if
        # that version is above its greatest stored one.
        least, greatest = footer.limits.get(VERSION_COLUMN, ((), ()))
        if least:
            groups = [group for group in groups if int(least[group]) <= self.until]
        if not greatest or max(greatest) != file.version:
            return groups
        return [group for group in groups if int(greatest[group]) > self.after]

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        versions = rows[VERSION_COLUMN]
        return pc.and_(pc.greater(versions, self.after), pc.less_equal(versions, self.until))


class OneOf(Filter):
    """A text column has one of these values."""

    def __init__(self, column: str, values: Iterable[str]) -> None:
        self.column = column
        self.values: list[Any] = sorted(set(values))

    def __repr__(self) -> str:
        shown = self.values if len(self.values) <= 5 else f"<{len(self.values)} values>"
        return f"OneOf(column={self.column!r}, values={shown})"

    @property
    def columns(self) -> Sequence[str]:
        return (self.column,)

    @cached_property
    def _hashes(self) -> NDArray[np.uint64]:
        return hash_texts(self.values)

    @cached_property
    def _array(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    def keeps_file(self, file: DataFile) -> bool:
        if self.column in file.partition_values:
            return (file.partition_values[self.column] or "") in self.values
        limits = file.limits.get(self.column)
        return bool(self.values if limits is None else self._within(*limits))

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        if self.column in footer.limits:
            least, greatest = footer.limits[self.column]
            spans = {g: span for g in groups if (span := self._within(least[g], greatest[g]))}
        else:
            spans = dict.fromkeys(groups, range(len(self.values)))
        if spans and (blooms := footer.blooms.get(self.column)):
            owners = np.repeat(list(spans), [len(span) for span in spans.values()])
            hashes = np.concatenate([self._hashes[s.start : s.stop] for s in spans.values()])
            return sorted(set(owners[blooms.may_hold(owners, hashes)].tolist()))
        return list(spans)

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.is_in(rows[self.column], self._array)

    def _within(self, least: Any, greatest: Any) -> range:
        return range(bisect_left(self.values, least), bisect_right(self.values, greatest))


@dataclass(frozen=True)
class Other(Filter):
    """A text column has any value but this one."""

    column: str
    value: str

    @property
    def columns(self) -> Sequence[str]:
        return (self.column,)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        return groups

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.not_equal(rows[self.column], self.value).fill_null(True)


@dataclass(frozen=True)
class MayContain(Filter):
    """One of these leaves holds one of these texts. It only prunes: the caller tests the rows."""

    paths: tuple[str, ...]
    texts: tuple[str, ...]

    @cached_property
    def _hashes(self) -> NDArray[np.uint64]:
        return hash_texts(self.texts)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        if not groups or any(path not in footer.blooms for path in self.paths):
            return groups
        owners = np.array(groups * len(self.texts))
        hashes = self._hashes.repeat(len(groups))
        held = [footer.blooms[path].may_hold(owners, hashes) for path in self.paths]
        return sorted(set(owners[np.logical_or.reduce(held)].tolist()))


@dataclass(frozen=True)
class AnyOf(Filter):
    """All the filters of some one choice hold. One scan of several ranges is one round trip."""

    choices: Sequence[Sequence[Filter]]

    @property
    def columns(self) -> Sequence[str]:
        return [name for choice in self.choices for each in choice for name in each.columns]

    def keeps_file(self, file: DataFile) -> bool:
        return any(all(each.keeps_file(file) for each in choice) for choice in self.choices)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        kept: set[int] = set()
        for choice in self.choices:
            some = groups
            for each in choice:
                some = each.keep_groups(file, footer, some)
            kept.update(some)
        return sorted(kept)

    def mask(self, rows: pa.Table) -> pa.ChunkedArray | None:
        masks = [passing(rows, choice) for choice in self.choices]
        return (
            None if any(mask is None for mask in masks) else functools.reduce(pc.or_kleene, masks)
        )


def passing(rows: pa.Table, filters: Iterable[Filter]) -> pa.ChunkedArray | None:
    """Which rows pass every filter; None if no filter tests rows."""
    masks = [mask for each in filters if (mask := each.mask(rows)) is not None]
    return functools.reduce(pc.and_kleene, masks) if masks else None


def filtered(rows: pa.Table, filters: Iterable[Filter], columns: Sequence[str]) -> pa.Table:
    mask, rows = passing(rows, filters), rows.select(columns)
    return rows if mask is None or pc.all(mask, skip_nulls=False).as_py() else rows.filter(mask)
