"""Plans how to read a window of a derived table. It is pure: it reads nothing and keeps nothing.

A derived table lags behind the spans, and may still count spans that were deleted. So a window is
cut into segments, and each gets the cheapest source that is exact for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trace_platform.time_ranges import Range

Reason = Literal["not_derived", "erased", "ragged_edge", "filter", "step", "overflow"]
"""Why spans were read for an answer that a derived table could otherwise have given."""


@dataclass(frozen=True)
class Stored:
    """A range of time that is answered by the derived rows as they are."""

    start: int
    end: int
    complete_until: int | None = None
    """Set if the rows are stale from this time on, and correcting them would cost too much."""


@dataclass(frozen=True)
class Corrected:
    """A range that is answered by the derived rows, together with the spans not yet derived."""

    start: int
    end: int


@dataclass(frozen=True)
class Raw:
    """A range that is answered from spans alone."""

    start: int
    end: int
    reason: Reason


Segment = Stored | Corrected | Raw


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """How much is not yet derived that may change a range's rows, beside the range's own size."""

    rows: int
    size: int
    """In stored bytes."""
    earliest: int
    """No span of the backlog starts before this."""
    rows_in_range: int
    size_of_range: int


def plan_segments(
    erased: Sequence[Range], backlogs: Mapping[Range, Backlog | None], max_scan_size: int
) -> list[Segment]:
    """The segments of a window, in order of time.

    `erased` are its ranges whose rows cannot be trusted. `backlogs` has each of its other ranges.
    """
    segments: list[Segment] = [Raw(start, end, "erased") for start, end in erased]
    segments += (plan_range(*each, backlog, max_scan_size) for each, backlog in backlogs.items())
    return sorted(segments, key=lambda segment: segment.start)


def plan_range(start: int, end: int, backlog: Backlog | None, max_scan_size: int) -> Segment:
    """The cheapest source for a range whose stored rows are right as far as they go."""
    if backlog is None:
        return Stored(start, end)
    if min(backlog.size, backlog.size_of_range) > max_scan_size:
        return Stored(start, end, complete_until=min(max(start, backlog.earliest), end))
    if backlog.rows_in_range <= backlog.rows:
        return Raw(start, end, "not_derived")
    return Corrected(start, end)
