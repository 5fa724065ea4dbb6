"""Recording the bounds of spans that are already in the lake."""

from collections.abc import Callable, Sequence

from trace_platform.lake import Lake
from trace_platform.maintenance import trace_dates
from trace_platform.postgres.bounds import trace_keys
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY

_FILES_AT_ONCE = 64


def current_horizon(lake: Lake) -> int:
    """Spans that start before this may have lost their bounds."""
    return lake.time_index.bounds.find(trace_keys(b"")).horizon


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
        doubtful = [file for file in wanted if not _is_proven_in_place(file)]
        _record(lake, snapshot, [file for file in wanted if file not in doubtful])
        # Bounds lead to the partition of a span's date, so misplaced rows need the fallback.
        misplaced = [file for file in doubtful if _record(lake, snapshot, [file]) - {file.day}]
        lake.time_index.bounds.inherit([], [file.path for file in some if file not in misplaced])


def _is_proven_in_place(file: DataFile) -> bool:
    first, last = file.time_span(TRACE_SPANS)
    return "start_time" in file.min_max and first // DAY == file.day == last // DAY


def _record(lake: Lake, snapshot: Snapshot, files: Sequence[DataFile]) -> set[int]:
    """Gives the dates of their spans."""
    days: set[int] = set()
    plan = lake.scanner.plan(snapshot, among=files)
    for rows in lake.scanner.batches(plan, ["trace_id", "start_time"]):
        lake.time_index.record(rows, [])
        days.update(trace_dates.of_rows(rows["start_time"]))
    return days
