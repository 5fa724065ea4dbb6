from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.spans.tree import TreeSpan, arrange

INTERNAL, SERVER, CLIENT = 1, 2, 3


def span(span_id, parent, start, kind=INTERNAL, service="a"):
    return TreeSpan(span_id, parent, kind, start, service)


def shape(*spans):
    return [(row.index, row.depth) for row in arrange(spans)]


def test_siblings_go_by_start_and_unknown_times_last():
    spans = span("r", None, 1), span("x", "r", 0), span("y", "r", 5), span("z", "r", 2)
    assert shape(*spans) == [(0, 0), (3, 1), (2, 1), (1, 1)]


def test_children_of_a_shared_id_go_under_the_half_of_their_service_or_else_the_server():
    assert shape(
        span("s", None, 1, CLIENT, "a"),
        span("s", None, 2, SERVER, "b"),
        span("x", "s", 3, service="b"),
        span("y", "s", 4, service="c"),
        span("z", "s", 5, service="a"),
    ) == [(0, 0), (1, 1), (2, 2), (3, 2), (4, 1)]


def test_each_attempt_of_a_retried_call_keeps_its_children():
    assert shape(
        span("s", None, 1, CLIENT),
        span("s", None, 10, SERVER, "b"),
        span("s", None, 20, SERVER, "b"),
        span("x", "s", 11, service="b"),
        span("y", "s", 21, service="b"),
    ) == [(0, 0), (1, 1), (3, 2), (2, 1), (4, 2)]


def test_orphans_and_cycles_are_detached_after_the_root():
    rows = arrange(
        [
            span("orphan", "gone", 1),
            span("hanger", "q", 2),
            span("p", "q", 3),
            span("q", "p", 4),
            span("self", "self", 5),
            span("root", None, 6),
        ]
    )
    assert [(row.index, row.depth, row.detached) for row in rows] == [
        (5, 0, False),
        (0, 0, True),
        (2, 0, True),
        (3, 1, False),
        (1, 2, False),
        (4, 0, True),
    ]


def test_a_chain_may_be_100_000_deep():
    rows = arrange([span(n + 1, n or None, n + 1) for n in range(100_000)])
    assert [row.depth for row in rows] == list(range(100_000))


ids = st.sampled_from("abcde")
tangles = st.lists(
    st.builds(
        TreeSpan, ids, st.none() | ids, st.integers(1, 3), st.integers(0, 3), st.sampled_from("xy")
    ),
    unique=True,
)


@settings(derandomize=True, deadline=None)
@given(tangles)
def test_any_tangle_gives_each_span_once_under_its_parent_whatever_the_order(spans):
    rows = arrange(spans)
    assert sorted(row.index for row in rows) == list(range(len(spans)))
    path = [None]
    for row in rows:
        assert path[row.depth] == row.parent
        path[row.depth + 1 :] = [row.index]
    backwards = spans[::-1]
    assert [(spans[row.index], row.depth) for row in rows] == [
        (backwards[row.index], row.depth) for row in arrange(backwards)
    ]
