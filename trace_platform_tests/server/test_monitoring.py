import json
import logging
import re
from pathlib import Path

import pytest
from fastapi import Response
from prometheus_client.parser import text_string_to_metric_families

from trace_platform.query.traces.lookup import find_trace
from trace_platform.telemetry.logs import configure_logs
from trace_platform_tests import processes
from trace_platform_tests.processes import eventually
from trace_platform_tests.server.sending import spans_of
from trace_platform_tests.spans import ingest, metric, post, span, trace_id

A, B = trace_id("a"), trace_id("b")


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [family for family in families if family.name.startswith("trace_platform_")]


def growth(name, **labels):
    before = metric(name, **labels)
    return lambda: metric(name, **labels) - before


@pytest.mark.usefixtures("on_s3")
def test_explain_and_the_metrics_agree_with_what_the_store_saw(client, proxy):
    assert post(client, [span(A), span(B)]).status_code == 200
    [file] = client.platform.lake.catalog.snapshot("trace_spans").files()
    eventually(lambda: file.key in client.platform.lake.scanner.footer_cache)
    client.platform.lake.scanner.range_cache.clear()
    labels = {"operation": "get_range", "table": "trace_spans", "workload": "lookup"}
    counted = [growth(f"store_{name}", **labels) for name in ("requests_total", "seconds_count")]
    size = growth("store_bytes_total", **labels)
    proxy.reset()

    response = client.get(f"/v1/traces/{A}?explain=true")
    explain, [request] = response.json()["explain"], proxy.requests("parquet")
    assert (explain["outcome"], explain["files"], explain["row_groups"]) == ("fast_path", 1, 1)
    assert (explain["requests"], explain["bytes"]) == ({"get_range": 1}, request.bytes)
    assert explain["scans"][0]["files"] == {file.path: [0]}
    assert ([count() for count in counted], size()) == ([1, 1], request.bytes)

    timing = dict(re.findall(r"(\w+);dur=([\d.]+)", response.headers["Server-Timing"]))
    total = float(timing.pop("total"))
    assert {"plan", "prune", "ranges", "decode", "execute", "materialize"} <= set(timing)
    assert 0 < sum(map(float, timing.values())) <= total + 0.1
    for stage in timing:
        assert metric("query_stage_seconds_count", workload="lookup", stage=stage)

    hits = growth("cache_events_total", cache="ranges", event="hit")
    assert client.get(f"/v1/traces/{A}?explain=true").json()["explain"]["requests"] == {}
    assert hits() > 0
    assert metric("cache_bytes", cache="ranges") > 0


def test_ingest_and_lookups_are_counted_by_outcome(client):
    counts = [
        growth("ingest_spans_total", outcome="accepted"),
        growth("ingest_spans_total", outcome="rejected"),
        growth("ingest_batch_spans_sum"),
        growth("ingest_commit_seconds_count"),
        growth("lookups_total", outcome="fast_path"),
        growth("lookups_total", outcome="miss"),
    ]
    post(client, [span(A), span(A), span(A), span("0" * 32)])
    answers = [client.get(f"/v1/traces/{trace}") for trace in (A, B, B, "not-hex")]
    assert [answer.status_code for answer in answers] == [200, 404, 404, 400]
    assert all("total;dur=" in answer.headers["Server-Timing"] for answer in answers)
    assert [count() for count in counts] == [3, 1, 3, 1, 1, 2]


def test_no_request_adds_a_label_and_every_metric_is_documented(client):
    def labels_after(name):
        post(client, [span(trace_id(name), service=name, name=name)])
        client.get(f"/v1/traces/{trace_id(name)}")
        client.get(f"/{name}")
        return {v for f in scrape(client) for sample in f.samples for v in sample.labels.values()}

    assert not [v for v in labels_after("unusual") if "unusual" in v or trace_id("unusual") in v]
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    names = {family.name.removeprefix("trace_platform_") for family in scrape(client)}
    assert len(names) > 15
    assert not [n for n in names if not n.endswith("_created") and f"`{n}" not in manual]


def test_requests_never_refresh_a_snapshot_and_one_that_did_would_be_counted(client, lake):
    by_requests = growth("snapshot_refreshes_total", origin="request")
    in_background = growth("snapshot_refreshes_total", origin="background")
    post(client, [span(A)])
    ingest(lake, [span(B)])
    eventually(lambda: client.get(f"/v1/traces/{B}").status_code == 200)
    assert client.get(f"/v1/traces/{trace_id('unknown')}?deep=true").status_code == 404
    assert by_requests() == 0 < in_background()

    def careless(profile):
        client.platform.lake.catalog.handle("trace_spans").refresh("background")
        return Response()

    assert "refresh;dur=" in client.service._profiled("lookup", careless).headers["Server-Timing"]
    assert by_requests() == 1


def test_stages_become_spans_and_exporting_to_ourselves_makes_no_more(
    deployment, monkeypatch, connect
):
    port = processes.free_port()
    monkeypatch.setattr(processes, "free_port", lambda: port)
    server = deployment.serve(
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
        OTEL_BSP_SCHEDULE_DELAY="10",
        FASTAPI_OTEL_AUTO_CONFIGURE="true",
    )
    post(server, [span(A)])
    server.get(f"/v1/traces/{A}")
    eventually(lambda: 'spans_total{outcome="accepted"} 1.0' not in server.get("/metrics").text)
    server.process.terminate()  # It exports what it still holds, so a loop would show.
    assert server.process.wait(60) == 0

    lake = connect().lake
    [own] = set(lake.scanner.scan(lake.catalog.snapshot("trace_spans"))["trace_id"].to_pylist()) - {
        A
    }
    root, *stages = spans_of(find_trace(lake.catalog, lake.spans, own).to_otlp())
    assert root["name"] == "lookup"
    assert {"plan", "execute", "materialize"} <= {stage["name"] for stage in stages}
    assert {stage["parentSpanId"] for stage in stages} == {root["spanId"]}


@pytest.fixture
def log():
    root, ours = logging.getLogger(), logging.getLogger("trace_platform")
    handlers, level = root.handlers[:], ours.level
    root.handlers.clear()
    yield logging.getLogger("trace_platform.example")
    logging.captureWarnings(False)
    root.handlers[:] = handlers
    ours.setLevel(level)


def test_a_log_record_is_one_line_of_json_with_no_password(log, capsys):
    configure_logs("auto", "info")
    log.debug("Too quiet")
    try:
        raise OSError("cannot reach postgresql://me:hunter2@db/x")
    except OSError as error:
        log.exception("It failed", extra={"cause": str(error), "name_sent": "a\nb"})
    [line] = capsys.readouterr().err.splitlines()
    record = json.loads(line)
    assert (record["level"], record["message"]) == ("error", "It failed")
    assert (record["cause"], record["name_sent"]) == (
        "cannot reach postgresql://me:***@db/x",
        "a\nb",
    )
    assert "OSError" in record["exception"]
    assert "hunter2" not in line


def test_text_logs_escape_what_users_sent(log, capsys):
    configure_logs("text", "info")
    log.info("Seen", extra={"service": "\x1b[2J"})
    assert capsys.readouterr().err.endswith('info Seen service="\\u001b[2J"\n')
