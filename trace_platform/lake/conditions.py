"""Filters for conditions that come from SQL: any ordered column, and any mix of AND and OR."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.lake.files import DataFile, Value
from trace_platform.lake.filters import Filter
from trace_platform.lake.footer import Footer


@dataclass(frozen=True)
class Within(Filter):
    """From `low` to `high`, both included; None leaves that end open."""

    column: str
    kind: pa.DataType
    low: Value | None
    high: Value | None

    @property
    def columns(self) -> Sequence[str]:
        return (self.column,)

    def keeps_file(self, file: DataFile) -> bool:
        if self.column not in file.partition_values:
            limits = file.limits.get(self.column)
            return limits is None or self._overlaps(*limits)
        if (text := file.partition_values[self.column]) is None:
            return False
        value: Value = text
        if pa.types.is_date(self.kind):
            value = times.day_number(date.fromisoformat(text))
        elif pa.types.is_integer(self.kind):
            value = int(text)
        return self._overlaps(value, value)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        if self.column not in footer.limits:
            return groups
        least, greatest = footer.limits[self.column]
        return [group for group in groups if self._overlaps(least[group], greatest[group])]

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        ends = ((pc.greater_equal, self.low), (pc.less_equal, self.high))
        values = rows[self.column]
        tests = [test(values, pa.scalar(end, self.kind)) for test, end in ends if end is not None]
        return functools.reduce(pc.and_, tests)

    def _overlaps(self, least: Any, greatest: Any) -> bool:
        return (self.low is None or greatest >= self.low) and (
            self.high is None or least <= self.high
        )


@dataclass(frozen=True)
class AnyOf(Filter):
    """Every filter of at least one alternative. It only prunes: the caller tests the rows."""

    alternatives: Sequence[Sequence[Filter]]

    def keeps_file(self, file: DataFile) -> bool:
        return any(all(each.keeps_file(file) for each in some) for some in self.alternatives)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        kept: set[int] = set()
        for filters in self.alternatives:
            some = groups
            for each in filters:
                some = each.keep_groups(file, footer, some) if each.keeps_file(file) else []
            kept.update(some)
        return sorted(kept)
