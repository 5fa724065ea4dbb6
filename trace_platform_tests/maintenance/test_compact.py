from datetime import date, timedelta
from itertools import pairwise

import pytest

from trace_platform import times
from trace_platform.derive.engine.watermarks import invalidated_days
from trace_platform.errors import IncompatibleError, UnavailableError
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.runner import needs
from trace_platform.storage.delta.files import UNVERSIONED
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet.writer import STAGED_SECONDS
from trace_platform_tests.maintenance.lakes import (
    SPANS,
    append_as_another_tool,
    assert_holds,
    files,
    fill,
    outside,
    run,
)
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    NOON,
    by_trace,
    ingest,
    moment,
    payload,
    span,
    trace_id,
)


def test_small_files_become_one_for_each_hour_and_a_second_run_does_nothing(lake):
    spans = [span(trace_id(n % 5), start=NOON + n % 3 * HOUR) for n in range(30)]
    for first in range(10):
        ingest(lake, spans[first::10])
    assert needs(lake, "compact", SPANS)
    assert run(lake, "compact", dry_run=True).details["files_merged"] == len(files(lake)) == 10

    report = run(lake, "compact")

    assert (report.status, report.files_before, report.files_after) == ("done", 10, 3)
    assert report.bytes_after < report.bytes_before
    assert_holds(lake, by_trace(payload(spans)))
    assert not lake.time_index.uncovered(lake.catalog.snapshot(SPANS))
    assert not needs(lake, "compact", SPANS)
    assert {run(lake, task).status for task in ("compact", "cluster")} == {"nothing_to_do"}


def test_repeats_go_and_rows_keep_the_version_that_first_held_them(lake):
    first, twin = span(trace_id(1), id=1), span(trace_id(1), id=1, name="differs")
    for batch in ([first, first], [first, twin], [twin]):
        ingest(lake, batch)
    run(lake, "compact")
    rows = outside(lake, "SELECT span_name, commit_version FROM t ORDER BY 2").to_pydict()
    assert rows == {"span_name": ["work", "differs"], "commit_version": [1, 2]}


def test_a_repeat_within_a_lone_file_goes(lake):
    ingest(lake, [span(trace_id(1), id=1)] * 2)
    run(lake, "compact")
    assert lake.catalog.snapshot(SPANS).row_count == 1


@pytest.mark.parametrize("digits", [32, 16])
def test_an_hour_larger_than_memory_becomes_files_with_disjoint_ids(connect, digits):
    lake = connect(rewrite_memory="200KiB").lake
    ids = [trace_id(n)[:digits].zfill(32) for n in range(400)]
    batches = [[span(each, start=NOON + n) for each in ids] for n in range(6)]
    for batch in (*batches, batches[0]):
        ingest(lake, batch)

    run(lake, "compact")

    ranges = sorted(file.min_max["trace_id"] for file in files(lake))
    assert len(ranges) > 2
    assert all(one[1] < other[0] for one, other in pairwise(ranges))
    counts = outside(lake, "SELECT count(*) AS n FROM t GROUP BY trace_id")["n"].to_pylist()
    assert counts == [6] * 400
    assert run(lake, "cluster").status == "nothing_to_do"


def test_one_trace_larger_than_memory_is_split_too(connect):
    lake = connect(rewrite_memory="100KiB").lake
    spans = [span(trace_id(1), start=NOON + n * 1000) for n in range(1500)]
    for _ in range(2):
        ingest(lake, spans)
    run(lake, "compact")
    assert len(files(lake)) > 2
    assert lake.catalog.snapshot(SPANS).row_count == 1500


def test_an_append_during_a_merge_is_kept_and_left_for_the_next_run(lake, connect):
    sent, other = fill(lake), connect().lake
    report = run(lake, "compact", progress=lambda _: sent.update(fill(other, 2, NOON + 9)))
    assert (report.details["merges"], report.files_after) == (1, 3)
    assert_holds(lake, sent)


def test_cluster_waits_until_a_date_is_closed(connect):
    now = [moment(NOON)]
    lake = connect(clock=lambda: now[0]).lake
    fill(lake)
    assert run(lake, "cluster").status == "nothing_to_do"
    now[0] += timedelta(hours=14)
    assert needs(lake, "cluster", SPANS)
    assert run(lake, "cluster").files_after == 1


@pytest.mark.parametrize("task", ["compact", "cluster"])
def test_another_tools_file_is_adopted_even_alone(lake, task):
    spans = [span(trace_id(n)) for n in range(3)]
    append_as_another_tool(lake, spans)
    assert needs(lake, task, SPANS)

    run(lake, task, thorough=False)

    [file] = files(lake)
    assert file.profile_version == lake.catalog.handle(SPANS).table.profile.version
    assert file.version != UNVERSIONED
    assert not lake.time_index.uncovered(lake.catalog.snapshot(SPANS))
    assert_holds(lake, by_trace(payload(spans)))
    run(lake, "derive", "trace_summaries")
    assert lake.catalog.snapshot("trace_summaries").row_count == 3


def test_rows_in_the_wrong_partition_move_and_their_traces_dates_are_stamped(lake):
    spans = [span(trace_id(1), start=NOON + days * DAY) for days in (0, 0, 3)]
    ingest(lake, spans[1:])
    append_as_another_tool(lake, spans[:1], on=date(2025, 3, 1))

    run(lake, "compact")

    today = NOON // DAY
    assert sorted(file.day for file in files(lake)) == [today, today + 3]
    assert invalidated_days(lake.catalog.snapshot(SPANS), 0) == {today - 9, today, today + 3}
    assert_holds(lake, by_trace(payload(spans)))


def test_lost_bounds_are_mended(lake, connect):
    sent = fill(lake)
    run(lake, "compact")
    lake.database.drop_schema()
    fresh = connect().lake
    assert needs(fresh, "compact", SPANS)
    assert run(fresh, "compact").details["files_given_bounds"] == 1
    assert not fresh.time_index.uncovered(fresh.catalog.snapshot(SPANS))
    assert_holds(fresh, sent)


@pytest.mark.parametrize(("pause", "commits"), [(0.7, True), (1.1, False)])
def test_a_long_merge_renews_its_uploads_unless_they_may_be_gone(lake, monkeypatch, pause, commits):
    fill(lake)
    rewrite, real = Rewrite(lake, lake.catalog.snapshot(SPANS), lambda: None), times.elapsed
    rewrite.merge(files(lake))
    monkeypatch.setattr(times, "elapsed", lambda: real() + pause * STAGED_SECONDS)
    change = rewrite.change("OPTIMIZE")
    monkeypatch.setattr(times, "elapsed", lambda: real() + (pause + 0.7) * STAGED_SECONDS)
    if commits:
        assert lake.catalog.handle(SPANS).commit(change).file_count == 1
    else:
        with pytest.raises(UnavailableError, match="too long ago"):
            lake.catalog.handle(SPANS).commit(change)


def test_a_column_that_this_process_does_not_know_stops_a_rewrite(lake):
    fill(lake)
    metadata = lake.catalog.snapshot(SPANS).metadata
    extra = '"fields":[{"name":"novel","type":"long","nullable":true,"metadata":{}},'
    schema = metadata["schemaString"].replace('"fields":[', extra, 1)
    lake.catalog.handle(SPANS).commit(
        CommitRequest(operation="ADD", metadata=metadata | {"schemaString": schema})
    )
    with pytest.raises(IncompatibleError, match="would lose: novel"):
        run(lake, "compact")
