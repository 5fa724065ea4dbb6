"""Queries on a recording of the OpenTelemetry Demo, whose right answers are known."""

import hashlib
import json

import pytest

from trace_platform.ingest.files import read_traces
from trace_platform.ingest.importer import import_records
from trace_platform_tests.query.traceql.lakes import maintain


def traces_found(client, question):
    response = client.get("/tempo/api/search", params={"limit": 10_000, "spss": 100, **question})
    matched = {
        trace["traceID"]: sum(each["matched"] for each in trace["spanSets"])
        for trace in response.raise_for_status().json()["traces"]
    }
    return {
        "traces": len(matched),
        "spans": sum(matched.values()),
        "sha256": hashlib.sha256("\n".join(sorted(matched)).encode()).hexdigest(),
        "first": dict(sorted(matched.items())[:3]),
    }


def samples_found(client, question):
    parameters = {"step": "60s", "exemplars": 0, **question}
    response = client.get("/tempo/api/metrics/query_range", params=parameters)
    found = {}
    for series in response.raise_for_status().json()["series"]:
        labels = {each["key"]: next(iter(each["value"].values())) for each in series["labels"]}
        labels.pop("__name__", None)
        name = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
        found |= {(name, s["timestampMs"]): s["value"] for s in series["samples"] if s["value"]}
    return found


def test_every_answer_holds_before_and_after_maintenance(corpus, serve):
    client = serve(result_cache_size=0)
    lake = client.platform.lake
    recording = corpus / "otlp/stef-otel-demo/astronomy-oteltraces.zst"
    import_records(lake.appender, read_traces([str(recording)]), pytest.fail)
    lines = (corpus.parent / "traceql/demo-answers.jsonl").read_text("utf-8").splitlines()
    assert len(lines) == 74
    for maintained in (False, True):
        if maintained:
            maintain(lake)
        for case in map(json.loads, lines):
            question, answer = {name: case[name] for name in ("q", "start", "end")}, case["answer"]
            if "series" in answer:
                series = answer["series"].items()
                samples = {(name, t): value for name, each in series for t, value in each.items()}
                assert samples_found(client, question) == pytest.approx(samples), case["q"]
            else:
                assert traces_found(client, question) == answer, case["q"]
