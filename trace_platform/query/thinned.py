"""Telling the reader of an answer that retention has taken spans which it would have needed."""

from collections.abc import Iterable
from typing import Any

from trace_platform import times
from trace_platform.derive.engine.seals import thinned_days
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import DAY, END_OF_TIME


class ThinnedDates:
    """Works out for which times one answer lacks spans that retention has taken.

    Those are all the thinned times that the query asks about, except where it has said that sealed
    rows served it. So a kind of query that says nothing is never taken for complete.
    """

    def __init__(self, spans: Snapshot) -> None:
        self._days = thinned_days(spans)
        self._asked: list[Range] = []
        self._from_sealed_rows: list[Range] = []
        self._from_spans: list[Range] = []

    def asked_about(self, start: int, end: int) -> None:
        """The engine records the window of a `WindowQuery`. Any other query records its own."""
        self._asked.append((start, end))

    def narrow_to(self, start: int, end: int) -> None:
        """For a query that has found out that other times do not bear on its answer."""
        self._asked = [(max(low, start), min(high, end)) for low, high in self._asked]

    def used_sealed_rows(self, ranges: Iterable[Range]) -> None:
        self._from_sealed_rows += ranges

    def needed_spans(self, start: int = 0, end: int = END_OF_TIME) -> None:
        """For a part of the answer. It outweighs the sealed rows that served another part."""
        self._from_spans.append((start, end))

    def within(self, start: int, end: int) -> list[Range]:
        return ranges_of(self._days, start, end)

    def metadata(self) -> dict[str, Any]:
        thinned = merged(part for each in merged(self._asked) for part in self.within(*each))
        served = without(merged(self._from_sealed_rows), self._from_spans) if thinned else []
        gaps = [{"start": _text(low), "end": _text(high)} for low, high in without(thinned, served)]
        return {"partial": True, "thinned": gaps} if gaps else {}


def ranges_of(days: Iterable[int], start: int, end: int) -> list[Range]:
    """The times of these dates within a window."""
    return merged((max(start, day * DAY), min(end, (day + 1) * DAY)) for day in days)


def _text(moment: int) -> str:
    return times.rfc3339(times.from_micros(moment))
