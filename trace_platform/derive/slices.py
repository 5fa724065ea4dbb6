"""Cutting a large plan of spans into slices that fit in memory and share no span."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trace_platform.lake.filters import Between
from trace_platform.lake.plan import Plan
from trace_platform.times import HOUR, MINUTE, SECOND

SLICE_ROWS = 250_000
_SLICE_BYTES = 32 * 2**20
"""As stored. Spans that carry prompts or images pass this long before they pass the rows."""
_LAST_ID = "\U0010ffff"


@dataclass(frozen=True)
class Slice:
    """The plan's spans within one range of times and one of trace ids."""

    plan: Plan
    times: Between
    ids: Between


def slices(plan: Plan, start: int, end: int) -> Iterator[Slice]:
    """Appended files divide by time and compacted ones by id, so each cut takes the cheaper way."""
    whole = Slice(plan, Between("start_time", start, end), Between("trace_id", "", _LAST_ID))
    waiting = [whole] if plan.parts else []
    while waiting:
        piece = waiting.pop()
        cuts = list(_cuts(piece)) if _is_large(piece.plan) else []
        useful = [cut for cut in cuts if max(half.plan.rows for half in cut) < piece.plan.rows]
        if useful:
            best = min(useful, key=lambda cut: sum(half.plan.rows**2 for half in cut))
            waiting += [half for half in reversed(best) if half.plan.parts]
        else:
            yield replace(piece, plan=piece.plan.narrowed(piece.times))


def _is_large(plan: Plan) -> bool:
    return plan.rows > SLICE_ROWS or plan.size > _SLICE_BYTES


def _cuts(piece: Slice) -> Iterator[list[Slice]]:
    if middle := _median(piece.plan, "start_time"):
        for unit in (HOUR, MINUTE, SECOND):
            for at in (middle // unit * unit, middle // unit * unit + unit):
                if piece.times.low < at < piece.times.high:
                    halves = replace(piece.times, high=at), replace(piece.times, low=at)
                    yield [Slice(_within(piece.plan, h), h, piece.ids) for h in halves]
    if (at := _median(piece.plan, "trace_id")) and piece.ids.low < at < piece.ids.high:
        halves = replace(piece.ids, high=at), replace(piece.ids, low=at)
        yield [Slice(_within(piece.plan, h), piece.times, h) for h in halves]


def _within(plan: Plan, half: Between) -> Plan:
    """The new range implies any earlier one that it lies in, so the filters do not pile up."""
    kept = [
        each
        for each in plan.filters
        if not (
            isinstance(each, Between)
            and each.column == half.column
            and each.low <= half.low
            and half.high <= each.high
        )
    ]
    return replace(plan, filters=kept).narrowed(half)


def _median(plan: Plan, column: str) -> Any:
    """Of the row groups' least values."""
    values = sorted(
        part.footer.limits[column][0][group]
        for part in plan.parts
        if column in part.footer.limits
        for group in part.groups
    )
    return values[len(values) // 2] if values else None
