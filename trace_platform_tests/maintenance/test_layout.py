"""Planning at sizes that no test could write."""

import uuid

import pytest

from trace_platform.maintenance.compaction.planner import CompactionEffort, merges, run_name
from trace_platform.storage.delta.files import DataFile
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import HOUR, MINUTE, SECOND

FULL = TRACE_SPANS.profile.target_file_rows


def described(rows, now, run=None, rewrites=0, version=1):
    path = f"{run or 'append'}-{uuid.uuid4().hex}.parquet"
    return DataFile(
        path=path,
        key=path,
        size=rows * 50,
        rows=rows,
        day=0,
        partition_values={},
        min_max={"start_time": (0, HOUR - 1)},
        version=version,
        profile_version=TRACE_SPANS.profile.version,
        tail_bytes=1000,
        rewrites=rewrites,
        modified_ms=now // 1000,
        log_path=path,
    )


def settle(files, now, effort=CompactionEffort.TIERED):
    """Carries out merges until there are none. Returns the rows written."""
    written = 0
    while planned := merges(TRACE_SPANS, files, effort, now):
        for sources in planned:
            rows, run = sum(file.rows for file in sources), uuid.uuid4().hex
            files -= set(sources)
            files |= {described(min(FULL, rows - n), now, run, 1) for n in range(0, rows, FULL)}
            written += rows
    return written


@pytest.mark.parametrize(("seconds_between_runs", "most"), [(30, 6), (300, 5)])
def test_a_dense_hour_is_rewritten_few_times_and_ends_as_one_run(seconds_between_runs, most):
    files, written = set(), 0
    for second in range(1, 3601):
        files.add(described(10_000, second * SECOND))
        if second % seconds_between_runs == 0:
            written += settle(files, second * SECOND)
            assert len(set(map(run_name, files))) <= 12
    written += settle(files, HOUR + 15 * MINUTE)
    assert len(set(map(run_name, files))) == 1
    assert written <= most * 36_000_000


def test_late_spans_rewrite_a_large_hour_only_when_it_is_clustered():
    files = {described(FULL, 2 * HOUR, "whole", 1) for _ in range(72)}
    files |= {described(10, 3 * HOUR) for _ in range(5)}
    assert settle(files, 3 * HOUR, CompactionEffort.THOROUGH) == 50
    assert settle(files, 30 * HOUR, CompactionEffort.FINAL) == 72 * FULL + 50
