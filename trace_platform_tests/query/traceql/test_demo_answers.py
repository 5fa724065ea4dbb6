"""Queries on a recording of the OpenTelemetry Demo, whose right answers are known."""

import hashlib
import json
from datetime import UTC, datetime

import pytest

from trace_platform.ingest.files import read_traces
from trace_platform.ingest.importer import import_records
from trace_platform.query.traceql.metrics.query import TraceQLMetrics, sample_rows
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform_tests.query.traceql.lakes import maintain


def traces_found(engine, **question):
    rows = engine.run(TraceQLSearch(limit=10_000, with_entities=False, **question)).rows
    matched = dict(zip(rows["trace_id"].to_pylist(), rows["matched"].to_pylist(), strict=True))
    return {
        "traces": len(rows),
        "spans": sum(matched.values()),
        "sha256": hashlib.sha256("\n".join(sorted(matched)).encode()).hexdigest(),
        "first": dict(sorted(matched.items())[:3]),
    }


def samples_found(engine, **question):
    found = {}
    for row in sample_rows(engine.run(TraceQLMetrics(step="60s", **question))):
        time, value = row.pop("time"), row.pop("value")
        name = ",".join(f"{key}={text or 'nil'}" for key, text in sorted(row.items()))
        if value:
            found[name, str(int(time.timestamp() * 1000))] = value
    return found


def test_every_answer_holds_before_and_after_maintenance(corpus, connect):
    platform = connect(result_cache_size=0)
    recording = corpus / "otlp/stef-otel-demo/astronomy-oteltraces.zst"
    import_records(platform.lake.appender, read_traces([str(recording)]), pytest.fail)
    lines = (corpus.parent / "traceql/demo-answers.jsonl").read_text("utf-8").splitlines()
    assert len(lines) == 74
    for maintained in (False, True):
        if maintained:
            maintain(platform.lake)
        for case in map(json.loads, lines):
            window = {end: datetime.fromtimestamp(case[end], UTC) for end in ("start", "end")}
            question, answer = {"q": case["q"], **window}, case["answer"]
            if "series" in answer:
                series = answer["series"].items()
                samples = {(name, t): value for name, each in series for t, value in each.items()}
                assert samples_found(platform.engine, **question) == pytest.approx(samples), case[
                    "q"
                ]
            else:
                assert traces_found(platform.engine, **question) == answer, case["q"]
