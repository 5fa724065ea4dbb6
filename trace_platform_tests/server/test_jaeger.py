import json
import math

import pytest

from trace_platform.derive.engine.update import derive
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.files import read_traces
from trace_platform.ingest.formats import jaeger, otlp_json
from trace_platform.times import micros, parse_time
from trace_platform_tests.server.sending import spans_of
from trace_platform_tests.spans import (
    HOUR,
    MINUTE,
    MS,
    NOON,
    by_trace,
    ingest,
    key_values,
    payload,
    span,
    trace_id,
)

A, B, C = map(trace_id, "abc")
AROUND_NOON = {"start": (NOON - HOUR) // 1000, "end": (NOON + HOUR) // 1000}
V3_WINDOW = {"query.startTimeMin": "2025-03-10T11:00:00Z", "query.start_time_max": "2025-03-11"}
SHOP = [
    span(A, id=1, service="web/eu", name="GET /", kind=2, duration=100 * MS),
    span(A, id=2, parent=1, name="pay", kind=2, start=NOON + MS + 7, error=True),
    span(A, id=3, parent=9, name="query", kind=3, start=NOON + 2 * MS, attributes={"db": "a:b"}),
    span(B, id=1, name="pay", kind=2, start=NOON + MINUTE, duration=20 * MS, attributes={"n": 5}),
    span(C, id=1, name="refund", kind=2, start=NOON + MINUTE + MS),
]


def get(client, path, **params):
    response = client.get(f"/api/{path}", params=params)
    assert response.status_code == 200, response.text
    return json.loads(response.text, parse_constant=pytest.fail)


def tags(items):
    return {tag["key"]: (tag["type"], tag["value"]) for tag in items}


def derive_all(lake):
    for table in DERIVATIONS:
        derive(lake.catalog, lake.spans, table)


@pytest.fixture
def shop(client):
    ingest(client.platform.lake, SHOP)
    return client


def test_a_trace_has_jaegers_shape_and_is_always_valid_json(client):
    values = {"s": "x", "b": True, "i": 3, "big": 2**60, "d": 0.5, "nan": math.nan, "y": b"\x01"}
    child = span(
        A,
        id=2,
        parent=1,
        kind=3,
        start=NOON + 1999,
        status={"code": 2, "message": "boom"},
        attributes=values | {"list": [1, {"k": math.inf}], "none": None},
        resource={"host": "h"},
        events=[{"name": "retry", "time_unix_nano": NOON, "attributes": key_values({"n": 1})}],
        links=[{"trace_id": bytes.fromhex(B), "span_id": (7).to_bytes(8)}],
    )
    ingest(client.platform.lake, [span(A, id=1, service="web", duration=-5), child])
    answer = get(client, f"traces/{A.upper()}", start=1, end=2)
    [trace] = answer["data"]
    root, child = trace["spans"]
    assert (answer["errors"], trace["traceID"], root["references"]) == (None, A, [])
    assert (root["duration"], root["warnings"]) == (0, ["The span ends before it starts."])
    assert (child["startTime"], child["duration"]) == (NOON // 1000 + 1, 5000)
    assert child["references"] == [
        {"refType": "CHILD_OF", "traceID": A, "spanID": f"{1:016x}"},
        {"refType": "FOLLOWS_FROM", "traceID": B, "spanID": f"{7:016x}"},
    ]
    assert tags(child["tags"]) == {
        "s": ("string", "x"),
        "b": ("bool", True),
        "i": ("int64", 3),
        "big": ("int64", str(2**60)),
        "d": ("float64", 0.5),
        "nan": ("string", "NaN"),
        "y": ("binary", "AQ=="),
        "list": ("string", '[1,{"k":"Infinity"}]'),
        "none": ("string", ""),
        "span.kind": ("string", "client"),
        "otel.status_code": ("string", "ERROR"),
        "otel.status_description": ("string", "boom"),
        "error": ("bool", True),
    }
    [log] = child["logs"]
    assert log["timestamp"] == NOON // 1000
    assert tags(log["fields"]) == {"event": ("string", "retry"), "n": ("int64", 1)}
    process = trace["processes"][child["processID"]]
    assert (process["serviceName"], tags(process["tags"])) == ("shop", {"host": ("string", "h")})
    assert trace["processes"][root["processID"]] == {"serviceName": "web", "tags": []}


def test_a_trace_imported_from_jaeger_goes_out_as_it_came(corpus, client):
    path = corpus / "jaeger/traceweaver-deathstar-hotel/00202d6c6c17bfe5.json"
    [original] = json.loads(path.read_text())["data"]
    for each in original["spans"]:
        each["warnings"] = None
    ingest_batch(client.platform.lake.appender, [jaeger.convert(original)])
    [served] = get(client, f"traces/{original['traceID']}")["data"]
    assert by_trace(jaeger.convert(served)) == by_trace(jaeger.convert(original))


def test_zipkins_shared_ids_are_told_apart(client):
    halves = [
        span(A, id=1, kind=3, name="call", service="web"),
        span(A, id=1, kind=2, name="serve", start=NOON + MS),
        span(A, id=2, parent=1, name="inner", start=NOON + 2 * MS),
    ]
    ingest(client.platform.lake, halves)
    spans = get(client, f"traces/{A}")["data"][0]["spans"]
    names = {each["spanID"]: each["operationName"] for each in spans}
    parents = {s["operationName"]: [names[r["spanID"]] for r in s["references"]] for s in spans}
    assert parents == {"call": [], "serve": ["call"], "inner": ["serve"]}


def test_services_operations_and_dependencies_before_and_after_deriving(shop):
    for _ in range(2):
        assert get(shop, "services")["data"] == ["shop", "web/eu"]
        assert get(shop, "v3/services") == {"services": ["shop", "web/eu"]}
        assert get(shop, "services/web%2Feu/operations")["data"] == ["GET /"]
        assert get(shop, "services/shop/operations")["data"] == ["pay", "query", "refund"]
        clients = [{"name": "query", "spanKind": "client"}]
        assert get(shop, "operations", service="shop", spanKind="client")["data"] == clients
        assert (
            get(shop, "v3/operations", service="shop", span_kind="client")["operations"] == clients
        )
        window = {"endTs": (NOON + HOUR) // MS, "lookback": 2 * HOUR // MS}
        edge = {"parent": "web/eu", "child": "shop", "callCount": 1}
        assert get(shop, "dependencies", **window)["data"] == [edge]
        assert get(shop, "dependencies")["data"] == []
        derive_all(shop.platform.lake)


def test_every_condition_of_a_search_holds_on_one_span(shop):
    for params, expected in [
        ({"service": "shop", "operation": "", "tags": "", "maxDuration": "0s"}, [C, B, A]),
        ({"service": "shop", "limit": 2}, [C, B]),
        ({"service": "shop", "operation": "GET /"}, []),
        ({"service": "shop", "minDuration": "20ms"}, [B]),
        ({"service": "shop", "operation": "pay", "maxDuration": "5ms"}, [A]),
        ({"service": "shop", "tags": '{"n": "5"}'}, [B]),
        ({"service": "shop", "tags": '{"n": 5}'}, [B]),
        ({"service": "shop", "tag": "db:a:b"}, [A]),
        ({"service": "shop", "tag": "db:a"}, []),
        ({"service": "shop", "tags": '{"error": "true"}'}, [A]),
        ({"service": "shop", "operation": "pay", "tag": "error:false"}, [B]),
        ({"service": "web/eu", "tag": "error:true"}, []),
        ({"service": "shop", "tag": ["span.kind:client", "otel.status_code:UNSET"]}, [A]),
        ({"service": "shop", "tag": ["otel.scope.name:x", "w3c.tracestate:y"]}, []),
        (
            {"service": "shop", "start": (NOON + 2 * MS) // 1000, "end": (NOON + 2 * MS) // 1000},
            [A],
        ),
        ({"service": "shop", "start": -(10**18), "end": 9 * 10**18}, [C, B, A]),
    ]:
        found = get(shop, "traces", **AROUND_NOON | params)["data"]
        assert [trace["traceID"] for trace in found] == expected, params
        assert all(len(trace["spans"]) == 3 for trace in found if trace["traceID"] == A)
    named = get(shop, "traces", traceID=[B, "ff", A])
    assert [trace["traceID"] for trace in named["data"]] == [B, A]
    assert named["errors"] == [{"msg": "trace not found", "traceID": "ff".zfill(32)}]


def test_v3_gives_otlp_and_summaries(shop):
    query = V3_WINDOW | {"query.service_name": "shop", "query.attributes": '{"db":"a:b"}'}
    for answer in (get(shop, f"v3/traces/{A}"), get(shop, "v3/traces", **query)):
        assert by_trace(otlp_json.convert(answer["result"])) == by_trace(payload(SHOP[:3]))
    newest = get(shop, "v3/traces", **V3_WINDOW, **{"query.num_traces": 1})["result"]
    assert [each["traceId"] for each in spans_of(newest)] == [C]
    assert get(shop, "v3/trace-summaries", **query)["summaries"] == [
        {
            "traceId": A,
            "rootServiceName": "web/eu",
            "rootOperationName": "GET /",
            "minStartTimeUnixNano": str(NOON),
            "maxEndTimeUnixNano": str(NOON + 100 * MS),
            "spanCount": 3,
            "errorSpanCount": 1,
            "orphanSpanCount": 1,
            "services": [
                {"name": "shop", "spanCount": 2, "errorSpanCount": 1},
                {"name": "web/eu", "spanCount": 1, "errorSpanCount": 0},
            ],
        }
    ]
    nothing = V3_WINDOW | {"query.operationName": "none"}
    assert get(shop, "v3/trace-summaries", **nothing) == {"summaries": []}
    assert shop.get("/api/v3/traces", params=nothing).json()["error"]["httpCode"] == 404


def test_the_monitor_tab_gets_rates_shares_and_quantiles(shop):
    def series(family, **more):
        window = {"endTs": (NOON + 3 * MINUTE) // MS, "lookback": 3 * MINUTE // MS, "step": 5000}
        answer = get(shop, f"metrics/{family}", service="shop", **window, **more)
        assert answer["metrics"][0]["metricPoints"][0]["timestamp"] == "2025-03-10T12:01:00Z"
        return answer["name"], {
            tuple(label["value"] for label in metric["labels"]): [
                point["gaugeValue"]["doubleValue"] for point in metric["metricPoints"]
            ]
            for metric in answer["metrics"]
        }

    assert series("calls") == ("service_call_rate", {("shop",): [1 / 60, 2 / 60, 0]})
    assert series("errors") == ("service_error_rate", {("shop",): [1, 0, "NaN"]})
    assert series("calls", spanKind="client")[1] == {("shop",): [1 / 60, 0, 0]}
    five, twenty = pytest.approx(5, rel=0.01), pytest.approx(20, rel=0.01)
    assert series("latencies", quantile=0.5)[1] == {("shop",): [five, five, "NaN"]}
    assert series("latencies", quantile=0.999, groupByOperation="true") == (
        "service_operation_latencies",
        {("shop", "pay"): [five, twenty, "NaN"], ("shop", "refund"): ["NaN", five, "NaN"]},
    )
    assert get(shop, "metrics/minstep")["data"] == 60_000


def test_errors_name_their_cause_in_jaegers_own_shapes(serve):
    client = serve(max_trace_spans=3)
    ingest(client.platform.lake, SHOP)
    for path, status, cause in [
        ("traces/ff", 404, "no trace"),
        ("traces/xyz", 400, "not a trace id"),
        ("traces?start=soon", 400, "start must be"),
        ("traces?start=9&end=1", 400, "window is empty"),
        ("traces?tags=[1]", 400, "JSON object"),
        ("traces?tag=a", 400, "key:value"),
        ("traces?minDuration=5", 400, "not a duration"),
        ("traces?limit=-1", 400, "1 to 10,000"),
        ("traces?start=0", 422, "5 spans in all"),
        ("operations", 400, "service is required"),
        ("dependencies?lookback=-5", 400, "window is empty"),
        ("metrics/latencies?service=a&quantile=nan", 400, "quantile"),
        ("metrics/calls?service=a&spanKind=x", 400, "kind"),
        ("metrics/calls?service=a&lookback=999999999999999999", 422, "steps"),
        ("metrics/other?service=a", 404, "latencies"),
    ]:
        response = client.get(f"/api/{path}")
        [error] = response.json()["errors"]
        assert (response.status_code, error["code"]) == (status, status), path
        assert cause in error["msg"], path
    error = client.get("/api/v3/trace-summaries?query.startTimeMin=x").json()["error"]
    assert (error["httpCode"], "not a time" in error["message"]) == (400, True)


def test_all_the_searches_of_jaegers_storage_tests_find_their_traces(corpus, client):
    folder, lake = corpus / "otlp/jaeger-storage-integration", client.platform.lake
    fixtures = {
        path.stem: b"".join(record.payload for record in read_traces([str(path)]))
        for path in (folder / "traces").iterdir()
    }
    ingest_batch(lake.appender, list(fixtures.values()))
    cases = json.loads((folder / "queries.json").read_text())
    assert len(cases) == 25
    for _ in range(2):
        for case in cases:
            query = case["Query"]
            texts = {
                key: json.dumps(value).strip('"') for key, value in (query["Tags"] or {}).items()
            }
            found = get(
                client,
                "traces",
                service=query["ServiceName"],
                operation=query["OperationName"],
                tags=json.dumps(texts),
                start=micros(parse_time(query["StartTimeMin"], None)),
                end=micros(parse_time(query["StartTimeMax"], None)),
                minDuration=f"{query['DurationMin']}ns",
                maxDuration=f"{query['DurationMax']}ns",
                limit=query["NumTraces"],
            )["data"]
            expected = by_trace(*(fixtures[name] for name in case["ExpectedFixtures"]))
            assert sorted(trace["traceID"] for trace in found) == sorted(expected), case["Caption"]
        derive_all(lake)
