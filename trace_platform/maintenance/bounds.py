"""Recording the bounds of spans that are already in the lake."""

from collections.abc import Callable, Sequence

from trace_platform.control.bounds import trace_keys
from trace_platform.lake.files import DataFile
from trace_platform.lake.lake import Lake
from trace_platform.lake.snapshot import Snapshot
from trace_platform.tables.trace_spans import TRACE_SPANS

_FILES_AT_ONCE = 64


def current_horizon(lake: Lake) -> int:
    """Spans that start before this may have lost their bounds."""
    return lake.bounds.find(trace_keys(b"")).horizon


def record_files(
    lake: Lake,
    snapshot: Snapshot,
    files: Sequence[DataFile],
    horizon: int,
    progress: Callable[[str], None],
) -> None:
    """Files that end before the horizon need no bounds, and are only marked as covered."""
    for start in range(0, len(files), _FILES_AT_ONCE):
        progress(f"recording bounds, {start:,} of {len(files):,} files")
        some = files[start : start + _FILES_AT_ONCE]
        wanted = [file for file in some if file.time_span(TRACE_SPANS)[1] >= horizon]
        plan = lake.reader.plan(snapshot, among=wanted)
        for rows in lake.reader.batches(plan, ["trace_id", "start_time"]):
            lake.locator.record(rows, [])
        lake.bounds.inherit([], [file.path for file in some])
