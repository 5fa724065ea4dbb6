"""The questions of an incident, and their true answers."""

import json

import pytest

from trace_platform.workloads.incident.answers import NewestTraces, check_series
from trace_platform.workloads.incident.copies import RARE_VALUE, Copies
from trace_platform.workloads.incident.questions import incident_questions
from trace_platform.workloads.questions import Reply
from trace_platform.workloads.recording import generated, restamped, spans_of
from trace_platform.workloads.truth import WrongAnswerError
from trace_platform_tests.spans import DAY, NOON


@pytest.fixture(scope="module")
def copies():
    recording = generated(0, 200)
    wrong_clock = restamped(generated(1, 1, per_request=1), 1, -1000 * DAY)
    return Copies([*recording, *recording, *wrong_clock], 3, NOON)


def test_copies_fill_their_window_with_distinct_spans_and_one_rare_value(copies):
    requests = list(copies.all_requests())
    spans = spans_of(requests)
    assert len(spans) == copies.span_count == 3 * len(spans_of(generated(0, 200)))
    assert len(spans["trace_id"].unique()) == copies.trace_count
    assert all(NOON <= start.value * 1000 < copies.end_ns for start in spans["start_time"])
    assert b"".join(requests).count(RARE_VALUE.encode()) == 1


def test_an_empty_answer_passes_only_where_nothing_matches(copies):
    nothing = {"traces": [], "rows": [], "series": [], "trace": {}}
    reply, passed = Reply("", 200, json.dumps(nothing).encode()), set()
    for question in incident_questions(copies):
        for request in (question.ours[0], question.tempos[0]):
            try:
                request.check(reply)
            except WrongAnswerError:
                continue
            passed.add(question.name)
    assert passed == {"comparison", "long_span", "absent_service"}


def test_a_page_must_be_newest_first_but_may_break_ties_either_way():
    true = NewestTraces({"a": 3, "b": 2, "c": 2})
    true.check(["a", "c", "b"])
    for wrong in (["b", "a", "c"], ["a", "b"], ["a", "b", "b"], ["a", "b", "x"]):
        with pytest.raises(WrongAnswerError):
            true.check(wrong)


def test_a_series_must_have_each_sample_within_the_tolerance():
    true = {("api", 60): 100}
    check_series({("api", 60): 101}, true, 0.01)
    for wrong in ({("api", 60): 102}, {("api", 0): 100}, {**true, (None, 60): 1}):
        with pytest.raises(WrongAnswerError):
            check_series(wrong, true, 0.01)
