"""The true answers about the copies of a recording, worked out in plain Python."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from trace_platform.workloads.incident.copies import MINUTE_NS, Copies, RecordedSpan
from trace_platform.workloads.truth import PAGE, WrongAnswerError

Series = Mapping[tuple[str | None, int], float]
"""Values by their group and by the second at which their minute starts. None is zero."""


@dataclass(frozen=True)
class NewestTraces:
    """The first page that a search must give."""

    starts: Mapping[str, int]
    """Of the page's traces, and of any that tie with its last, in microseconds. Newest first."""

    def check(self, trace_ids: Sequence[str]) -> None:
        found = [self.starts.get(each) for each in dict.fromkeys(trace_ids)]
        if len(found) != len(trace_ids) or found != [*self.starts.values()][:PAGE]:
            raise WrongAnswerError(f"A search gave {list(trace_ids)}, not {[*self.starts][:PAGE]}.")


def newest_traces(
    copies: Copies, matching: Iterable[RecordedSpan], among: Iterable[int] | None = None
) -> NewestTraces:
    """Of the traces that have one of these spans, in some copies or in all."""
    starts = dict.fromkeys({span.trace_id for span in matching}, copies.end_ns * 2)
    for span in copies.spans:
        if span.trace_id in starts:
            starts[span.trace_id] = min(starts[span.trace_id], span.start_ns)
    newest_first = sorted(starts, key=lambda trace: -starts[trace])
    page: dict[str, int] = {}
    last = 0
    for copy in sorted(range(copies.count) if among is None else among, reverse=True):
        for trace in newest_first:
            start = (starts[trace] + copies.shift_ns(copy)) // 1000
            if len(page) >= PAGE and start < last:
                return NewestTraces(page)
            page[copies.id_in(copy, trace)] = last = start
    return NewestTraces(page)


def by_minute(
    copies: Copies,
    group_of: Callable[[RecordedSpan], str | None],
    measure: Callable[[Sequence[RecordedSpan]], float],
) -> Series:
    groups = defaultdict[tuple[str | None, int], list[RecordedSpan]](list)
    for span in copies.spans:
        groups[group_of(span), (span.start_ns + copies.shift_ns(0)) // MINUTE_NS].append(span)
    return {
        (group, (minute * MINUTE_NS + copy * copies.period_ns) // 10**9): value
        for (group, minute), spans in groups.items()
        if (value := measure(spans))
        for copy in range(copies.count)
    }


def duration_percentile(spans: Sequence[RecordedSpan], percent: int) -> int:
    """Nearest-rank, in nanoseconds."""
    return sorted(span.duration_ns for span in spans)[math.ceil(len(spans) * percent / 100) - 1]


def check_series(found: Series, true: Series, tolerance: float) -> None:
    """A value may differ from the true one by this share of the greater of the two."""
    for key in {*found, *true}:
        value, exact = found.get(key, 0), true.get(key, 0)
        if not abs(value - exact) <= tolerance * max(value, exact) + 1e-9:
            raise WrongAnswerError(f"{key[0]} at {key[1]} s was {value:g}, not {exact:g}.")
