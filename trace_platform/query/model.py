"""What every query has in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, ClassVar, Self

import pyarrow as pa

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.settings import Settings
from trace_platform.storage.scan.expressions import Between
from trace_platform.telemetry.profile import Workload


@dataclass(frozen=True)
class Answer:
    """The result of a query: its rows, and what is said about them."""

    rows: pa.Table
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What goes beside the rows in the JSON answer, such as a cursor or the window."""


@dataclass(frozen=True, kw_only=True)
class Query(ABC):
    """The whole of a question. It is its own cache key, so every field must be hashable."""

    workload: ClassVar[Workload] = "stats"

    def resolved(self, now: datetime, settings: Settings) -> Self:
        """The same question with defaults and relative times filled in. Raises if it is invalid."""
        return self

    @abstractmethod
    def data_version(self, view: QueryContext) -> Hashable:
        """Differs whenever the data that `run` would read from this view does."""

    @abstractmethod
    def run(self, view: QueryContext) -> Answer: ...


@dataclass(frozen=True, kw_only=True)
class WindowQuery(Query, ABC):
    """A question about the times from `start` up to `end`, as users write them or as datetimes."""

    start: datetime | str | None = None
    end: datetime | str | None = None

    @property
    def snap(self) -> timedelta:
        """Times relative to now are rounded outward to this, so that repeats share an answer."""
        return timedelta(minutes=1)

    def resolved(self, now: datetime, settings: Settings) -> Self:
        step = times.micros(self.snap)
        end = _moment(self.end or "now", now, -step)
        if self.start:
            start = _moment(self.start, now, step)
        elif self.end and not _is_relative(self.end):
            start = end - times.micros(settings.default_window)
        else:
            ending = times.parse_time(str(self.end or "now"), now)
            start = times.micros(ending - settings.default_window) // step * step
        if start >= end:
            raise InvalidInputError("The window is empty: start must be before end.")
        # No span lies outside these times, and not every time outside them can be written.
        start, end = (min(max(moment, 0), times.END_OF_TIME) for moment in (start, end))
        return replace(self, start=times.from_micros(start), end=times.from_micros(end))

    @property
    def window(self) -> tuple[int, int]:
        """In microseconds, once resolved."""
        assert isinstance(self.start, datetime)
        assert isinstance(self.end, datetime)
        return times.micros(self.start), times.micros(self.end)

    def within(self, column: str) -> Between:
        return Between(column, *self.window)

    def window_metadata(self) -> dict[str, Any]:
        start, end = (times.rfc3339(times.from_micros(moment)) for moment in self.window)
        return {"start": start, "end": end}


def _is_relative(time: datetime | str) -> bool:
    return isinstance(time, str) and time.strip().startswith("now")


def _moment(time: datetime | str, now: datetime, step: int) -> int:
    """A negative step rounds a relative time up."""
    if isinstance(time, datetime) and time.tzinfo is None:
        raise InvalidInputError(f"The time {time} has no time zone.")
    moment = times.micros(times.parse_time(time, now) if isinstance(time, str) else time)
    return moment // step * step if _is_relative(time) else moment
