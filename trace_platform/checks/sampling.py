"""Bounded samples of a live table. They differ from run to run, so that runs add up."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from trace_platform.lake.files import DataFile
from trace_platform.lake.lake import Lake
from trace_platform.lake.snapshot import Snapshot
from trace_platform.tables.trace_spans import CANARY_DAY, TRACE_SPANS


@dataclass(frozen=True)
class SampledTrace:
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


def users_files(spans: Snapshot) -> list[DataFile]:
    """The files of spans, without the canary's."""
    return [file for file in spans.files() if file.day != CANARY_DAY]


def sample_traces(lake: Lake) -> list[SampledTrace]:
    """Taken straight from row groups, so that no index decides which traces are tested."""
    snapshot, count = lake.snapshot(TRACE_SPANS), lake.settings.gate_sample_traces
    plan = lake.reader.plan(snapshot, among=sample_files(users_files(snapshot), count))
    parts = [replace(part, groups=[random.choice(part.groups)]) for part in plan.parts]
    found: dict[str, int] = {}
    for rows in lake.reader.batches(replace(plan, parts=parts), ["trace_id", "start_time"]):
        some = rows.take(random.sample(range(len(rows)), min(len(rows), count // len(parts))))
        starts = some["start_time"].cast(pa.int64()).to_pylist()
        found.update(zip(some["trace_id"].to_pylist(), starts, strict=True))
    return [SampledTrace(*pair) for pair in found.items()]
