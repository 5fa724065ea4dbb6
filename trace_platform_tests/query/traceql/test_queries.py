"""What the oracle does not cover: the answers' form, their sources, and the rarer functions."""

from contextlib import suppress
from datetime import timedelta

import pytest
import yaml

from trace_platform.errors import InvalidInputError, QueryLimitError
from trace_platform.query.render import json_rows
from trace_platform.query.selection import Selection
from trace_platform.query.traceql.language.parser import is_metrics
from trace_platform.query.traceql.language.source import TraceQLError
from trace_platform.query.traceql.metrics.query import TraceQLMetrics
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.query.traceql.lakes import maintain
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    MINUTE,
    MS,
    NOON,
    SECOND,
    ingest,
    key_values,
    moment,
    span,
    trace_id,
)

WINDOW = {"start": moment(NOON), "end": moment(NOON + 3 * MINUTE)}
SERVER, CLIENT = 2, 3
A, B, C = map(trace_id, "abc")


def search(platform, q, **options):
    return json_rows(platform.engine.run(TraceQLSearch(q=q, **WINDOW | options)).rows)


def matched(platform, q, **options):
    rows = search(platform, q, spans_per_set=100, **options)
    spans = (s for row in rows for each in row["span_sets"] for s in each["spans"])
    return sorted(int(s["span_id"], 16) for s in spans)


def metrics(platform, q, **options):
    return platform.engine.run(TraceQLMetrics(q=q, **{"step": "1m", **WINDOW, **options}))


def series(platform, q, **options):
    rows = json_rows(metrics(platform, q, **options).rows)
    return {tuple(row["labels"].values()): row["values"] for row in rows}


@pytest.fixture
def shop(platform):
    """Two minutes of orders. In the first, a payment fails."""
    paying = {"parent": 1, "service": "payments", "name": "charge"}
    ingest(
        platform.lake,
        [
            span(A, id=1, service="orders", attributes={"customer": "acme", "entity.id": "e"}),
            span(A, id=2, start=NOON + 1, error=True, attributes={"code": 502}, **paying),
            span(A, id=3, start=NOON + 2, duration=SECOND, attributes={"code": 200}, **paying),
            span(B, id=1, service="orders", start=NOON + MINUTE, trace_state="ot=th:c"),
            span(B, id=4, start=NOON + MINUTE + 1, attributes={"code": 200}, **paying),
        ],
    )
    return platform


def test_a_row_has_the_summary_and_the_span_sets(shop):
    q = '{ span.customer = "acme" } > { } | by(name) | count() > 1 | select(span.code, status)'
    [row] = search(shop, q, spans_per_set=1)
    assert (row["trace_id"], row["root_service"], row["entity_ids"]) == (A, "orders", ["e"])
    assert (row["span_count"], row["error_count"], row["matched"]) == (3, 1, 2)
    first = {
        "span_id": f"{2:016x}",
        "name": "charge",
        "service": "payments",
        "start_time": moment(NOON),
        "start_time_nanos": 1,
        "duration_ns": 5 * MS,
        "attributes": {"span.code": "502", "status": "error"},
        "attribute_types": "is",
    }
    labels = {"attributes": {"by(name)": "charge", "count()": "2"}, "attribute_types": "si"}
    assert row["span_sets"] == [{"matched": 2, "spans": [first], **labels}]

    assert matched(shop, "{ span.code = 200 }", selection=Selection(errors=False)) == [4]
    assert matched(shop, "{ span.code = 200 }", trace_ids=(A,)) == [3]
    assert matched(shop, f'{{ trace:id = "{B.upper()}" }}') == [1, 4]
    with pytest.raises(InvalidInputError, match="gives time series"):
        search(shop, "{} | rate()")


def test_series_are_ranked_filtered_and_combined(shop):
    by_service = "({} | count_over_time() by (resource.service.name))"
    assert series(shop, by_service) == {("orders",): [1, 1, 0], ("payments",): [2, 1, 0]}
    assert series(shop, f"{by_service} > 0 | topk(1)") == {
        ("orders",): [None, 1, None],
        ("payments",): [2, None, None],
    }
    assert series(shop, f"{by_service} | bottomk(1) != 0") == {("orders",): [1, 1, None]}
    assert series(shop, f"6 * {by_service} / ({{}} | count_over_time()) - 1") == {
        ("orders",): [1, 2, None],
        ("payments",): [3, 2, None],
    }
    assert series(shop, f"{by_service} / 0") == {}
    assert series(shop, "{} | max_over_time(duration) > 500ms") == {(): [1, None, None]}
    assert series(shop, "{ false } | rate()", step=None) == {(): [0]}
    failed = Selection(errors=True)
    assert series(shop, "{} | rate()", step=None, selection=failed) == {(): [1 / 180]}
    assert series(shop, "{} | count_over_time() with(extrapolate=true)") == {(): [3, 5, 0]}
    assert series(shop, "{} | histogram_over_time(span.code)") == {
        ("256",): [1, 1, 0],
        ("512",): [1, 0, 0],
    }
    with pytest.raises(InvalidInputError, match="cannot be paired"):
        series(shop, f"{by_service} / ({{}} | rate() by (name))")
    with pytest.raises(QueryLimitError, match="180,000 steps"):
        series(shop, by_service, step="1ms")

    found = series(shop, "{ span.code > 0 } | compare({ status = error }, 1)", step=None)
    assert (found["selection", "502"], found["baseline", "200"]) == ([1], [2])
    compared = json_rows(metrics(shop, "{} | compare({ status = error }, 1)", step=None).rows)
    assert [(row["labels"], row["values"]) for row in compared if "name" in row["labels"]] == [
        ({"__meta_error": "__too_many_values__", "name": None}, [0]),
        ({"__meta_type": "baseline", "name": "charge"}, [2]),
        ({"__meta_type": "baseline_total", "name": None}, [4]),
        ({"__meta_type": "selection", "name": "charge"}, [1]),
        ({"__meta_type": "selection_total", "name": None}, [1]),
    ]


def test_rollups_answer_what_they_can_and_exemplars_lead_to_spans(shop):
    ingest(shop.lake, [span(C, name=f"/{n}", start=NOON + DAY) for n in range(MAX_SPAN_NAMES + 9)])
    maintain(shop.lake)
    for q, source in [
        ('{ kind != client && name = "charge" } | rate() by (status)', "rollup"),
        ("{} | quantile_over_time(duration, .5, 1) by (resource.service.name)", "rollup"),
        ("{} | max_over_time(duration)", "raw"),
        ("{} | rate() by (span.code)", "raw"),
    ]:
        assert metrics(shop, q).metadata["source"] == source
    tomorrow = {name: time + timedelta(days=1) for name, time in WINDOW.items()}
    assert len(series(shop, "{} | rate() by (name)", **tomorrow)) == MAX_SPAN_NAMES + 9

    for spans in ('{ name = "charge" }', "{} > {}"):
        q = f"{spans} | quantile_over_time(duration, .5, 1) with(exemplars=true)"
        examples = [e for row in json_rows(metrics(shop, q).rows) for e in row["exemplars"]]
        found = sorted((e["value"], e["trace_id"], int(e["span_id"], 16)) for e in examples)
        assert found == [(0.005, B, 4), (1, A, 3)]


def test_odd_traces(platform):
    link = {"trace_id": bytes.fromhex(B), "span_id": b"\0" * 7 + b"\1"}
    link["attributes"] = key_values({"why": "retry"})
    ingest(
        platform.lake,
        [
            span(A, id=1, name="root"),
            span(A, id=2, parent=1, kind=CLIENT, start=NOON + 1),
            span(A, id=2, parent=1, kind=SERVER, start=NOON + 2),
            span(A, id=3, parent=2, start=NOON + 3, links=[link], attributes={"n": 2**53 + 1}),
            span(A, id=4, parent=1, start=NOON + DAY, name="tomorrow"),
            span(A, id=5, parent=1, start=0, name="timeless"),
            span(B, id=6, parent=6, start=NOON + 5, attributes={"n": -7}),
            *(span(C, id=n, parent=n - 1, name=str(n)) for n in range(100, 1100)),
        ],
    )
    for q, expected in {
        "{ kind = client } > { kind = server } > { }": [3],
        '{ name = "tomorrow" }': [4],
        '{ name = "timeless" }': [5],
        " | ".join(['{ name = "root" } || { name = "tomorrow" }'] * 40): [1, 4],
        '{ span:id = "6" } >> { }': [],
        '{ name = "100" } >> { span:childCount = 0 }': [1099],
        '{ name = "1099" } << { nestedSetLeft = 1 && nestedSetRight = 2000 }': [100],
        "{ nestedSetParent = 1 && nestedSetLeft = 4 && nestedSetRight = 9 }": [2],
        f'{{ link:traceID = "{B}" && link:spanID = "1" && link.why =~ "re.*" }}': [3],
        "{ span.n + 0 = 9007199254740993 && span.n - 1 != 9007199254740993 }": [3],
        "{ span.n / 2 = -3 && span.n % 2 = -1 && span.n / 2.0 = -3.5 && span.n / 0 = nil }": [6],
    }.items():
        assert matched(platform, q) == expected, q


def test_each_of_tempos_examples_is_answered_or_refused(shop, corpus):
    examples = yaml.safe_load((corpus.parent / "traceql/test_examples.yaml").read_text("utf-8"))
    maintain(shop.lake)
    answered = []
    for q in (*examples["valid"], *examples["unsupported"]):
        with suppress(TraceQLError):
            (metrics if is_metrics(q) else search)(shop, q)
            answered.append(q)
    assert answered[: len(examples["valid"])] == examples["valid"]


def test_a_full_page_leaves_older_files_unread(platform):
    for hour in range(4):
        starts = range(NOON + hour * HOUR, NOON + hour * HOUR + 300 * SECOND, SECOND)
        spans = [span(trace_id(start), start=start, attributes={"a": 1}) for start in starts]
        ingest(platform.lake, spans)
    with profiled("search") as profile:
        rows = search(platform, "{ span.a = 1 }", limit=3, end=moment(NOON + DAY))
    assert [row["trace_id"] for row in rows] == [trace_id(start) for start in starts[:-4:-1]]
    read = [scan for scan in profile.scans if scan.table == "trace_spans" and scan.columns]
    assert len({path for scan in read for path in scan.files}) == 1


def test_a_pattern_that_would_backtrack_for_ever_is_answered(platform):
    text = {"text": "a" * 200}
    ingest(platform.lake, [span(A, id=1, name="a" * 200, attributes=text)])
    for field in ("name", "span.text"):
        assert matched(platform, f'{{ {field} =~ "(a+)+b" }}') == []
        assert matched(platform, f'{{ {field} !~ "(a+)+b" }} | count() = 1') == [1]
