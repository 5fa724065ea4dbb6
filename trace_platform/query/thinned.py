"""Telling the reader of an answer that retention has taken spans which it would have needed."""

from collections.abc import Iterable, Sequence
from typing import Any

from trace_platform import times
from trace_platform.derive.engine.seals import numbers_by_day, thinned_days
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import LAST_ARRIVAL, SEALED
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import DAY, END_OF_TIME


class ThinnedDates:
    """Works out for which times one answer lacks spans that retention has taken.

    Those are all the thinned times that the query asks about, except where it has said that sealed
    rows served it. So a kind of query that says nothing is never taken for complete.
    """

    def __init__(self, spans: Snapshot) -> None:
        self._spans, self._days = spans, thinned_days(spans)
        self._asked: list[Range] = []
        self._from_sealed_rows: list[Range] = []
        self._from_spans: list[Range] = []
        self._late: list[Range] = []

    def asked_about(self, start: int, end: int) -> None:
        """The engine records the window of a `WindowQuery`. Any other query records its own."""
        self._asked.append((start, end))

    def narrow_to(self, start: int, end: int) -> None:
        """For a query that has found out that other times do not bear on its answer."""
        self._asked = [(max(low, start), min(high, end)) for low, high in self._asked]

    def used_sealed_rows(self, derived: Snapshot, ranges: Sequence[Range]) -> None:
        self._from_sealed_rows += ranges
        self._late += (part for each in ranges for part in self.late(derived, *each))

    def needed_spans(self, start: int = 0, end: int = END_OF_TIME) -> None:
        """For a part of the answer. It outweighs the sealed rows that served another part."""
        self._from_spans.append((start, end))

    def within(self, start: int, end: int) -> list[Range]:
        return ranges_of(self._days, start, end)

    def late(self, derived: Snapshot, start: int, end: int) -> list[Range]:
        """The sealed times that have been sent spans since. Their rows do not count those."""
        arrivals = numbers_by_day(self._spans, LAST_ARRIVAL)  # For spans that were thinned away.
        for day, partition in self._spans.between(start, end).items():
            arrivals[day] = max(arrivals.get(day, -1), partition.newest_version)
        seals = numbers_by_day(derived, SEALED)
        return ranges_of((day for day in seals if arrivals.get(day, -1) > seals[day]), start, end)

    def metadata(self) -> dict[str, Any]:
        thinned = merged(part for each in merged(self._asked) for part in self.within(*each))
        served = without(merged(self._from_sealed_rows), self._from_spans) if thinned else []
        unasked = without([(0, END_OF_TIME)], self._asked)
        late = merged(without(self._late, unasked))
        gaps = {"thinned": without(thinned, served), "late_spans": late}
        found = {
            name: [{"start": _text(low), "end": _text(high)} for low, high in ranges]
            for name, ranges in gaps.items()
            if ranges
        }
        return {"partial": True, **found} if found else {}


def ranges_of(days: Iterable[int], start: int, end: int) -> list[Range]:
    """The times of these dates within a window."""
    return merged((max(start, day * DAY), min(end, (day + 1) * DAY)) for day in days)


def _text(moment: int) -> str:
    return times.rfc3339(times.from_micros(moment))
