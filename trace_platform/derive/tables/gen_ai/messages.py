"""Other conventions' prompts and replies, in the shape of `gen_ai.input.messages`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from trace_platform.ingest.formats.json_text import without_lone_surrogates

Json = dict[str, Any]

_FLATTENED = {
    "input_messages": ("gen_ai.prompt.", "llm.input_messages.", "llm.prompts."),
    "output_messages": ("gen_ai.completion.", "llm.output_messages.", "llm.completions."),
}
_REPLY = ("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
_REPLY_CALLS = ("ai.response.toolCalls", "ai.result.toolCalls")
_WHOLE = ("gen_ai.prompt", "gen_ai.completion", "ai.prompt.messages", "ai.prompt")
_LANGFUSE = {
    "input_messages": "langfuse.observation.input",
    "output_messages": "langfuse.observation.output",
}
_LANGFUSE_MODEL = ("langfuse.observation.model.name", "langfuse.observation.type")
_PREFIXES = tuple(prefix for prefixes in _FLATTENED.values() for prefix in prefixes)
_ROLES = {"input_messages": "user", "output_messages": "assistant"}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_MOST_KEY_PARTS = 10
_RESPONSE_ITEMS = {"function_call": "assistant", "function_call_output": "tool"}
"""OpenAI's Responses API lists these beside messages. They belong to these roles."""


def is_message_key(key: str) -> bool:
    return key.startswith(_PREFIXES) or key in (
        *_WHOLE,
        *_REPLY,
        *_REPLY_CALLS,
        *_LANGFUSE.values(),
        *_LANGFUSE_MODEL,
    )


def translate(pairs: Mapping[str, str], events: Sequence[Json]) -> dict[str, str]:
    """A span's `input_messages` and `output_messages` as JSON, where it has any."""
    found = {
        "input_messages": _prompt(pairs),
        "output_messages": _reply(pairs),
    }
    for name, prefixes in _FLATTENED.items():
        found[name] = found[name] or _unflattened(pairs, prefixes)
    model, kind = map(pairs.get, _LANGFUSE_MODEL)
    if kind == "generation" or (model and kind != "embedding"):
        for name, key in _LANGFUSE.items():
            found[name] = found[name] or _from_langfuse(pairs.get(key))
    for name, messages in _from_events(events).items():
        found[name] = found[name] or messages
    return {name: _encoded(messages, _ROLES[name]) for name, messages in found.items() if messages}


def _encoded(messages: list[Any], role: str) -> str:
    try:
        return orjson.dumps([_message(each, role) for each in messages]).decode()
    except orjson.JSONEncodeError:  # Nested too deep to write. The span itself still has it.
        return "[]"


def _parsed(value: Any) -> Any:
    """Text that holds a JSON array or object, as that. Anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            with suppress(orjson.JSONDecodeError):
                return orjson.loads(without_lone_surrogates(value))
    return value


def _listed(value: Any) -> list[Any]:
    """Flattening leaves a list as an object with numbers for keys."""
    if isinstance(value, dict) and all(re.fullmatch("[0-9]{1,9}", key) for key in value):
        return [value[key] for key in sorted(value, key=int)]
    return value if isinstance(value, list) else [] if value is None else [value]


def _any(source: Mapping[str, Any], *names: str) -> Any:
    return next((source[name] for name in names if source.get(name) is not None), None)


def _prompt(pairs: Mapping[str, str]) -> list[Any]:
    if text := _any(pairs, "gen_ai.prompt", "ai.prompt.messages"):
        return _whole(text)
    if not isinstance(call := _parsed(pairs.get("ai.prompt")), dict):
        return _listed(call)
    system = [{"role": "system", "content": call["system"]}] if call.get("system") else []
    return system + _listed(_any(call, "messages", "prompt"))


def _reply(pairs: Mapping[str, str]) -> list[Any]:
    if text := pairs.get("gen_ai.completion"):
        return _whole(text)
    text, calls = _any(pairs, *_REPLY), _parsed(_any(pairs, *_REPLY_CALLS))
    return [{"content": text, "tool_calls": calls}] if text or calls else []


def _whole(text: str) -> list[Any]:
    items = _listed(_parsed(text))
    are_messages = all(isinstance(item, dict) and {"role", "message"} & {*item} for item in items)
    return items if are_messages else [text]


def _from_langfuse(text: str | None) -> list[Any]:
    """A generation's input or output: messages in its provider's shape, or any other value."""
    value = _parsed(text)
    if isinstance(value, dict):
        value = _any(value, "messages") or value
    items = _listed(value)
    if not all(isinstance(item, dict) and _is_message(item) for item in items):
        return [text]
    # LangChain's handler lists the tools on offer as if they had spoken.
    return [item for item in items if not _is_tool_definition(item)]


def _is_message(item: Json) -> bool:
    return "role" in item or item.get("type") in (*_RESPONSE_ITEMS, "reasoning")


def _is_tool_definition(item: Json) -> bool:
    content = item.get("content")
    is_unasked = item.get("role") == "tool" and "tool_call_id" not in item
    return is_unasked and isinstance(content, dict) and "function" in content


def _unflattened(pairs: Mapping[str, str], prefixes: Sequence[str]) -> list[Any]:
    for prefix in prefixes:
        root: Json = {}
        for key, value in pairs.items():
            if key.startswith(prefix) and key[len(prefix) :][:1].isdigit():
                *path, leaf = key[len(prefix) :].split(".", _MOST_KEY_PARTS)
                node = root
                for part in path:
                    if not isinstance(node.get(part), dict):
                        node[part] = {}
                    node = node[part]
                node.setdefault(leaf, value)
        if root:
            return _listed(root)
    return []


def _from_events(events: Sequence[Json]) -> dict[str, list[Any]]:
    prompt: list[Any] = []
    reply: list[Any] = []
    for event in events:
        fields = dict(event["attributes"] or ())
        if isinstance(body := _parsed(fields.get("gen_ai.event.content")), dict):
            fields |= body
        if match := _MESSAGE_EVENT.fullmatch(event["name"]):
            prompt.append({"role": match[1], **fields})
        elif event["name"] == "gen_ai.choice":
            reply.append(fields)
        if text := _any(fields, "gen_ai.input.messages", "gen_ai.prompt"):
            prompt += _whole(text)
        if text := _any(fields, "gen_ai.output.messages", "gen_ai.completion"):
            reply += _whole(text)
    return {"input_messages": prompt, "output_messages": reply}


def _message(source: Any, role: str) -> Json:
    if not isinstance(source, dict):
        source = {"content": source}
    if (kind := str(source.get("type"))) in _RESPONSE_ITEMS:
        source = {"role": _RESPONSE_ITEMS[kind], "content": [source]}
    if (inner := _parsed(_any(source, "message", "prompt"))) is not None:
        source = source | (inner if isinstance(inner, dict) else {"content": inner})
    role, content = str(source.get("role") or role), _any(source, "content", "contents", "text")
    if isinstance(source.get("parts"), list):
        parts = source["parts"]
    elif role == "tool" and (call := _any(source, "tool_call_id", "id")):
        parts = [{"type": "tool_call_response", "id": call, "response": content}]
    else:
        parts = [_part(item) for item in _pieces(content)]
    calls = _listed(_parsed(source.get("tool_calls")))
    made = [_tool_call(call) for call in calls if isinstance(call, dict)]
    parts += [call for call in made if call not in parts]
    reason = {"finish_reason": source["finish_reason"]} if source.get("finish_reason") else {}
    return {"role": role, "parts": parts, **reason}


def _pieces(content: Any) -> list[Any]:
    """OpenLLMetry writes a list of parts as JSON text. Other JSON is what the message says."""
    items = _parsed(content)
    if isinstance(items, list) and items:
        are_parts = all(
            isinstance(item, dict) and {"type", "text", "toolUse", "toolResult"} & {*item}
            for item in items
        )
        if are_parts:
            return items
    return _listed(content)


def _part(item: Any) -> Json:
    if isinstance(item, dict):
        item = item.get("message_content", item)
    if not isinstance(item, dict):
        return {"type": "text", "content": item if isinstance(item, str) else str(item)}
    for name, kind in (("toolUse", "tool_use"), ("toolResult", "tool_result")):
        if isinstance(item.get(name), dict):  # Bedrock's shape, which Strands uses.
            item = item[name] | {"type": kind}
    kind = item.get("type", "text")
    if kind in ("input_text", "output_text"):
        kind = "text"
    if kind in ("tool-call", "tool_use", "function_call"):
        return _tool_call(item)
    if kind in ("tool-result", "tool_result", "function_call_output"):
        return {
            "type": "tool_call_response",
            "id": _any(item, "toolCallId", "tool_use_id", "toolUseId", "call_id"),
            "response": _any(item, "output", "result", "content"),
        }
    if kind in ("text", "reasoning") and "text" in item:
        return {"type": kind, "content": item["text"]}
    return item if "type" in item else {"type": "text", "content": orjson.dumps(item).decode()}


def _tool_call(call: Json) -> Json:
    for name in ("tool_call", "function"):
        if isinstance(call.get(name), dict):
            call = call | call[name]
    return {
        "type": "tool_call",
        "id": _any(call, "call_id", "id", "toolCallId", "toolUseId"),
        "name": _any(call, "name", "toolName"),
        "arguments": _parsed(_any(call, "arguments", "input", "args")),
    }
