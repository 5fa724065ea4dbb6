"""What every query should answer, worked out plainly from a list of spans."""

import math
from collections import defaultdict
from dataclasses import dataclass

import pytest

from trace_platform import times
from trace_platform_tests.spans import span


@dataclass(frozen=True)
class Fact:
    trace: str
    id: int
    parent: int | None
    service: str
    name: str
    start: int
    duration: int
    error: bool
    attributes: tuple

    def sent(self):
        fields = {name: value for name, value in vars(self).items() if name != "trace"}
        return span(self.trace, **fields)

    def has(self, key, test=lambda value: True):
        return any(name == key and test(value) for name, value in self.attributes)


def traces_of(facts):
    traces = defaultdict(list)
    for fact in facts:
        traces[fact.trace].append(fact)
    return traces


def summary(spans):
    start = min(each.start for each in spans)
    root = min(spans, key=lambda s: (s.parent is not None, s.start, s.id, s.service, s.name))
    return {
        "trace_id": root.trace,
        "root_service": root.service,
        "root_name": root.name,
        "start_time": times.from_micros(start // 1000),
        "duration_ns": max(each.start + max(each.duration, 0) for each in spans) - start,
        "span_count": len(spans),
        "error_count": sum(each.error for each in spans),
        "has_root": root.parent is None,
        "services": sorted({each.service for each in spans}),
        "entity_ids": sorted({v for s in spans for k, v in s.attributes if k == "entity.id"}),
    }


def search(facts, start, end, matches, *, by_span_time=False, sort="newest"):
    """A trace is listed at its start, or at its root's if only that lies in the window."""
    found = []
    for spans in filter(matches, traces_of(facts).values()):
        row, first = summary(spans), min(each.start for each in spans)
        root = min((each.start for each in spans if each.parent is None), default=first)
        listed = first if by_span_time or first >= start else root
        if by_span_time or start <= listed < end:
            length = row["duration_ns"] if sort == "duration" else 0
            found.append(((length, listed // 1000, row["trace_id"]), row))
    return [row for _, row in sorted(found, reverse=True)]


def figures(events):
    """From (key, duration, failed) to each key's statistics."""
    groups = defaultdict(list)
    for key, duration, failed in events:
        groups[key].append((max(duration, 0), failed))
    result = {}
    for key, group in groups.items():
        durations = sorted(duration for duration, _ in group)
        result[key] = {
            "count": len(group),
            "errors": sum(failed for _, failed in group),
            "mean_ns": pytest.approx(sum(durations) / len(group), rel=1e-12),
            **{
                f"p{p}_ns": pytest.approx(durations[math.ceil(p * len(group) / 100) - 1], rel=0.01)
                for p in (50, 95, 99)
            },
        }
    return result


def keyed(rows, *keys):
    """An answer's rows in the form of `figures`."""
    result = {}
    for row in rows.to_pylist():
        assert not row.pop("overflow", False)
        result[tuple(row.pop(key) for key in keys)] = row
    assert len(result) == len(rows)
    return result


def bucket(nanos, start, step):
    return times.from_micros((nanos // step * step if step else start) // 1000)


def calls(facts):
    for spans in traces_of(facts).values():
        for child in spans:
            callers = {each.service for each in spans if each.id == child.parent != child.id}
            if callers and child.service not in callers:
                yield min(callers), child
