from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trace_platform.query.planner.segments import (
    Backlog,
    Corrected,
    Raw,
    Stored,
    plan_range,
    plan_segments,
)
from trace_platform.time_ranges import merged, without

SMALL = Backlog(rows=10, size=100, earliest=15, rows_in_range=1000, size_of_range=10_000)
LIMIT = 5000


@pytest.mark.parametrize(
    ("backlog", "expected"),
    [
        (None, Stored(10, 20)),
        (SMALL, Corrected(10, 20)),
        (replace(SMALL, rows=1000), Raw(10, 20, "not_derived")),
        (replace(SMALL, rows=10**6, size=10**7, size_of_range=LIMIT), Raw(10, 20, "not_derived")),
        (replace(SMALL, size=LIMIT + 1), Stored(10, 20, complete_until=15)),
        (replace(SMALL, size=LIMIT + 1, earliest=0), Stored(10, 20, complete_until=10)),
        (replace(SMALL, size=LIMIT + 1, earliest=99), Stored(10, 20, complete_until=20)),
    ],
)
def test_a_range_gets_the_cheapest_exact_source_or_says_where_it_is_stale(backlog, expected):
    assert plan_range(10, 20, backlog, LIMIT) == expected


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50))), st.data())
def test_segments_tile_the_window_and_never_use_erased_rows(holes, data):
    erased = merged(holes)
    backlogs = {
        each: data.draw(st.sampled_from([None, SMALL])) for each in without([(0, 50)], erased)
    }
    segments = plan_segments(erased, backlogs, LIMIT)
    assert (segments[0].start, segments[-1].end) == (0, 50)
    assert all(earlier.end == later.start for earlier, later in pairwise(segments))
    assert [(each.start, each.end) for each in segments if isinstance(each, Raw)] == erased
