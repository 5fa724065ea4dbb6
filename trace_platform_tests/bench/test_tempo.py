"""Tempo as a peer. Our own server speaks its API, so the questions are tried on that too."""

import os
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from trace_platform import times
from trace_platform.bench.options import Options
from trace_platform.bench.run import run
from trace_platform.bench.scenarios import beside_tempo
from trace_platform.errors import InvalidInputError
from trace_platform.workloads import tempo_questions
from trace_platform.workloads.llm import LlmTraffic, otlp_attribute_fact
from trace_platform.workloads.oracle import Oracle
from trace_platform.workloads.questions import Reply
from trace_platform.workloads.recording import generated, spans_of
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import WrongAnswerError
from trace_platform.workloads.workload import Workload
from trace_platform_tests.bench.test_run import TINY

MIDNIGHT = times.micros(times.now()) // times.DAY * times.DAY
WORKLOAD = Workload(generated(0, 400), Shape(spans=5000, duration=timedelta(hours=2)), 0, MIDNIGHT)


def send(client, requests):
    for request in requests:
        headers = {"content-type": "application/x-protobuf"}
        client.post("/v1/traces", content=request, headers=headers).raise_for_status()


def assert_tells_right_from_wrong(client, question, old, new):
    answer = client.get(f"/tempo{question.target}")
    question.check(reply := Reply(question.target, answer.status_code, answer.content))
    with pytest.raises(WrongAnswerError):
        question.check(replace(reply, body=reply.body.replace(old, new)))


def test_a_workloads_requests_hold_the_rows_that_the_lake_is_given():
    def rows(tables):
        by_id = {row["span_id"]: row for spans in tables for row in spans.to_pylist()}
        assert len(by_id) > 1000
        return by_id

    assert rows([spans_of(list(WORKLOAD.requests()))]) == rows(WORKLOAD.arrivals())


def test_questions_about_the_main_lake_have_its_true_answers(serve):
    oracle = Oracle(WORKLOAD)
    list(WORKLOAD.arrivals(oracle.see))
    truth = oracle.truth()
    send(client := serve(), WORKLOAD.requests())
    for question, old, new in [
        (tempo_questions.lookup(truth.probes[0]), b'"name":"', b'"name":"x'),
        (tempo_questions.dashboard(truth, truth.everything), b'"unset"', b'"error"'),
        (tempo_questions.dashboard(truth, truth.one_service), b'"samples":', b'"was":'),
        *(
            (tempo_questions.search(truth, true), b'"traces":[', b'"traces":[],"was":[')
            for true in truth.searches
        ),
        *(
            (tempo_questions.search(truth, true), b'"traces":[', b'"traces":[{"traceID":"1"}')
            for true in truth.unforeseen_searches
        ),
    ]:
        assert_tells_right_from_wrong(client, question, old, new)


def test_questions_about_llm_traffic_have_its_true_answers(serve):
    traffic = LlmTraffic(0, 60, MIDNIGHT)
    first = list(traffic.requests())
    assert list(traffic.requests()) == first
    send(client := serve(), first)
    lookup = tempo_questions.lookup(traffic.probes["chat"][-1], otlp_attribute_fact)
    assert_tells_right_from_wrong(client, lookup, b"user", b"usher")
    tokens = tempo_questions.input_tokens(traffic.usage)
    assert_tells_right_from_wrong(client, tokens, b"gpt-4o-mini", b"gpt-5")


def test_a_tempo_that_cannot_be_asked_is_refused_before_any_work(tmp_path):
    options = Options(scale=TINY, tempo=tmp_path / "tempo")
    with pytest.raises(InvalidInputError, match="is not a program"):
        run(options)
    for unused in (replace(options, scenarios=["ingest"]), replace(options, peers=False)):
        with pytest.raises(InvalidInputError, match="Tempo is a peer in the scenarios"):
            run(unused)


@pytest.mark.timeout(3600)
@pytest.mark.skipif("TEMPO_BINARY" not in os.environ, reason="TEMPO_BINARY names no Tempo")
def test_tempo_is_asked_every_question():
    options = Options(scale=TINY, scenarios=beside_tempo.SCENARIOS, latency_ms=0)
    report = run(replace(options, tempo=Path(os.environ["TEMPO_BINARY"])))
    only_ours = ("unindexed", "append", "derive", "compaction", "concurrent")
    ours = {row.name for row in report.scenarios if not any(w in row.name for w in only_ours)}
    assert {row.name for row in report.peers if row.subject == "Tempo"} == ours
