from datetime import timedelta

import pytest

from trace_platform.derive.engine.update import derive
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.errors import InvalidInputError, QueryLimitError
from trace_platform.ingest.files import read_traces
from trace_platform.ingest.importer import import_records
from trace_platform.query.search.names import AttributeKeys, Operations, Services
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.stats.traces import TraceStats
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES
from trace_platform.tables.trace_spans import CANARY_DAY, CANARY_SERVICE
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    MINUTE,
    NOON,
    SECOND,
    ingest,
    metric,
    moment,
    post,
    span,
    trace_id,
)

TODAY = {"start": moment(NOON - 12 * HOUR), "end": moment(NOON + 12 * HOUR)}


@pytest.fixture
def platform(connect):
    return connect(result_cache_size=0)


def derive_all(lake):
    for name in DERIVATIONS:
        derive(lake.catalog, lake.spans, name)


def spans(count, first=0, **fields):
    return [span(trace_id(n), **fields) for n in range(first, first + count)]


def test_the_answer_says_where_it_came_from_and_metrics_say_why(platform):
    def asked(reason=None, **fields):
        before = metric("rollup_fallbacks_total", reason=reason or "")
        answer = platform.engine.run(SpanStats(**TODAY | fields))
        assert metric("rollup_fallbacks_total", reason=reason or "") == before + bool(reason)
        return answer.metadata["source"], sum(answer.rows["count"].to_pylist())

    ingest(platform.lake, [*spans(2), *spans(1, 2, start=NOON + MINUTE)])
    assert asked("not_derived") == ("raw", 3)
    derive_all(platform.lake)
    assert asked() == asked(step="5m", group_by=("operation",)) == ("rollup", 3)
    assert asked("ragged_edge", end=moment(NOON + MINUTE + SECOND)) == ("mixed", 3)
    assert asked("filter", selection=Selection(min_duration="1ms")) == ("raw", 3)
    assert asked("step", step="30s") == ("raw", 3)
    ingest(platform.lake, spans(1, 3))
    assert asked("not_derived") == ("mixed", 4)


def test_names_past_the_cap_fold_into_a_flagged_row_and_stay_exact_when_asked_for(platform):
    lake, many = platform.lake, MAX_SPAN_NAMES + 100
    ingest(
        lake, [span(trace_id(n), name=f"GET /u/{n:04}") for n in range(many)] + spans(5, name="hot")
    )
    query = SpanStats(group_by=("operation",), **TODAY)
    before = platform.engine.run(query).rows
    derive_all(lake)
    stored = lake.scanner.scan(lake.catalog.snapshot("span_metrics")).to_pylist()
    assert sum(row["grain"] == "hour/operation" for row in stored) == MAX_SPAN_NAMES + 1
    assert platform.engine.run(query).rows == before
    counts = {(row["operation"], row["overflow"]): row["count"] for row in before.to_pylist()}
    assert (len(counts), counts["hot", False], counts[None, True]) == (MAX_SPAN_NAMES + 1, 5, 101)
    folded = SpanStats(selection=Selection(operation=(f"GET /u/{many - 1:04}",)), **TODAY)
    assert platform.engine.run(folded).rows["count"].to_pylist() == [1]
    assert (
        platform.engine.run(SpanStats(group_by=("service",), **TODAY)).metadata["source"]
        == "rollup"
    )


def test_durations_that_overflow_64_bits_together_keep_their_mean(platform):
    ingest(platform.lake, spans(4, duration=2**63 - 1))
    derive_all(platform.lake)
    for kind in (SpanStats, TraceStats):
        [row] = platform.engine.run(kind(**TODAY)).rows.to_pylist()
        assert (row["mean_ns"], row["p99_ns"]) == pytest.approx((2**63, 2**63), rel=0.01)


def test_spans_group_by_an_attribute(platform):
    ingest(platform.lake, [*spans(2, attributes={"code": 200}), *spans(1, 2)])
    rows = platform.engine.run(SpanStats(group_by=("attribute:code",), **TODAY)).rows
    assert rows.select(["attribute:code", "count"]).to_pydict() == {
        "attribute:code": ["200", None],
        "count": [2, 1],
    }
    with pytest.raises(InvalidInputError, match="cannot be grouped by 'colour'"):
        platform.engine.run(SpanStats(group_by=("colour",), **TODAY))


def test_zipkins_two_halves_of_a_call_are_one_edge(platform):
    trace = trace_id(1)
    calls = [
        span(trace, id=1, service="web", kind=2),
        span(trace, id=2, parent=1, service="web", kind=3),
        span(trace, id=2, parent=1, service="api", kind=2, error=True),
        span(trace, id=3, parent=2, service="api"),
        span(trace, id=4, parent=2, service="db"),
    ]
    ingest(platform.lake, calls)
    edges = platform.engine.run(ServiceGraph(**TODAY)).rows.select(
        ["source", "target", "calls", "errors"]
    )
    assert [tuple(row.values()) for row in edges.to_pylist()] == [
        ("api", "db", 1, 0),
        ("web", "api", 1, 1),
    ]


def test_services_operations_and_keys_are_listed(platform):
    ingest(
        platform.lake,
        [*spans(2, service="a", kind=2, attributes={"k": 1}), *spans(1, service="b", name="x")],
    )
    run = platform.engine.run
    assert run(Services(**TODAY)).rows.select([0, 1]).to_pydict() == {
        "service": ["a", "b"],
        "count": [2, 1],
    }
    [operation] = run(Operations(service="a", **TODAY)).rows.to_pylist()
    assert (operation["operation"], operation["kind"]) == ("work", "server")
    assert run(AttributeKeys(**TODAY)).rows.to_pydict() == {
        "key": ["k", "service.name"],
        "scope": ["span", "resource"],
    }
    assert run(AttributeKeys(service="b", **TODAY)).rows["key"].to_pylist() == ["service.name"]


def test_the_canary_is_in_no_statistic_or_search(platform):
    then = CANARY_DAY * DAY
    ingest(platform.lake, [*spans(1, service=CANARY_SERVICE, start=then), *spans(1, 1, start=then)])
    for step in (lambda lake: None, derive_all):
        step(platform.lake)
        assert platform.engine.run(Services(start="1970-01-01")).rows["service"].to_pylist() == [
            "shop"
        ]
        assert len(platform.engine.run(Search(start="1970-01-01")).rows) == 1


def test_relative_times_snap_to_the_step_and_no_window_means_a_day(connect):
    engine = connect(clock=lambda: moment(NOON + 7 * MINUTE + SECOND)).engine
    facts = engine.run(SpanStats(start="now-1h", step="5m")).metadata
    assert (facts["start"], facts["end"]) == ("2025-03-10T11:05:00Z", "2025-03-10T12:10:00Z")
    facts = engine.run(Search()).metadata
    assert (facts["start"], facts["end"]) == ("2025-03-09T12:07:00Z", "2025-03-10T12:08:00Z")


@pytest.mark.usefixtures("on_s3")
def test_two_weeks_take_one_round_trip_and_a_day_takes_one_file(connect, proxy):
    platform = connect(result_cache_size=0, range_cache_size=0)
    ingest(platform.lake, [span(trace_id(h), start=NOON - h * HOUR) for h in range(14 * 24)])
    derive(platform.lake.catalog, platform.lake.spans, "span_metrics")
    for groups in ((), ("operation",)):
        query = SpanStats(
            start=moment(NOON - 14 * DAY + 7 * MINUTE),
            end=moment(NOON + MINUTE),
            step="1h",
            group_by=groups,
        )
        platform.engine.run(query)
        proxy.reset()
        assert len(platform.engine.run(query).rows) == 14 * 24
        assert proxy.counts().get_range == proxy.counts().total == 15
    with profiled("stats") as profile:
        platform.engine.run(SpanStats(step="1h", **TODAY))
    [scan] = [scan for scan in profile.scans if scan.files]
    assert (scan.table, scan.files_considered, [*scan.files.values()]) == ("span_metrics", 1, [[2]])


@pytest.mark.parametrize(
    ("setting", "query"),
    [
        ({"max_query_buckets": 10}, SpanStats(step="1m", **TODAY)),
        ({"max_query_rows": 3}, SpanStats(group_by=("attribute:n",), **TODAY)),
        (
            {"max_query_ids": 3},
            TraceStats(end=moment(NOON + SECOND), selection=Selection(where=("n",))),
        ),
        ({"max_scan_size": 100}, SpanStats(step="1h", selection=Selection(where=("n",)), **TODAY)),
        ({"max_query_memory": 100}, SpanStats(group_by=("attribute:n",), **TODAY)),
        ({"query_timeout": timedelta(microseconds=1)}, SpanStats(**TODAY)),
    ],
)
def test_past_a_cap_the_refusal_says_how_to_narrow(connect, setting, query):
    platform = connect(**setting)
    ingest(platform.lake, [span(trace_id(n), attributes={"n": n}) for n in range(10)])
    with pytest.raises(
        QueryLimitError, match=f"(Narrow|Use a longer step).*_{next(iter(setting)).upper()}"
    ):
        platform.engine.run(query)


@pytest.mark.parametrize("kind", [SpanStats, TraceStats, Search, ServiceGraph])
def test_too_much_underived_is_refused_with_that_cause_or_flagged_stale(connect, kind):
    platform = connect(max_scan_size=30_000)
    ingest(platform.lake, [span(trace_id(0), id=1), span(trace_id(0), parent=1, service="b")])
    derive_all(platform.lake)
    ingest(platform.lake, spans(3000, 1, start=NOON + HOUR))
    with pytest.raises(QueryLimitError, match=r"not yet in .*maintain derive.*allow_stale"):
        platform.engine.run(kind(**TODAY))
    answer = platform.engine.run(kind(allow_stale=True, **TODAY))
    assert len(answer.rows) == 1
    assert (answer.metadata["stale"], answer.metadata["complete_until"]) == (
        True,
        "2025-03-10T13:00:00Z",
    )


def test_the_demo_recording_counts_the_same_before_and_after_deriving_and_sent_twice(
    platform, corpus
):
    window = {"start": "2024-12-13", "end": "2024-12-14"}

    def send():
        records = read_traces([str(corpus / "otlp/stef-otel-demo/astronomy-oteltraces.zst")])
        import_records(platform.lake.appender, records, pytest.fail)

    for step in (send, lambda: derive_all(platform.lake)) * 2:
        step()
        [of_spans] = platform.engine.run(SpanStats(**window)).rows.to_pylist()
        [of_traces] = platform.engine.run(TraceStats(**window)).rows.to_pylist()
        assert (of_spans["count"], of_spans["errors"], of_traces["count"]) == (64_151, 3869, 13_211)


def test_kind_and_status_come_back_as_they_are_asked_for(client):
    post(client, [span(trace_id(1), kind=2, error=True)])
    groups = {"group_by": "kind,status,span_kind", "start": "2025-03-10", "end": "2025-03-11"}
    [row] = client.get("/v1/stats/spans", params=groups).json()["rows"]
    assert (row["kind"], row["status"], row["span_kind"]) == ("server", "error", 2)
