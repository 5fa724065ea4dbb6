"""Bounded samples of a live table. They differ from run to run, so that runs add up."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TypeVar

import pyarrow as pa

from trace_platform.lake import Lake
from trace_platform.spans.canaries import users_files
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.tables.trace_spans import TRACE_SPANS

T = TypeVar("T")


@dataclass(frozen=True)
class SampledTrace:
    """A trace that a check has picked from the live lake."""

    trace_id: str
    seen_at: int
    """The start of one of its spans."""


def sample_files(files: Iterable[DataFile], count: int) -> list[DataFile]:
    """Half are the last written, where a new fault shows first, and half are random."""
    ordered = sorted(files, key=lambda file: file.modified_ms, reverse=True)
    if len(ordered) <= count:
        return ordered
    newest = count // 2
    return ordered[:newest] + random.sample(ordered[newest:], count - newest)


def sample_traces(lake: Lake) -> list[SampledTrace]:
    """As many traces as the setting asks for, spread over files, unless the lake has fewer.

    They are taken straight from row groups, so that no index decides which traces are tested.
    """
    snapshot, count = lake.catalog.snapshot(TRACE_SPANS), lake.settings.gate_sample_traces
    files, most = users_files(snapshot.files()), lake.settings.gate_sample_files
    first = sample_files(files, count)
    others = sample_files(set(files).difference(first), max(0, most - count))
    found: dict[str, SampledTrace] = {}
    for some in (first, others):  # The others are read only if the first hold too few traces.
        plan = lake.scanner.plan(snapshot, among=some)
        shuffled = ([(p, g) for g in random.sample(p.groups, len(p.groups))] for p in plan.parts)
        groups = [
            replace(plan, parts=[replace(part, groups=[group])])
            for part, group in _in_turn(shuffled)
        ]
        for start in range(0, min(len(groups), most), count):
            pools = [_traces_of(lake, group, count) for group in groups[start : start + count]]
            for trace in _in_turn(pools):
                found.setdefault(trace.trace_id, trace)
                if len(found) == count:
                    return list(found.values())
    return list(found.values())


def _traces_of(lake: Lake, row_group: ScanPlan, count: int) -> list[SampledTrace]:
    rows = lake.scanner.read(row_group, ["trace_id", "start_time"])
    starts = rows["start_time"].cast(pa.int64()).to_pylist()
    traces = [*dict(zip(rows["trace_id"].to_pylist(), starts, strict=True)).items()]
    return [SampledTrace(*pair) for pair in random.sample(traces, min(len(traces), count))]


def _in_turn(lists: Iterable[list[T]]) -> list[T]:
    """The first of each list, then the second of each, and so on."""
    return [each for some in zip_longest(*lists) for each in some if each is not None]
