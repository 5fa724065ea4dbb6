"""Time series in memory, and the stages that work on them: ranks, thresholds and arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.errors import InvalidInputError
from trace_platform.query.traceql.evaluation.values import Indices
from trace_platform.query.traceql.language.terms import COMPARISONS
from trace_platform.storage.scan.budget import current_budget
from trace_platform.tables import attribute_values as stored

Floats = NDArray[np.float64]

QUANTILE_LABEL = "p"
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_WORKING_COPIES = 4


class Label(NamedTuple):
    """One of the values that set a series apart, in the form of a stored attribute."""

    key: str
    text: str | None
    """None for nil."""
    type: str

    @classmethod
    def of_number(cls, key: str, number: float) -> "Label":
        return cls(key, repr(float(number)).removesuffix(".0"), stored.DOUBLE)


Labels = tuple[Label, ...]


@dataclass(frozen=True)
class Steps:
    """The equal steps that a window is cut into, in microseconds."""

    start: int
    width: int
    count: int

    @property
    def end(self) -> int:
        return self.start + self.width * self.count

    def of(self, times: NDArray[np.int64]) -> Indices:
        return (times - self.start) // self.width


@dataclass(frozen=True)
class Exemplar:
    """A span that counted towards a sample."""

    labels: Labels
    step: int
    time: int
    trace_id: str
    span_id: str
    value: float | None
    """What was measured of the span. None stands for the sample's own value."""


@dataclass(frozen=True, eq=False)
class SeriesSet:
    """Series that share their steps."""

    labels: Sequence[Labels]
    samples: Floats
    """A row for each series and a column for each step. NaN where there is no sample."""
    exemplars: Sequence[Exemplar] = ()

    def ranked(self, count: int, *, largest: bool) -> "SeriesSet":
        """Of equal samples, the series whose labels sort first wins."""
        ordered = self.sorted()
        places = np.argsort(-ordered.samples if largest else ordered.samples, 0, kind="stable")
        samples = ordered.samples.copy()
        np.put_along_axis(samples, places[count:], np.nan, 0)
        return replace(ordered, samples=samples).without_empty()

    def passing(self, operator: str, value: float) -> "SeriesSet":
        passed = COMPARISONS[operator](self.samples, value)
        return replace(self, samples=np.where(passed, self.samples, np.nan)).without_empty()

    def without_empty(self) -> "SeriesSet":
        return self._take(np.flatnonzero(~np.isnan(self.samples).all(1)).tolist())

    def sorted(self) -> "SeriesSet":
        keys = [tuple(map(_sort_key, labels)) for labels in self.labels]
        return self._take(sorted(range(len(keys)), key=keys.__getitem__))

    def _take(self, rows: list[int]) -> "SeriesSet":
        return replace(self, labels=[self.labels[row] for row in rows], samples=self.samples[rows])


def empty_samples(series: int, steps: Steps) -> Floats:
    """All NaN. Refuses the query if it may not hold so many."""
    if budget := current_budget():
        budget.hold(series * steps.count * 8 * _WORKING_COPIES)
    return np.full((series, steps.count), np.nan)


def combined(operator: str, left: SeriesSet | float, right: SeriesSet | float) -> SeriesSet:
    """Series are paired by the labels that both sides have. Dividing by zero gives no sample."""
    if isinstance(left, SeriesSet) and isinstance(right, SeriesSet):
        labels, rows = _paired(left, right)
        a, b = left.samples[rows[0]], right.samples[rows[1]]
        renamed = dict(zip((left.labels[row] for row in rows[0]), labels, strict=True))
        exemplars = _relabelled(left.exemplars, renamed)
    else:
        series = left if isinstance(left, SeriesSet) else right
        assert isinstance(series, SeriesSet)
        labels = list(series.labels)
        a, b = (np.asarray(s.samples if isinstance(s, SeriesSet) else s) for s in (left, right))
        exemplars = _relabelled(series.exemplars, dict(zip(labels, labels, strict=True)))
    with np.errstate(all="ignore"):
        samples = _ARITHMETIC[operator](a, b)
    return SeriesSet(labels, np.where(np.isfinite(samples), samples, np.nan), exemplars)


def labels_of(keys: Sequence[str], columns: Iterable[pa.StructArray], count: int) -> list[Labels]:
    """From a column of rendered values for each key."""
    each_key = [
        [
            Label(key, *pair)
            for pair in zip(*(part.to_pylist() for part in column.flatten()), strict=True)
        ]
        for key, column in zip(keys, columns, strict=True)
    ]
    return list(zip(*each_key, strict=True)) if keys else [()] * count


def _paired(left: SeriesSet, right: SeriesSet) -> tuple[list[Labels], tuple[list[int], list[int]]]:
    """The labels of the results, and the rows of each side that they come from."""
    sides = [list(left.labels), list(right.labels)]
    if all(
        len({x for each in side for x in each if x.key == QUANTILE_LABEL}) == 1 for side in sides
    ):
        # One quantile is being set against another.
        sides = [[tuple(x for x in each if x.key != QUANTILE_LABEL) for each in s] for s in sides]
    keys = [{label.key for labels in side for label in labels} for side in sides]
    finer = 0 if keys[0] >= keys[1] else 1
    if not keys[finer] >= keys[1 - finer]:
        raise InvalidInputError(
            f"Series by {', '.join(sorted(keys[0]))} cannot be paired with series by "
            f"{', '.join(sorted(keys[1]))}. Group one side by all that the other is grouped by."
        )
    partners = {frozenset(labels): row for row, labels in enumerate(sides[1 - finer])}
    labels: list[Labels] = []
    rows: tuple[list[int], list[int]] = ([], [])
    for row, each in enumerate(sides[finer]):
        shared = frozenset(label for label in each if label.key in keys[1 - finer])
        if shared in partners:
            labels.append(each)
            rows[finer].append(row)
            rows[1 - finer].append(partners[shared])
    return labels, rows


def _relabelled(exemplars: Iterable[Exemplar], labels: dict[Labels, Labels]) -> list[Exemplar]:
    return [
        replace(each, labels=labels[each.labels], value=None)
        for each in exemplars
        if each.labels in labels
    ]


def _sort_key(label: Label) -> tuple[str, bool, str, float, str]:
    is_number = label.text is not None and label.type in (stored.INTEGER, stored.DOUBLE)
    number = float(label.text or 0) if is_number else 0.0
    return label.key, label.text is None, label.type, number, label.text or ""
