"""Walking a window of traces in growing steps, so that a search can stop once its page is full."""

from collections.abc import Iterator

import numpy as np

from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.time_ranges import Range

GROWTH = 8
LARGEST_STEP = 130_000
_SPANS_A_TRACE = 8


def steps(
    derived_table: DerivedTableReader, start: int, end: int, first: int, *, backward: bool
) -> Iterator[Range]:
    """Ranges that tile the window, the first of about `first` traces, cut from statistics."""
    derived, spans = derived_table.derived, derived_table.spans
    sources: list[tuple[int, int, float]] = [
        (*file.time_span(derived.table), file.rows or 1)
        for partition in derived.between(start, end).values()
        for file in partition.files.values()
    ]
    sources += [
        (*file.time_span(TRACE_SPANS), (file.rows or 1) / _SPANS_A_TRACE)
        for file in newer_files(spans, derived_table.covered, start, end)
    ]
    lows, highs, rows = np.array(sources or [(0, 0, 0)], dtype=np.float64).T

    def traces_before(moment: int) -> float:
        """Supposing that each file's traces are spread evenly over its time."""
        return float(np.clip((moment - lows) / (highs - lows + 1), 0, 1) @ rows)

    wanted = first
    while traces_before(end) - traces_before(start) > 2 * wanted and end - start > 1:
        goal = traces_before(end) - wanted if backward else traces_before(start) + wanted
        low, high = start + 1, end - 1
        while low < high:
            middle = (low + high + backward) // 2
            if backward:
                low, high = (middle, high) if traces_before(middle) <= goal else (low, middle - 1)
            else:
                low, high = (low, middle) if traces_before(middle) >= goal else (middle + 1, high)
        yield (low, end) if backward else (start, low)
        start, end = (start, low) if backward else (low, end)
        wanted = min(wanted * GROWTH, max(first, LARGEST_STEP))
    if start < end:
        yield start, end
