"""The dates that traces touch, which a commit that takes spans away must name."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trace_platform.lake.lake import Lake
from trace_platform.lake.plan import Plan
from trace_platform.lake.snapshot import Snapshot
from trace_platform.lake.spans import plan_traces
from trace_platform.times import DAY


def plan_whole_traces(lake: Lake, snapshot: Snapshot, ids: Sequence[str]) -> Plan:
    """Every span of these traces, past the bounds' horizon too."""
    return plan_traces(lake.reader, snapshot, ids, lake.locator.locate(snapshot, ids, deep=True))


def of_traces(lake: Lake, snapshot: Snapshot, ids: Sequence[str]) -> set[int]:
    days: set[int] = set()
    for rows in lake.reader.batches(plan_whole_traces(lake, snapshot, ids), ["start_time"]):
        days |= of_spans(rows)
    return days


def of_spans(spans: pa.Table) -> set[int]:
    return set(np.unique(spans["start_time"].cast(pa.int64()).to_numpy() // DAY).tolist())
