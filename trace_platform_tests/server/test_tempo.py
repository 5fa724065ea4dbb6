"""The requests of Grafana's Tempo data source and of Traces Drilldown."""

import base64
from urllib.parse import quote

import pytest
import yaml
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.query.traceql.language.parser import is_metrics
from trace_platform_tests.spans import MINUTE, MS, NOON, SECOND, key_values, post, span, trace_id

FAILED, FINE = "00" + trace_id(1)[2:], trace_id(2)
START = NOON // SECOND
WINDOW = {"start": START, "end": START + 120}
ROOTS = "nestedSetParent<0 && true"
AS_PROTOBUF = {"Accept": "application/protobuf"}
# Grafana parses answers against Tempo's schema, and fails on any other field.
KNOWN_FIELDS = {
    *("traces", "metrics", "traceID", "rootServiceName", "rootTraceName", "startTimeUnixNano"),
    *("durationMs", "spanSets", "spans", "matched", "attributes", "spanID", "name"),
    *("durationNanos", "series", "labels", "samples", "exemplars", "timestampMs", "key", "value"),
    *("stringValue", "intValue", "doubleValue", "boolValue", "arrayValue", "values"),
    *("scopes", "tags", "tagNames", "tagValues", "type"),
}


def send_spans(client):
    thrown = {"name": "exception", "attributes": key_values({"exception.message": "declined"})}
    pay = {"http.route": "/Pay now", "http.status_code": 500, "my key": 1.5, "flags": ["a", "b"]}
    spans = [
        span(FAILED, id=1, name="pay", kind=2, duration=900 * MS, error=True, attributes=pay),
        span(FAILED, id=2, parent=1, name="charge", service="bank", error=True, events=[thrown]),
        span(FAILED, id=3, parent=1, name="wrong clock", duration=-MS),
        span(FINE, id=1, name="list", kind=2, start=NOON + MINUTE, attributes={"http.route": "/"}),
    ]
    post(client, spans).raise_for_status()


def fields_in(value):
    if isinstance(value, dict):
        return {*value, *fields_in([*value.values()])}
    return {name for each in value for name in fields_in(each)} if isinstance(value, list) else ()


@pytest.fixture
def ask(client):
    send_spans(client)

    def asked(path, **parameters):
        response = client.get(f"/tempo/api/{path}", params=WINDOW | parameters)
        assert response.status_code == 200, response.text
        assert fields_in(response.json()) <= KNOWN_FIELDS
        return response.json()

    return asked


def plain(pairs):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in pairs}


def test_a_trace_comes_in_both_versions_and_encodings_to_a_token_that_reads(serve):
    client = serve(read_tokens=["r" * 32], ingest_tokens=["i" * 32], max_trace_spans=2)
    client.headers["Authorization"] = f"Bearer {'i' * 32}"
    send_spans(client)
    assert client.get("/tempo/api/search").status_code == 403
    assert client.get("/tempo/api/echo", headers={"Authorization": ""}).status_code == 401
    client.headers["Authorization"] = f"Bearer {'r' * 32}"
    assert client.get("/tempo/api/echo").text == "echo"
    assert client.get("/tempo/api/status/buildinfo").json()["version"].startswith("2.")

    v1 = client.get(f"/tempo/api/traces/{FINE}?start=1&end=2", headers=AS_PROTOBUF).content
    [scoped] = TracesData.FromString(v1).resource_spans[0].scope_spans
    assert scoped.HasField("scope")
    assert [(each.name, each.HasField("status")) for each in scoped.spans] == [("list", True)]

    def v2_fields(trace):
        body = client.get(f"/tempo/api/v2/traces/{trace}", headers=AS_PROTOBUF).content
        return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(body))}

    assert v2_fields(FINE) == {1: v1}
    partial = v2_fields(FAILED.lstrip("0"))
    assert (partial[3], partial[4].endswith(b"only some.")) == (1, True)

    batches = client.get(f"/tempo/api/traces/{FINE}").json()["batches"]
    [root] = batches[0]["scopeSpans"][0]["spans"]
    assert (base64.b64decode(root["traceId"]).hex(), root["kind"]) == (FINE, "SPAN_KIND_SERVER")
    assert client.get(f"/tempo/api/v2/traces/{FINE}").json()["trace"]["resourceSpans"] == batches
    assert client.get(f"/tempo/api/v2/traces/{FAILED}").json()["status"] == "PARTIAL"
    assert client.get(f"/tempo/api/v2/traces/{trace_id(3)}").status_code == 404


def test_searches(ask):
    def found(**parameters):
        return [trace["traceID"] for trace in ask("search", **parameters)["traces"]]

    newer, older = ask("search", q="{}", limit=20, spss=3, unheard_of="1")["traces"]
    assert (newer["traceID"], older["rootTraceName"], older["durationMs"]) == (FINE, "pay", 900)
    assert older["startTimeUnixNano"] == str(NOON)
    durations = [each["durationNanos"] for each in older["spanSets"][0]["spans"]]
    assert durations == [str(900 * MS), str(5 * MS), "0"]

    # Drilldown's structure tab wants one span set for a trace, and builds its tree from these.
    roots = f"{{{ROOTS} && status = error}}"
    fields = "status, resource.service.name, name, nestedSetParent, nestedSetLeft, nestedSetRight"
    structure = f"({roots} &>> {{ status = error }}) || ({roots}) | select({fields})"
    [trace] = ask("search", q=structure, limit=200, spss=20)["traces"]
    [span_set] = trace["spanSets"]
    root, child = (plain(each["attributes"]) for each in span_set["spans"])
    assert (child["service.name"], child["status"]) == ("bank", "error")
    assert (root["nestedSetParent"], child["nestedSetParent"]) == ("-1", root["nestedSetLeft"])

    fields = "resource.service.name, event.exception.message,event.exception.stacktrace"
    exceptions = f"{{true && status = error}} | select({fields}) with(most_recent=true)"
    [trace] = ask("search", q=exceptions, limit=400, spss=10)["traces"]
    assert plain(trace["spanSets"][0]["spans"][1]["attributes"])["exception.message"] == "declined"

    [trace] = ask("search", q="{ status = error } | by(resource.service.name)")["traces"]
    assert [plain(each["attributes"]) for each in trace["spanSets"]] == [
        {"by(resource.service.name)": service} for service in ("shop", "bank")
    ]
    assert found() == [FINE, FAILED]
    assert found(tags='service.name=BAN http.route="y N" http.status_code=500') == [FAILED]
    assert found(tags="error=true") == found(minDuration="100ms") == [FAILED]
    assert found(q="{ status = error } | rate()") == [FAILED]
    assert found(maxDuration="100ms") == found(start=NOON + MINUTE) == [FINE]
    assert found(start="", since="90s") == found(start="2025-03-10T12:00:30Z") == [FINE]


def test_tag_names_and_values(ask):
    def values(tag, **parameters):
        answer = ask(f"v2/search/tag/{quote(tag, safe='')}/values", limit=5000, **parameters)
        return [(each["value"], each["type"]) for each in answer["tagValues"]]

    scopes = {each["name"]: each["tags"] for each in ask("v2/search/tags", limit=5000)["scopes"]}
    assert {"duration", "trace:rootName"} <= set(scopes.pop("intrinsic"))
    assert scopes == {
        "resource": ["service.name"],
        "span": ["flags", "http.route", "http.status_code", "my key"],
        "event": ["exception.message"],
    }
    listing = ask("v2/search/tags", scope="span", q='{ name = "list" }')
    assert listing["scopes"] == [{"name": "span", "tags": ["http.route"]}]
    assert ask("search/tags", scope="resource")["tagNames"] == ["service.name"]
    assert ask("search/tag/service.name/values")["tagValues"] == ["bank", "shop"]

    services, routes = [("bank", "string"), ("shop", "string")], [("/Pay now", "string")]
    assert values("resource.service.name") == values(".service.name", q="{}") == services
    assert values("resource.service.name", q=f"{{{ROOTS}}}") == services[1:]
    assert values("span.http.route", q="{ status = error && span.http.route = }") == routes
    assert values("span.http.route", q="{ traceDuration > 100ms }") == routes
    assert len(values("span.http.route", q="{ status = error || name = }")) == 2
    assert values("span.http.status_code") == [("500", "int")]
    assert values("span.my key") == values('span."my key"') == [("1.5", "float")]
    assert values("span.flags") == [("a", "string"), ("b", "string")]
    assert values("event.exception.message") == [("declined", "string")]
    assert values("status") == [("error", "keyword"), ("unset", "keyword")]
    assert values("rootName") == [("list", "string"), ("pay", "string")]


def test_metrics(ask):
    def series(q, **parameters):
        return ask("metrics/query_range", q=q, **{"step": "60s"} | parameters)["series"]

    [rate] = series(f"{{{ROOTS} && status=error}} | rate()  with(sample=true)")
    assert plain(rate["labels"]) == {"__name__": "rate"}
    assert rate["samples"] == [
        {"timestampMs": str((START + 60) * 1000), "value": 1 / 60},
        {"timestampMs": str((START + 120) * 1000), "value": 0},
    ]
    [exemplar] = rate["exemplars"]
    assert plain(exemplar["labels"])["trace:id"] == FAILED
    assert exemplar["timestampMs"] == str(START * 1000)
    assert series("{} | rate()", exemplars=0, step="30")[0]["exemplars"] == []
    assert len(series("{} | rate()", step="")[0]["samples"]) == 120

    by_code = series("{} | count_over_time() by(span.http.status_code)")
    labels = [each["labels"][0]["value"] for each in by_code]
    assert sorted(labels, key=str) == [{"intValue": "500"}, {"stringValue": "nil"}]
    [slow] = series(f"{{{ROOTS}}} | quantile_over_time(duration, 0.9) with(sample=true)")
    assert plain(slow["labels"]) == {"p": 0.9}
    assert slow["samples"][0]["value"] == pytest.approx(0.9, rel=0.01)
    buckets = series(f"{{{ROOTS}}} | histogram_over_time(duration) with(sample=true)")
    assert [plain(each["labels"])["__bucket"] for each in buckets] == [2**23 / 1e9, 2**30 / 1e9]

    selection = f"{{status = error}}, 10, {NOON}, {NOON + MINUTE}"
    compared = [plain(each["labels"]) for each in series(f"{{{ROOTS}}} | compare({selection})")]
    assert {"__meta_type": "selection", "span.http.route": "/Pay now"} in compared
    assert {"__meta_type": "baseline_total", "span.http.route": "nil"} in compared

    totals = ask("metrics/query", q="{} | count_over_time() by (resource.service.name)", step="1s")
    assert [each["value"] for each in totals["series"]] == [1, 3]


def test_bad_requests_are_told_the_cause(client):
    for path, parameters, cause in [
        ("search", {"q": "{ status = 2 }"}, "line 1, column 10"),
        ("search", {"start": START * 1000}, "has 13 digits"),
        ("search", {"limit": "-1"}, "limit must be a whole number"),
        ("search", {"tags": 'a="b'}, "Write tags like"),
        ("metrics/query_range", {"q": "{}"}, "This query gives traces"),
        ("metrics/query_range", {"q": "{} | rate()", "step": "soon"}, "not a duration"),
        ("v2/search/tags", {"scope": "spam"}, "scope must be"),
        ("v2/search/tag/http.route/values", {}, "is not a field"),
        ("traces/nonsense", {}, "is not a trace id"),
    ]:
        response = client.get(f"/tempo/api/{path}", params=parameters)
        assert (response.status_code, cause in response.text) == (400, True), response.text


def test_tempos_examples_are_answered_or_refused(corpus, client):
    send_spans(client)
    examples = yaml.safe_load((corpus.parent / "traceql/test_examples.yaml").read_text("utf-8"))

    def status(path, q):
        return client.get(f"/tempo/api/{path}", params={"q": q, "step": 60, **WINDOW}).status_code

    for q in examples["valid"]:
        assert status("metrics/query_range" if is_metrics(q) else "search", q) == 200, q
    for q in (*examples["parse_fails"], *examples["validate_fails"]):
        assert status("search", q) == status("metrics/query_range", q) == 400, q
    for q in examples["unsupported"]:
        assert status("search", q) in (200, 400), q
