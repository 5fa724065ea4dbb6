"""What calls cost, however their usage is reported and whoever traced them."""

import json

import pytest

from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.ingest.decode import decode
from trace_platform.query.prices import costs
from trace_platform.settings import Settings
from trace_platform_tests.genai.calls import TRACE, call, derived
from trace_platform_tests.spans import NOON, SECOND, payload, span

CLAUDE = {"gen_ai.request.model": "claude-sonnet-4-5", "gen_ai.provider.name": "anthropic"}
GEMINI = {"gen_ai.request.model": "gemini-2.5-flash", "gen_ai.provider.name": "gemini"}
BEDROCK = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def usage(**counts):
    return {f"gen_ai.usage.{name}_tokens": count for name, count in counts.items()}


def langfuse(**details):
    return {"langfuse.observation.usage_details": json.dumps(details)}


def bill(*spans):
    """How many calls there are, and what they cost."""
    rows = GEN_AI.rows(decode([payload(spans)]).spans.select(GEN_AI.columns), Settings())
    known = [cost for cost in costs(rows, {}).to_pylist() if cost is not None]
    return rows["wrapper"].to_pylist().count(False), pytest.approx(sum(known)) if known else None


@pytest.mark.parametrize(
    "reported",
    [
        usage(input=92_010, output=100, cache_read=90_000, cache_write=2000),
        usage(input=92_010, output=100, cached=90_000, cache_creation=2000),
        usage(input=10, output=100, cache_read_input=90_000, cache_creation_input=2000),
        usage(prompt=92_010, completion=100, input_cached=90_000, cache_write_input=2000),
        langfuse(input=10, output=100, input_cache_read=90_000, input_cache_creation=2000),
        langfuse(input=92_010, output=100, total=92_110, cached=90_000, cache_write=2000),
    ],
)
def test_cached_tokens_cost_the_same_under_any_name(reported):
    assert bill(call(1, more=CLAUDE | reported)) == (1, 0.03603)


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (usage(input=1000, output=100, reasoning=900), (1000, 1000)),
        (usage(input=1000, output=600, reasoning=400, total=2000), (1000, 1000)),
        (usage(input=1000, output=1000, reasoning=400, total=2000), (1000, 1000)),
        (usage(input=1000, output=600, total=2000), (1000, 1000)),
        (usage(input=1000, output=600, reasoning=400, cached=400, total=2000), (1000, 1000)),
        (usage(input=700, output=600, reasoning=400, cached=300, total=2000), (1000, 1000)),
        (usage(input=700, output=1000, reasoning=400, cached=300, total=2000), (1000, 1000)),
        (langfuse(input=1000, output=600, output_reasoning=400), (1000, 1000)),
    ],
)
def test_a_total_tells_whether_parts_overlap(reported, expected):
    row = derived([call(1, more=GEMINI | reported)])[1]
    assert (row["input_tokens"], row["output_tokens"], row["unknown_usage"]) == (*expected, None)


@pytest.mark.parametrize(
    ("reported", "unknown"),
    [
        (usage(input=10, output=5, total=99), ["total"]),
        (usage(total=99), ["total"]),
        (usage(input=10, input_audio=7, image=0, magic=3), [*usage(input_audio=7, magic=3)]),
        (usage(input=-1), [*usage(input=-1)]),
        ({"langfuse.observation.usage_details": '{"input": 1'}, ["unreadable"]),
        (langfuse(input=1, searches=2), ["searches"]),
        (usage(input=10, accepted_prediction=4) | {"gen_ai.usage.tier": "gold"}, None),
    ],
)
def test_usage_that_is_not_understood_is_named(reported, unknown):
    assert derived([call(1, more=reported)])[1]["unknown_usage"] == unknown


@pytest.mark.parametrize("outer_is_whole", [True, False])
@pytest.mark.parametrize("outer_knows_the_cache", [True, False])
def test_nested_spans_with_different_ideas_of_input_are_one_call(
    outer_is_whole, outer_knows_the_cache
):
    inputs = (9010, 10) if outer_is_whole else (10, 9010)
    outer, inner = (CLAUDE | usage(input=count, output=100) for count in inputs)
    (outer if outer_knows_the_cache else inner).update(usage(cache_read=9000))
    assert bill(call(1, more=outer), call(2, 1, more=inner)) == (1, 0.00423)


def test_one_response_is_one_call_wherever_its_spans_lie():
    told = CLAUDE | usage(input=1000, output=100) | {"gen_ai.response.id": "msg_01"}
    assert bill(span(TRACE, id=1), call(2, 1, more=told), call(3, 1, more=told)) == (1, 0.0045)
    agent = call(1, does="invoke_agent", more=usage(input=1000, output=100))
    assert bill(agent, call(2, 1, more=told), call(3, more=told)) == (2, 0.0045)


def test_calls_that_only_look_alike_stay_apart():
    assert bill(call(1, None, 1000), call(2, None, 1000)) == (2, 0.005)
    recurring = {"gen_ai.response.id": "chatcmpl-7"}
    later = call(2, None, 3000, more=recurring, start=NOON + 60 * SECOND)
    assert bill(call(1, None, 1000, more=recurring), later) == (2, 0.01)


@pytest.mark.parametrize(
    ("provider", "model", "cost"),
    [
        ("strands-agents", BEDROCK, 0.11),
        ("anthropic", BEDROCK, 0.11),
        ("litellm", f"bedrock/{BEDROCK}", 0.11),
        ("openai", f"bedrock/converse/{BEDROCK.replace('us.', 'global.')}", 0.1),
        ("aws", f"arn:aws:bedrock:us-east-1:1:inference-profile/{BEDROCK}", 0.11),
        ("langchain", "amazon.nova-pro-v1:0", 0.08),
        ("anthropic", "claude-haiku-4-5", 0.1),
        ("ollama_chat", "deepseek-r1", None),
        ("hosted_vllm", "deepseek-r1", None),
        ("lm_studio", "deepseek-r1", None),
        ("openai", "ollama_chat/deepseek-r1", None),
    ],
)
def test_a_model_has_the_price_of_whoever_sold_it(provider, model, cost):
    names = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
    assert bill(call(1, None, 100_000, more=names)) == (1, cost)


def test_a_bedrock_request_has_bedrocks_price_though_the_maker_answers():
    names = CLAUDE | {"gen_ai.request.model": BEDROCK, "gen_ai.response.model": "claude-haiku-4-5"}
    assert bill(call(1, None, 100_000, more=names)) == (1, 0.11)
