"""The workload, and the truth that answers are checked against."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest

from trace_platform import times
from trace_platform.bench.scales import SCALES
from trace_platform.errors import InvalidInputError
from trace_platform.ingest import limits
from trace_platform.ingest.decode import decode
from trace_platform.workloads.oracle import Oracle, span_facts
from trace_platform.workloads.pool import microseconds
from trace_platform.workloads.recording import generated, recorded, restamped, spans_of
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import PAGE, Bucket, WrongAnswerError
from trace_platform.workloads.workload import Workload

END = 20_000 * times.DAY
SETTLED = Shape(spans=8000, duration=timedelta(hours=25))
STREAMED = Shape(spans=8000, duration=timedelta(minutes=2), streamed=True, stragglers=True)


@pytest.fixture(scope="module")
def recording():
    return generated(1, 100)


@pytest.fixture(scope="module", params=[SETTLED, STREAMED], ids=["settled", "streamed"])
def witnessed(request, recording):
    workload = Workload(recording, request.param, 1, END)
    oracle = Oracle(workload)
    spans = pa.concat_tables(workload.arrivals(oracle.see))
    rows = spans.append_column("start", pa.array(microseconds(spans))).to_pylist()
    return spans, rows, oracle.truth()


def test_the_same_seed_gives_the_same_rows_and_another_seed_does_not(recording):
    first, again, other = (Workload(recording, SETTLED, seed, END).traces(3) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not set(first["trace_id"].to_pylist()) & set(other["trace_id"].to_pylist())


def test_copies_have_fresh_ids_and_keep_their_parents(witnessed):
    _, rows, truth = witnessed
    ids = {(row["trace_id"], row["span_id"]) for row in rows}
    assert len({row["span_id"] for row in rows}) == len(rows) == truth.spans
    assert len({row["trace_id"] for row in rows}) == truth.traces
    assert all((r["trace_id"], r["parent_span_id"]) in ids for r in rows if r["parent_span_id"])
    assert all(truth.start <= row["start"] < truth.end for row in rows)


def test_copies_vary_durations_and_identifiers_but_not_plain_values(witnessed, recording):
    def values(spans, key):
        return {v for pairs in spans["attributes"].to_pylist() for k, v in pairs if k == key}

    spans, source = witnessed[0], spans_of(recording)
    assert len(spans["duration_ns"].unique()) > 0.95 * len(spans)
    assert len(values(spans, "user.id")) > 4 * len(values(source, "user.id"))
    assert values(spans, "http.route") <= values(source, "http.route")


def test_a_settled_piece_holds_one_hour(recording):
    pieces = Workload(recording, SETTLED, 1, END).arrivals()
    hours = [set((microseconds(spans) // times.HOUR).tolist()) for spans in pieces]
    assert hours == [{END // times.HOUR - 25 + hour} for hour in range(25)]


def test_some_streamed_spans_arrive_late(recording):
    workload = Workload(recording, STREAMED, 1, END)
    waits = [
        workload.start + piece * workload.period - int(microseconds(spans).min())
        for piece, spans in enumerate(workload.arrivals())
    ]
    assert max(waits) > times.MINUTE / 2


def test_true_dashboards_agree_with_plain_arithmetic(witnessed):
    _, rows, truth = witnessed
    for dashboard in (truth.everything, truth.one_service):
        groups = defaultdict(list)
        for row in rows:
            if dashboard.service in (None, row["service_name"]):
                groups[row["start"] // truth.step * truth.step].append(row)
        assert dashboard.buckets.keys() == groups.keys()
        for time, members in groups.items():
            durations = sorted(row["duration_ns"] for row in members)
            exact = [durations[math.ceil(len(durations) * p / 100) - 1] for p in (50, 95, 99)]
            bucket = dashboard.buckets[time]
            assert bucket.count == len(members)
            assert bucket.errors == sum(row["status_code"] == 2 for row in members)
            assert bucket.percentiles == pytest.approx(exact, rel=0.001)


def test_true_searches_agree_with_a_plain_scan(witnessed):
    _, rows, truth = witnessed
    starts = {row["trace_id"]: row["start"] for row in sorted(rows, key=lambda r: -r["start"])}
    for search in truth.searches:
        matching = {
            row["trace_id"]
            for row in rows
            if {
                "newest": True,
                "service": row["service_name"] == search.value,
                "errors": row["status_code"] == 2,
            }.get(search.kind, (search.key, search.value) in row["attributes"])
        }
        assert search.matches == len(matching)
        assert list(search.page) == sorted(matching, key=starts.get, reverse=True)[:PAGE]
    matches = {search.kind: search.matches for search in truth.searches}
    assert 1 <= matches["rare"] < 5 < truth.traces / 2 < matches["common"]


def test_a_trace_with_a_span_lost_doubled_or_changed_is_wrong(witnessed):
    spans, _, truth = witnessed
    probe = truth.probes[0]
    facts = list(span_facts(spans.filter(pa.compute.equal(spans["trace_id"], probe.trace_id))))
    probe.check(reversed(facts))
    span_id, start, duration, name, keys = facts[0]
    changed = [(span_id, start, duration + 1, name, keys), *facts[1:]]
    for wrong in (facts[1:], [*facts, facts[0]], changed):
        with pytest.raises(WrongAnswerError, match=probe.trace_id):
            probe.check(wrong)


def test_a_dashboard_that_is_off_by_one_span_or_two_per_cent_is_wrong(witnessed):
    true = witnessed[2].everything
    time, bucket = next(iter(true.buckets.items()))
    true.check({**true.buckets, time: Bucket(bucket.count, bucket.errors)})
    for wrong in (
        {**true.buckets, time: replace(bucket, count=bucket.count + 1)},
        {**true.buckets, time: replace(bucket, errors=bucket.errors + 1)},
        {**true.buckets, time: replace(bucket, percentiles=[p * 1.02 for p in bucket.percentiles])},
        {**true.buckets, 0: bucket},
        {},
    ):
        with pytest.raises(WrongAnswerError):
            true.check(wrong)


def test_a_page_in_another_order_is_wrong(witnessed):
    search = witnessed[2].searches[0]
    search.check(search.page)
    with pytest.raises(WrongAnswerError):
        search.check(search.page[::-1])


def test_a_restamped_request_differs_only_in_ids_and_times(recording):
    order = [(name, "ascending") for name in ("start_time", "start_time_nanos", "duration_ns")]
    old, new = (spans_of(r).sort_by(order) for r in (recording, restamped(recording, 7, 5000)))
    moved = ["trace_id", "span_id", "parent_span_id", "start_time"]
    assert new.drop_columns(moved).equals(old.drop_columns(moved))
    assert (microseconds(new) - microseconds(old) == 5).all()
    before, after = (Counter(spans["trace_id"].to_pylist()) for spans in (old, new))
    assert list(before.values()) == list(after.values())
    assert not before.keys() & after.keys()


@pytest.mark.parametrize("content", [b"", b"{not traces", b'{"resourceSpans": []}'])
def test_a_recording_without_spans_is_refused_by_name(tmp_path, content):
    (path := tmp_path / "recording.json").write_bytes(content)
    with pytest.raises(InvalidInputError, match=r"recording\.json"):
        recorded(path)


def test_a_shorter_duration_keeps_the_rate_of_spans():
    shape = SCALES["dense"].resized(spans=None, duration=timedelta(minutes=5)).shape
    assert (shape.spans, shape.length) == (3_000_000, "5m")


def test_a_recording_may_hold_more_than_one_request_may(monkeypatch):
    requests = generated(1, 40, per_request=5)
    expected = spans_of(requests)
    monkeypatch.setattr(limits, "MAX_VALUES_PER_REQUEST", 2 * len(expected))
    with pytest.raises(InvalidInputError, match="at most"):
        decode(requests)
    order = [("trace_id", "ascending"), ("span_id", "ascending")]
    assert spans_of(requests).sort_by(order) == expected.sort_by(order)
