import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.derive.tables.gen_ai import messages, vocabulary
from trace_platform_tests.genai.calls import TRACE, call, derived
from trace_platform_tests.spans import key_values, span

ASKED = [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
CALL = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"n": 7}}
ANSWERED = [{"role": "assistant", "parts": [{"type": "text", "content": "Hello"}, CALL]}]
OPENAI_CALL = {"id": "c1", "function": {"name": "find", "arguments": '{"n": 7}'}}
REPLY = {"role": "assistant", "content": "Hello", "tool_calls": [OPENAI_CALL]}


def event(name, attributes):
    return {"name": name, "attributes": key_values(attributes)}


def row_of(attributes, **fields):
    return derived([span(TRACE, id=1, attributes=attributes, **fields)])[1]


OLD = {
    "gen_ai.system": "az.ai.openai",
    "gen_ai.request.model": "m",
    "gen_ai.response.model": "m-1",
    "gen_ai.request.temperature": 0.5,
    "gen_ai.request.max_tokens": 64,
    "gen_ai.request.stop_sequences": ["END"],
    "gen_ai.usage.prompt_tokens": 10,
    "gen_ai.usage.completion_tokens": "3",
    "gen_ai.usage.cache_read_input_tokens": 4,
    "gen_ai.response.finish_reasons": ["tool_calls"],
}
_REPLY = "llm.output_messages.0.message"
CONVENTIONS = {
    "current": {
        "attributes": {
            **{key: value for key, value in OLD.items() if ".re" in key},
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "azure.ai.openai",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 3.0,
            "gen_ai.usage.cache_read.input_tokens": 4,
            "gen_ai.input.messages": ASKED,
            "gen_ai.output.messages": json.dumps(ANSWERED),
        }
    },
    "content events": {
        "attributes": OLD,
        "events": [
            event("gen_ai.content.prompt", {"gen_ai.prompt": "Hi"}),
            event("gen_ai.content.completion", {"gen_ai.completion": json.dumps([REPLY])}),
        ],
    },
    "message events": {
        "attributes": OLD,
        "events": [
            event("gen_ai.user.message", {"content": '[{"text": "Hi"}]'}),
            event("gen_ai.choice", {"message": json.dumps(REPLY)}),
        ],
    },
    "OpenLLMetry": {
        "attributes": {
            **OLD,
            "llm.request.type": "chat",
            "gen_ai.prompt.name": "not a message",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "Hi",
            "gen_ai.completion.0.content": "Hello",
            "gen_ai.completion.0.tool_calls.0.id": "c1",
            "gen_ai.completion.0.tool_calls.0.name": "find",
            "gen_ai.completion.0.tool_calls.0.arguments": '{"n": 7}',
        }
    },
    "OpenInference": {
        "attributes": {
            "openinference.span.kind": "LLM",
            "llm.system": "openai",
            "llm.provider": "azure",
            "llm.model_name": "m-1",
            "llm.invocation_parameters": json.dumps(
                {"model": "m", "temperature": 0.5, "max_completion_tokens": 64, "stop": "END"}
            ),
            "llm.token_count.prompt": 10,
            "llm.token_count.completion": 3,
            "llm.token_count.prompt_details.cache_read": 4,
            "llm.finish_reason": "tool_calls",
            "input.value": "the whole request again",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.type": "text",
            "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
            f"{_REPLY}.content": "Hello",
            f"{_REPLY}.tool_calls.0.tool_call.id": "c1",
            f"{_REPLY}.tool_calls.0.tool_call.function.name": "find",
            f"{_REPLY}.tool_calls.0.tool_call.function.arguments": '{"n": 7}',
        }
    },
    "Vercel": {
        "attributes": {
            "ai.operationId": "ai.streamText.doStream",
            "ai.model.provider": "azure.chat",
            "ai.model.id": "m",
            "ai.response.model": "m-1",
            "ai.settings.temperature": 0.5,
            "ai.settings.maxOutputTokens": 64,
            "ai.settings.stopSequences": ["END"],
            "ai.usage.inputTokens": 10,
            "ai.usage.outputTokens": 3,
            "ai.usage.cachedInputTokens": 4,
            "ai.response.finishReason": "tool-calls",
            "ai.prompt.messages": '[{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]',
            "ai.response.text": "Hello",
            "ai.response.toolCalls": '[{"toolCallId":"c1","toolName":"find","input":{"n":7}}]',
        }
    },
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_one_call_reads_the_same_in_every_convention(convention):
    row = row_of(**CONVENTIONS[convention])
    expected = {
        "operation": "chat",
        "provider": "azure.ai.openai",
        "request_model": "m",
        "response_model": "m-1",
        "temperature": 0.5,
        "max_tokens": 64,
        "stop_sequences": ["END"],
        "input_tokens": 10,
        "output_tokens": 3,
        "cache_read_tokens": 4,
        "finish_reasons": ["tool_call"],
        "input": None,
    }
    assert {name: row[name] for name in expected} == expected
    assert json.loads(row["input_messages"]) == ASKED
    assert json.loads(row["output_messages"]) == ANSWERED


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.tool.name": "find", "gen_ai.tool.call.arguments": "7"},
        {"openinference.span.kind": "TOOL", "tool.name": "find", "input.value": "7"},
        {"traceloop.span.kind": "tool", "traceloop.entity.name": "find", "gen_ai.task.input": "7"},
        {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "find", "ai.toolCall.args": "7"},
    ],
)
def test_a_tool_reads_the_same_in_every_convention(attributes):
    row = row_of(attributes)
    assert (row["operation"], row["tool"], row["input"]) == ("execute_tool", "find", "7")


def test_flattened_messages_are_in_the_order_of_their_numbers():
    row = row_of(OLD | {f"gen_ai.prompt.{n}.content": str(n) for n in (10, 2, 0)})
    said = [message["parts"][0]["content"] for message in json.loads(row["input_messages"])]
    assert said == ["0", "2", "10"]


def test_a_call_takes_its_context_from_its_nearest_ancestors():
    context = {"gen_ai.conversation.id": "c", "gen_ai.agent.name": "outer", "entity.id": "e"}
    rows = derived(
        [
            call(5),
            span(TRACE, id=1, parent=5, attributes=context | {"session.id": "browser"}),
            call(2, 1),
            span(
                TRACE, id=3, parent=2, name="inner", attributes={"openinference.span.kind": "AGENT"}
            ),
            call(4, 3, more={"session.id": "c"}),
        ]
    )
    found = {n: (r["agent"], r["entity_id"], r["conversation_id"]) for n, r in rows.items()}
    inner = ("inner", "e", "c")
    assert found == {5: (None, None, "c"), 2: ("outer", "e", "c"), 3: inner, 4: inner}


def test_an_error_has_the_best_type_that_the_span_gives():
    thrown = [event("exception", {"exception.type": "Boom"})]
    rows = derived(
        [
            call(1, more={"error.type": "429"}, events=thrown),
            call(2, error=True, events=thrown),
            call(3, error=True),
            call(4, events=thrown),
        ]
    )
    assert [rows[n]["error_type"] for n in (1, 2, 3, 4)] == ["429", "Boom", "_OTHER", None]


@pytest.mark.parametrize("count", ["many", -1, 2**62, float("nan"), [5], ""])
def test_a_count_that_cannot_be_right_is_null(count):
    assert derived([call(1, tokens=count)])[1]["input_tokens"] is None


_NAMES = st.sampled_from(
    ["role", "content", "parts", "message", "type", "text", "tool_calls", "function", "0", "prompt"]
)
_JSON = st.recursive(
    st.none() | st.integers() | st.floats() | _NAMES | st.sampled_from(["tool", "tool-call"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_NAMES, inner, max_size=3),
    max_leaves=8,
)
_VALUES = _JSON.map(json.dumps) | st.text(max_size=4)
_MESSAGE_KEYS = st.sampled_from(
    ["gen_ai.prompt", "gen_ai.completion", "ai.prompt", "ai.response.toolCalls", "message"]
) | st.lists(_NAMES, max_size=4).map(lambda path: ".".join(["gen_ai.prompt.0", *path]))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.dictionaries(_MESSAGE_KEYS, _VALUES, max_size=4))
def test_any_messages_translate_to_roles_and_parts(pairs):
    events = [{"name": "gen_ai.choice", "attributes": [*pairs.items()]}]
    for text in messages.translate(pairs, events).values():
        assert all({"role", "parts"} <= message.keys() for message in json.loads(text))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(_VALUES, min_size=1, max_size=5))
def test_no_value_stops_a_span_from_being_derived(values):
    keys = [keys[-1] for keys in (vocabulary.KEYS | vocabulary.CONTENT_KEYS).values()]
    attributes = {key: values[n % len(values)] for n, key in enumerate(keys)}
    assert row_of(attributes)["trace_id"] == TRACE
