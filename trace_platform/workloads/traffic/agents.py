"""The shop's assistant: agents that call models and tools, traced by the `gen_ai.*` conventions."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.workloads.traffic import fleet
from trace_platform.workloads.traffic.calls import rpc, web_request
from trace_platform.workloads.traffic.dialogues import AGENTS, Agent, Exchange, Model, Tool
from trace_platform.workloads.traffic.shop import order_id, product_id
from trace_platform.workloads.traffic.spans import Step, Trace

_SCOPE = "genai"
_MAX_OPEN_CONVERSATIONS = 20
_CONTINUE_SHARE = 0.75
_CACHE_BLOCK_TOKENS = 128
_INPUT = "gen_ai.usage.input_tokens"
_OUTPUT = "gen_ai.usage.output_tokens"
_CACHE_READ = "gen_ai.usage.cache_read.input_tokens"


@dataclass
class _Conversation:
    id: str
    agent: Agent
    model: Model
    subjects: dict[str, str]
    """The order and product that it is about, to fill the dialogue's blanks."""
    remaining: list[Exchange]
    context_tokens: int
    cached_tokens: int = 0
    idle_since_ns: int = 0
    history: list[str] = field(default_factory=list)
    """Messages, each as JSON."""


class Assistant:
    """Plays the traces of the shop's assistant.

    Each trace is one turn of a conversation, which later traces may continue.
    """

    def __init__(self) -> None:
        self._open: list[_Conversation] = []

    def play(self, trace: Trace) -> None:
        conversation = self._take_conversation(trace)
        with (
            web_request(trace, "POST", "/api/assistant") as web,
            rpc(web, fleet.ASSISTANT, "Reply") as service,
        ):
            _invoke_agent(service, conversation)
        # A turn that failed does not get here: its visitor gives up.
        if conversation.remaining:
            conversation.idle_since_ns = web.now
            self._open = [*self._open, conversation][-_MAX_OPEN_CONVERSATIONS:]

    def _take_conversation(self, trace: Trace) -> _Conversation:
        rng = trace.rng
        idle = [each for each in self._open if each.idle_since_ns <= trace.start_ns]
        if idle and rng.random() < _CONTINUE_SHARE:
            self._open.remove(idle[-1])
            return idle[-1]
        agent = rng.choice(AGENTS)
        return _Conversation(
            id=f"conv_{rng.randbytes(10).hex()}",
            agent=agent,
            model=rng.choice(agent.models),
            subjects={"order": order_id(rng), "product": product_id(rng)},
            remaining=list(agent.dialogue[: rng.randint(1, len(agent.dialogue))]),
            context_tokens=agent.prompt_tokens,
        )


def _invoke_agent(caller: Step, conversation: _Conversation) -> None:
    agent, exchange = conversation.agent, conversation.remaining.pop(0)
    question = _message("user", _text(exchange.question.format_map(conversation.subjects)))
    conversation.history.append(question)
    conversation.context_tokens += caller.rng.randint(15, 60)
    usage: Counter[str] = Counter()
    with caller.child(_SCOPE, f"invoke_agent {agent.name}") as step:
        _describe(step, "invoke_agent", conversation)
        step.set(
            {
                "gen_ai.agent.id": agent.id,
                "gen_ai.agent.name": agent.name,
                "gen_ai.system_instructions": json.dumps([_text(agent.instructions)]),
                "gen_ai.input.messages": _array([question]),
            }
        )
        try:
            for tool in exchange.tools:
                _use_tool(step, conversation, tool, usage)
            answer = _text(exchange.answer.format_map(conversation.subjects))
            output = _chat(step, conversation, answer, usage)
            step.set({"gen_ai.output.messages": output})
        finally:
            # Agent frameworks repeat their calls' usage here, so a sum over all spans doubles it.
            step.set(usage)


def _use_tool(agent: Step, conversation: _Conversation, tool: Tool, usage: Counter[str]) -> None:
    call_id = f"call_{agent.rng.randbytes(8).hex()}"
    arguments = {f"{tool.subject}_id": conversation.subjects[tool.subject]}
    request = {"type": "tool_call", "id": call_id, "name": tool.name, "arguments": arguments}
    _chat(agent, conversation, request, usage)
    with agent.child(_SCOPE, f"execute_tool {tool.name}") as step:
        step.set(
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.conversation.id": conversation.id,
                "gen_ai.tool.name": tool.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(arguments),
            }
        )
        tool.run(step, conversation.subjects[tool.subject])
        step.set({"gen_ai.tool.call.result": tool.result})
    response = {"type": "tool_call_response", "id": call_id, "response": tool.result}
    conversation.history.append(_message("tool", response))
    conversation.context_tokens += agent.rng.randint(40, 600)


def _chat(agent: Step, conversation: _Conversation, reply: object, usage: Counter[str]) -> str:
    """One call to the model, which says `reply`. Returns its output messages."""
    model = conversation.model
    is_text = isinstance(reply, dict) and reply["type"] == "text"
    finish_reason = "stop" if is_text else "tool_call"
    with agent.child(_SCOPE, f"chat {model.name}", Span.SPAN_KIND_CLIENT) as step:
        _describe(step, "chat", conversation)
        step.set(
            {
                "gen_ai.request.max_tokens": 2048,
                "gen_ai.request.temperature": conversation.agent.temperature,
                "gen_ai.input.messages": _array(conversation.history),
                "server.address": model.host,
            }
        )
        step.work(250)
        step.may_fail(0.02, "RateLimitError", f"rate limit reached for {model.name}")
        tokens = _spend_tokens(conversation, step.rng, 140 if is_text else 35)
        step.work(tokens[_OUTPUT] * model.ms_per_token)
        output = _array([_message("assistant", reply, finish_reason=finish_reason)])
        step.set(
            {
                **tokens,
                "gen_ai.response.id": f"resp_{step.rng.randbytes(12).hex()}",
                "gen_ai.response.model": model.snapshot,
                "gen_ai.response.finish_reasons": [finish_reason],
                "gen_ai.output.messages": output,
            }
        )
    usage.update(tokens)
    conversation.history.append(_message("assistant", reply))
    return output


def _spend_tokens(conversation: _Conversation, rng: random.Random, median: int) -> dict[str, int]:
    """A call's usage. Input includes the cached part: whole blocks of the previous prompt."""
    prompt = conversation.context_tokens
    output = 1 + min(round(median * rng.lognormvariate(0, 0.6)), 2000)
    tokens = {_INPUT: prompt, _OUTPUT: output, _CACHE_READ: conversation.cached_tokens}
    conversation.cached_tokens = prompt - prompt % _CACHE_BLOCK_TOKENS
    conversation.context_tokens += output
    return tokens


def _describe(step: Step, operation: str, conversation: _Conversation) -> None:
    step.set(
        {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": conversation.model.provider,
            "gen_ai.request.model": conversation.model.name,
            "gen_ai.conversation.id": conversation.id,
        }
    )


def _text(content: str) -> dict[str, str]:
    return {"type": "text", "content": content}


def _message(role: str, part: object, **more: str) -> str:
    return json.dumps({"role": role, "parts": [part], **more}, ensure_ascii=False)


def _array(messages: list[str]) -> str:
    return f"[{', '.join(messages)}]"
