"""The LLM workload's checks pass on the product's answers, and on no others."""

from dataclasses import replace

import pytest

from trace_platform import times
from trace_platform.bench.scenarios import llm
from trace_platform.workloads.llm import LlmTraffic
from trace_platform.workloads.questions import Reply
from trace_platform.workloads.truth import WrongAnswerError


def test_a_changed_message_or_token_count_is_a_wrong_answer(serve):
    client = serve()
    traffic = LlmTraffic(0, 60, times.micros(times.now()) // times.DAY * times.DAY)
    for request in traffic.requests():
        headers = {"content-type": "application/x-protobuf"}
        client.post("/v1/traces", content=request, headers=headers).raise_for_status()
    assert set(traffic.probes) == {"small", "chat", "large"}

    for question, old, new in [
        (llm.lookup(traffic.probes["small"][0]), b'"/healthz"', b'"/health"'),
        (llm.lookup(traffic.probes["chat"][-1]), b"user", b"usher"),
        (llm.lookup(traffic.probes["large"][0]), b"user", b"usher"),
        (traffic.usage.dashboard(), b'"input_tokens":', b'"input_tokens":1e9,"was":'),
        (traffic.usage.dashboard(), b"gpt-4o-mini", b"gpt-5"),
    ]:
        answer = client.get(question.target)
        question.check(reply := Reply(question.target, answer.status_code, answer.content))
        with pytest.raises(WrongAnswerError):
            question.check(replace(reply, body=reply.body.replace(old, new)))
