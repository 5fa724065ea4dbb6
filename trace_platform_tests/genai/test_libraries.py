"""What real libraries sent while they called a mock provider whose usage is known.

docs/genai.md lists their versions. Anthropic's own SDK traces its calls too, so each recording that
uses it has every call at least twice.
"""

import base64
import json
import lzma
from pathlib import Path

import pytest

from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.ingest.decode import decode
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.prices import costs
from trace_platform.settings import Settings
from trace_platform.tables.gen_ai_spans import MODEL_OPERATIONS
from trace_platform_tests.genai.calls import get

RECORDINGS = json.loads(
    lzma.decompress((Path(__file__).parent / "recordings.json.xz").read_bytes())
)

# Input, output and dollars of each of the mock's answers, worked out from the list prices.
CLAUDE = (15_000, 500, (10_000 * 3 + 3000 * 0.3 + 500 * 3.75 + 1500 * 6 + 500 * 15) / 1e6)
GPT = (10_000, 500, (7000 * 1.25 + 3000 * 0.125 + 500 * 10) / 1e6)
GEMINI = (10_000, 500, (7000 * 0.3 + 3000 * 0.03 + 500 * 2.5) / 1e6)
SPECIAL = {
    "litellm-vllm": (10_000, 500, 0),
    "langfuse": (15_000, 500, 0.05),  # The application states the cost.
    # It does not pass on how long the cache is kept.
    "vercel-anthropic": (15_000, 500, CLAUDE[2] - 1500 * (6 - 3.75) / 1e6),
}
WITH_A_TOOL = ("langchain", "agents", "pydantic", "strands", "vercel")


def rows_of(name):
    spans = decode([otlp_json.to_protobuf(json.dumps(RECORDINGS[name]).encode())]).spans
    rows = GEN_AI.rows(GEN_AI.abridge(spans, Settings()).select(GEN_AI.columns), Settings())
    whole = GEN_AI.rows(spans.select(GEN_AI.columns), Settings())
    assert rows["input_tokens"] == whole["input_tokens"]
    return whole.append_column("cost_usd", costs(whole, {})).to_pylist()


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_library_gives_the_calls_tokens_and_cost_that_the_provider_billed(name):
    each = SPECIAL.get(name) or (
        GEMINI if "google" in name else GPT if "openai" in name else CLAUDE
    )
    count = 2 if any(word in name for word in WITH_A_TOOL) else 1
    rows = [row for row in rows_of(name) if not row["wrapper"]]
    totals = [
        sum(row[n] or 0 for row in rows) for n in ("input_tokens", "output_tokens", "cost_usd")
    ]
    assert sum(row["operation"] in MODEL_OPERATIONS for row in rows) == count
    assert totals == pytest.approx([count * figure for figure in each])
    assert not any(row["unknown_usage"] for row in rows)


@pytest.mark.parametrize(
    "name",
    [
        *("langfuse", "openinference-langchain-and-anthropic", "openllmetry-langchain"),
        *("strands-anthropic", "vercel-openai", "vercel-legacy-anthropic"),
    ],
)
def test_every_call_with_tokens_is_in_the_conversation(name):
    assert {row["conversation_id"] for row in rows_of(name) if row["input_tokens"]} == {"c-1"}


def test_vercels_steps_are_not_calls():
    calls = [
        (row["operation"], row["user_id"]) for row in rows_of("vercel-openai") if not row["wrapper"]
    ]
    assert sorted(calls) == [(op, "u-1") for op in ("chat", "chat", "execute_tool", "invoke_agent")]


@pytest.mark.parametrize(
    "name",
    [
        "langfuse",
        "langfuse-openai",
        "langfuse-openai-responses",
        "langfuse-langchain",
        "strands-anthropic",
    ],
)
def test_the_last_call_has_the_question_and_the_answer(name):
    told = [row for row in rows_of(name) if row["operation"] == "chat" and row["output_messages"]]
    asked, answered = (json.loads(told[-1][f"{side}_messages"]) for side in ("input", "output"))
    assert asked[0] == {"role": "user", "parts": [{"type": "text", "content": "Where is order 7?"}]}
    assert answered[0]["parts"] == [{"type": "text", "content": "It has shipped."}]
    kinds = [part["type"] for message in asked[1:] for part in message["parts"]]
    assert kinds in ([], ["tool_call", "tool_call_response"])


def test_langfuses_exporter_sends_with_its_secret_key_as_a_token_that_only_ingests(serve):
    client = serve(ingest_tokens=["sk-lf-" + "1" * 30], admin_tokens=["a" * 36])

    def basic(secret):
        return {"Authorization": f"Basic {base64.b64encode(f'pk-lf-1:{secret}'.encode()).decode()}"}

    def send(headers):
        path = "/api/public/otel/v1/traces"
        return client.post(path, json=RECORDINGS["langfuse"], headers=headers).status_code

    assert [send({}), send(basic("wrong")), send({"Authorization": "Basic ?"})] == [401] * 3
    assert send(basic("sk-lf-" + "1" * 30)) == 200
    assert client.get("/v1/genai/spans", headers=basic("a" * 36)).status_code == 403
    client.headers["Authorization"] = "Bearer " + "a" * 36
    answer = get(client, "/v1/genai/conversations/c-1")
    assert [(each["agent"], each["tool"]) for each in answer["spans"]] == [
        *[("support", None)] * 2,
        ("support", "find_order"),
    ]
    assert answer["totals"]["cost_usd"] == 0.05
