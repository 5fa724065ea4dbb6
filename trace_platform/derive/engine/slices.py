"""Cutting a large plan of spans into slices that fit in memory and share no span."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from trace_platform.storage.parquet.sizes import row_sizes, runs
from trace_platform.storage.scan.expressions import Between
from trace_platform.storage.scan.plan import Part, ScanPlan
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.times import HOUR, MINUTE, SECOND

SLICE_ROWS = 250_000
SLICE_BYTES = 128 * 2**20
"""Decoded. Spans that carry prompts or images pass this long before they pass the rows."""
_LAST_ID = "\U0010ffff"


@dataclass(frozen=True)
class Slice:
    """The plan's spans within one range of times and one of trace ids."""

    plan: ScanPlan
    times: Between
    ids: Between


def slices(
    plan: ScanPlan,
    start: int,
    end: int,
    columns: Sequence[str],
    reader: Scanner,
) -> Iterator[Slice]:
    """Slices in which these columns fit.

    Appended files divide by time and compacted ones by id, so each cut takes the cheaper way.
    """
    whole = Slice(plan, Between("start_time", start, end), Between("trace_id", "", _LAST_ID))
    waiting = [whole] if plan.parts else []
    while waiting:
        piece = waiting.pop()
        heavy = piece.plan.decoded_size(columns) > SLICE_BYTES
        cuts = list(_cuts(piece)) if heavy or piece.plan.rows > SLICE_ROWS else []
        useful = [cut for cut in cuts if max(half.plan.rows for half in cut) < piece.plan.rows]
        if useful:
            best = min(useful, key=lambda cut: sum(half.plan.rows**2 for half in cut))
            waiting += [half for half in reversed(best) if half.plan.parts]
            continue
        piece = replace(piece, plan=piece.plan.narrowed(piece.times))
        yield from _by_trace_ids(reader, piece, columns) if heavy else [piece]


def runs_of_groups(plan: ScanPlan, slices_each: int) -> list[ScanPlan]:
    """The plan's row groups in order, as plans of so many slices' rows. These may share spans."""
    groups = [(part, group) for part in plan.parts for group in part.groups]
    rows = np.array([part.footer.rows[group] for part, group in groups], np.int64)
    found = runs(rows, slices_each * SLICE_ROWS)
    return [of_groups(plan, groups[run.start : run.stop]) for run in found]


def of_groups(plan: ScanPlan, groups: Iterable[tuple[Part, int]]) -> ScanPlan:
    """The plan with only these of its row groups, which must be in its order."""
    parts = []
    for _, some in groupby(groups, lambda each: each[0].file):
        owners, numbers = zip(*some, strict=True)
        parts.append(replace(owners[0], groups=[*numbers]))
    return replace(plan, parts=parts)


def _by_trace_ids(reader: Scanner, piece: Slice, columns: Sequence[str]) -> Iterator[Slice]:
    """Cuts that pass through row groups, which are then decoded for each slice: a last resort."""
    weights = Counter[str]()
    for rows in reader.batches(piece.plan, [*{"trace_id", *columns}]):
        for trace_id, size in zip(
            rows["trace_id"].to_pylist(), row_sizes(rows).tolist(), strict=True
        ):
            weights[trace_id] += size
    ids = sorted(weights)
    starts = [
        ids[run.start] for run in runs(np.array([weights[each] for each in ids]), SLICE_BYTES)
    ]
    for low, high in pairwise([piece.ids.low, *starts[1:], piece.ids.high]):
        some = replace(piece.ids, low=low, high=high)
        yield Slice(_within(piece.plan, some), piece.times, some)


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


def _within(plan: ScanPlan, half: Between) -> ScanPlan:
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


def _median(plan: ScanPlan, column: str) -> Any:
    """Of the row groups' least values."""
    values = sorted(
        part.footer.min_max[column][0][group]
        for part in plan.parts
        if column in part.footer.min_max
        for group in part.groups
    )
    return values[len(values) // 2] if values else None
