"""Bounded samples of a live table. They differ from run to run, so that runs add up."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from trace_platform.lake import Lake
from trace_platform.spans.canaries import users_files
from trace_platform.storage.delta.files import DataFile
from trace_platform.tables.trace_spans import TRACE_SPANS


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


def sample_traces(lake: Lake) -> list[SampledTrace]:
    """Taken straight from row groups, so that no index decides which traces are tested."""
    snapshot, count = lake.catalog.snapshot(TRACE_SPANS), lake.settings.gate_sample_traces
    plan = lake.scanner.plan(snapshot, among=sample_files(users_files(snapshot.files()), count))
    parts = [replace(part, groups=[random.choice(part.groups)]) for part in plan.parts]
    found: dict[str, int] = {}
    for rows in lake.scanner.batches(replace(plan, parts=parts), ["trace_id", "start_time"]):
        some = rows.take(random.sample(range(len(rows)), min(len(rows), count // len(parts))))
        starts = some["start_time"].cast(pa.int64()).to_pylist()
        found.update(zip(some["trace_id"].to_pylist(), starts, strict=True))
    return [SampledTrace(*pair) for pair in found.items()]
