"""The dates that traces touch, which a commit that takes spans away must name."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.lake import Lake
from trace_platform.spans.reading import plan_traces
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import Committed
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.times import DAY

_IDS_AT_ONCE = 50_000


def plans(lake: Lake, snapshot: Snapshot, ids: Sequence[str]) -> Iterator[ScanPlan]:
    """Together, every span of these traces, past the bounds' horizon too."""
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids[start : start + _IDS_AT_ONCE]
        yield plan_traces(
            lake.scanner, snapshot, some, lake.time_index.locate(snapshot, some, deep=True)
        )


def of_traces(lake: Lake, snapshot: Snapshot, ids: Sequence[str]) -> set[int]:
    days: set[int] = set()
    for plan in plans(lake, snapshot, ids):
        for rows in lake.scanner.batches(plan, ["start_time"]):
            days |= of_rows(rows["start_time"])
    return days


def of_rows(moments: pa.ChunkedArray) -> set[int]:
    return set(np.unique(moments.cast(pa.int64()).to_numpy() // DAY).tolist())


def trace_ids(lake: Lake, plan: ScanPlan) -> set[str]:
    ids: set[str] = set()
    for rows in lake.scanner.batches(plan, ["trace_id"]):
        ids.update(pc.unique(rows["trace_id"].drop_null()).to_pylist())
    return ids


def traces_since(lake: Lake, snapshot: Snapshot, version: int) -> set[str]:
    """The traces that have gained a span after a version."""
    return trace_ids(lake, lake.scanner.plan(snapshot, Committed(version)))
