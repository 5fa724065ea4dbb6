"""When each series of a rule was firing. Live alerts and trials on past data both ask this.

It is worked out from the spans each time, so a missed minute or a late span is never lost.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from trace_platform import times
from trace_platform.alerts.rules import Rule
from trace_platform.query.engine import Engine
from trace_platform.query.traceql.metrics.query import TraceQLMetrics

Labels = tuple[tuple[str, str], ...]

_STEPS_REMEMBERED = 5
"""A series that falls silent is known only by these earlier steps, until it has fired."""


@dataclass(frozen=True)
class Episode:
    """A time during which one series of a rule was firing."""

    labels: Labels
    fired_at: datetime
    resolved_at: datetime | None
    """None if it was still firing at the end."""
    value: float
    """In its last step past the threshold."""


def episodes(
    engine: Engine, rule: Rule, start: datetime, end: datetime, known: Iterable[Labels] = ()
) -> list[Episode]:
    """Those that overlap the window, by its whole steps. `known` series count even if silent."""
    end = times.from_micros(times.micros(end) // times.micros(rule.step) * times.micros(rule.step))
    earlier = rule.steps if rule.below is None else rule.steps + _STEPS_REMEMBERED
    first = min(start, end) - earlier * rule.step
    answer = engine.run(TraceQLMetrics(q=rule.query, start=first, end=end, step=rule.step))
    ends: Sequence[datetime] = answer.metadata["times"]
    series: dict[Labels, Sequence[float | None]] = dict.fromkeys(known, [None] * len(ends))
    for row in answer.rows.select(["labels", "values"]).to_pylist():
        series[tuple((key, text or "") for key, text in row["labels"])] = row["values"]
    found = _episodes(rule, ends, series or {(): [None] * len(ends)})
    return [each for each in found if each.resolved_at is None or each.resolved_at > start]


def firing(engine: Engine, rule: Rule, known: Iterable[Labels] = ()) -> list[Episode]:
    """The series that are firing now."""
    now = engine.clock() - rule.delay
    return [each for each in episodes(engine, rule, now, now, known) if each.resolved_at is None]


def _episodes(
    rule: Rule, ends: Sequence[datetime], series: Mapping[Labels, Sequence[float | None]]
) -> Iterator[Episode]:
    for labels, values in series.items():
        breaches = [rule.is_breached(value) for value in values]
        for breached, run in groupby(range(len(ends)), breaches.__getitem__):
            if breached and len(steps := list(run)) >= rule.steps:
                last = steps[-1]
                resolved_at = ends[last + 1] if last + 1 < len(ends) else None
                yield Episode(labels, ends[steps[rule.steps - 1]], resolved_at, values[last] or 0)
