"""Where bounds are missing, answers stay whole."""

from datetime import date

from trace_platform.maintenance.runner import TaskOptions
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform_tests.maintenance.lakes import append_as_another_tool, run
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    MS,
    NOON,
    by_trace,
    ingest,
    looked_up,
    moment,
    payload,
    span,
    trace_id,
)


def test_a_rare_value_is_found_on_both_sides_of_the_horizon(connect):
    platform = connect(clock=lambda: moment(NOON + HOUR), bounds_retention="2d")
    for day in range(5):
        spans = [
            span(trace_id((day, n)), start=NOON - day * DAY + n * MS, attributes={"n": n})
            for n in range(1500)
        ]
        ingest(platform.lake, spans)
    run(platform.lake, "derive", "trace_summaries")
    run(platform.lake, "retention")
    search = Search(selection=Selection(where=("n = 17",)), start=moment(NOON - 10 * DAY))
    found = platform.engine.run(search).rows["trace_id"].to_pylist()
    assert found == [trace_id((day, 17)) for day in range(5)]


def test_a_span_in_the_wrong_partition_is_still_found_after_a_rebuild(lake):
    sent = [span(trace_id(1))]
    append_as_another_tool(lake, sent, on=date(2025, 3, 11))
    rebuild(lake, TaskOptions())
    assert looked_up(lake, trace_id(1)) == by_trace(payload(sent))
