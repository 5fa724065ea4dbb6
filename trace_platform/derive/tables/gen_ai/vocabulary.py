"""What each convention calls each thing. In a list of keys, the first that a span has wins.

`gen_ai.*` is OpenTelemetry's, which OpenLLMetry extends beside `traceloop.*`. `ai.*` is the Vercel
AI SDK's. `llm.*` is shared by OpenInference and older OpenLLMetry. `langfuse.*` is Langfuse's.
"""


def _parameter(name: str, vercel: str, *more: str) -> tuple[str, ...]:
    return f"gen_ai.request.{name}", f"ai.settings.{vercel}", *more


_VERCEL_CONTEXTS = ("ai.telemetry.metadata", "ai.settings.context")

EXCEPTION_TYPE, EXCEPTION_MESSAGE = "exception.type", "exception.message"
"""Attributes of a span's events."""

KEYS: dict[str, tuple[str, ...]] = {
    "operation": ("gen_ai.operation.name",),
    "kind": (
        *("openinference.span.kind", "llm.request.type", "traceloop.span.kind"),
        "langfuse.observation.type",
    ),
    "named_by_span": ("openinference.span.kind", "langfuse.observation.type"),
    "vercel_operation": ("ai.operationId",),
    "step_name": ("traceloop.entity.name", "ai.telemetry.functionId"),
    "provider": (
        *("gen_ai.provider.name", "gen_ai.system"),
        *("llm.provider", "llm.system", "ai.model.provider"),
    ),
    "request_model": (
        *("gen_ai.request.model", "llm.request.model_name", "llm.request.model", "ai.model.id"),
        *("embedding.model_name", "reranker.model_name"),
        *("langfuse.observation.model.name", "langfuse.observation.model"),
    ),
    "response_model": (
        *("gen_ai.response.model", "ai.response.model", "llm.response.model_name"),
        *("llm.response.model", "llm.model_name"),
    ),
    "service_tier": (
        *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
        "anthropic.response.service_tier",
    ),
    "agent": ("gen_ai.agent.name", "agent.name", "gen_ai.agent.id"),
    "tool": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name"),
    "tool_call_id": ("gen_ai.tool.call.id", "tool.id", "ai.toolCall.id"),
    "response_id": ("gen_ai.response.id", "ai.response.id"),
    "conversation_id": (
        "gen_ai.conversation.id",
        *(
            f"traceloop.association.properties.{name}_id"
            for name in ("conversation", "session", "thread")
        ),
        *(
            f"{context}.{name}Id"
            for context in _VERCEL_CONTEXTS
            for name in ("conversation", "session", "thread", "chat")
        ),
        "langfuse.session.id",
    ),
    "session_id": ("session.id",),
    "user_id": (
        *("user.id", "enduser.id", "langfuse.user.id", "traceloop.association.properties.user_id"),
        *(f"{context}.userId" for context in _VERCEL_CONTEXTS),
        *("gen_ai.user", "llm.user"),
    ),
    "level": ("langfuse.observation.level",),
    "error_message": ("error.message", "langfuse.observation.status_message"),
    "stated_cost_usd": ("langfuse.observation.cost_details",),
    "error_type": ("error.type",),
    "finish_reasons": (
        *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
        *("gen_ai.response.stop_reason", "gen_ai.completion.0.finish_reason", "llm.finish_reason"),
        *("llm.response.finish_reason", "llm.response.stop_reason"),
        *("ai.response.finishReason", "ai.finishReason"),
    ),
    "parameters": (
        *("llm.invocation_parameters", "embedding.invocation_parameters"),
        "langfuse.observation.model.parameters",
    ),
    "temperature": _parameter("temperature", "temperature"),
    "top_p": _parameter("top_p", "topP"),
    "top_k": _parameter("top_k", "topK", "llm.top_k"),
    "frequency_penalty": _parameter(
        "frequency_penalty", "frequencyPenalty", "llm.frequency_penalty"
    ),
    "presence_penalty": _parameter("presence_penalty", "presencePenalty", "llm.presence_penalty"),
    "max_tokens": _parameter(
        "max_tokens",
        "maxOutputTokens",
        "ai.settings.maxTokens",
        "gen_ai.request.max_completion_tokens",
    ),
    "seed": _parameter("seed", "seed", "gen_ai.openai.request.seed"),
    "stop_sequences": _parameter("stop_sequences", "stopSequences", "llm.chat.stop_sequences"),
}

CONTENT_KEYS: dict[str, tuple[str, ...]] = {
    "input": (
        *("gen_ai.tool.call.arguments", "ai.toolCall.args", "gcp.vertex.agent.tool_call_args"),
        *("gen_ai.retrieval.query.text", "input.value", "traceloop.entity.input"),
        *("gen_ai.task.input", "ai.value", "ai.values", "langfuse.observation.input"),
    ),
    "output": (
        *("gen_ai.tool.call.result", "ai.toolCall.result", "gcp.vertex.agent.tool_response"),
        *("gen_ai.retrieval.documents", "output.value", "traceloop.entity.output"),
        *("gen_ai.task.output", "langfuse.observation.output"),
    ),
    "system_instructions": ("gen_ai.system_instructions",),
    "input_messages": ("gen_ai.input.messages",),
    "output_messages": ("gen_ai.output.messages",),
}

_CONTENT_PREFIXES = (
    *("gen_ai.prompt.", "gen_ai.completion.", "gen_ai.tool.definitions", "llm.input_messages"),
    *("llm.output_messages", "llm.prompts", "llm.completions", "llm.tools.", "ai.prompt."),
    *("llm.request.functions.", "retrieval.documents.", "embedding.embeddings.", "ai.result."),
    *("reranker.input_documents.", "reranker.output_documents.", "ai.response.text"),
    *("ai.response.object", "ai.response.toolCalls", "ai.response.reasoning", "final_result"),
    *("langfuse.trace.input", "langfuse.trace.output", "pydantic_ai.all_messages"),
)
_CONTENT = {"gen_ai.prompt", "gen_ai.completion", "ai.prompt"}.union(*CONTENT_KEYS.values())


def is_content_key(key: str) -> bool:
    """Whether the attribute holds what was said, rather than a fact about the call."""
    return key in _CONTENT or (
        key.startswith(_CONTENT_PREFIXES)
        and key not in ("gen_ai.prompt.name", "gen_ai.prompt.version")
    )


USAGE_PREFIXES = (
    "gen_ai.usage.",
    "llm.token_count.",
    "llm.usage.",
    "ai.usage.",
    "anthropic.usage.",
)
USAGE_DOCUMENTS = {
    "langfuse.observation.usage_details": "",
    "metadata.usage_object": "",  # LiteLLM's.
    "ai.response.providerMetadata": "anthropic.usage",
}
"""Attributes that hold counts as JSON, and the path to those counts within it."""
OPENAI_USAGE = frozenset({"prompt_tokens", "input_tokens_details", "output_tokens_details"})
"""Members that show a document to be in OpenAI's shape, where details are parts of the whole.
In other documents each count stands beside the rest, as Langfuse and Anthropic have it."""

_COUNT = "(tokens?|tokencount)?$"
COUNTS = (
    ("audio|image|video", None),
    ("(?<!con)text|prediction|(no|non|un)cache|cachemiss|cost|priority|flex", "repeated"),
    (f"^details(input|output){_COUNT}", "repeated"),
    ("(cache|ephemeral).*1h", "cache_creation_1h_tokens"),
    ("(cache|ephemeral).*5m", "cache_creation_5m_tokens"),
    ("cache(write|creation)", "cache_creation_tokens"),
    ("cache(d|read|hit)", "cache_read_tokens"),
    ("reasoning|thought|thinking", "reasoning_tokens"),
    (f"^(input|prompt){_COUNT}|^tokens$", "input_tokens"),
    (f"^(output|completion|candidates){_COUNT}", "output_tokens"),
    (f"^total{_COUNT}", "total_tokens"),
)
"""What a count is, by the first pattern in its name, taken in lower case with no separators. So
`cache_read.input_tokens` and `cachedInputTokens` are alike. Media have rates of their own, which
are not applied, so their counts are unknown."""

MARKS = (
    *(key for name in ("operation", "kind", "vercel_operation") for key in KEYS[name]),
    *(
        f"gen_ai.usage.{name}_tokens"
        for name in ("input", "output", "prompt", "completion", "total")
    ),
    *(f"llm.token_count.{name}" for name in ("prompt", "completion", "total")),
    *(f"llm.usage.{name}_tokens" for name in ("prompt", "completion", "total")),
    *(f"ai.usage.{name}Tokens" for name in ("input", "output", "prompt", "completion")),
    *("ai.usage.tokens", "langfuse.observation.usage_details", "langfuse.observation.model.name"),
    *("gen_ai.system", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model"),
    *("gen_ai.tool.name", "llm.model_name", "gen_ai.input.messages", "gen_ai.output.messages"),
)
"""Keys that make a span a GenAI span. An agent or a conversation alone does not, since some
frameworks stamp those on every HTTP call."""

INVOCATION_PARAMETERS: dict[str, tuple[str, ...]] = {
    "request_model": ("model",),
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "stop_sequences": ("stop", "stop_sequences"),
    **{
        name: (name,)
        for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
    },
    "seed": ("seed",),
}
"""The members of the JSON objects under `parameters`."""

OPERATIONS = {
    "llm": "chat",
    "completion": "text_completion",
    "embedding": "embeddings",
    "reranker": "rerank",
    "retriever": "retrieval",
    "agent": "invoke_agent",
    "tool": "execute_tool",
    "workflow": "invoke_workflow",
    "task": "chain",
    "generation": "chat",
    "span": "step",
    "unknown": None,
    # The last part of `ai.operationId`. The outer calls run a loop of model and tool calls.
    **dict.fromkeys(("dogenerate", "dostream"), "chat"),
    **dict.fromkeys(("embed", "embedmany", "doembed"), "embeddings"),
    **dict.fromkeys(("generatetext", "streamtext", "generateobject"), "invoke_agent"),
    "streamobject": "invoke_agent",
    "dorerank": "rerank",
    "toolcall": "execute_tool",
}

STEPS = ("step", "event", "agent_step", "execute_event_loop_cycle")
"""Operations that only group calls or mark a moment: Langfuse's, Vercel's and Strands'."""

PROVIDER_SDK = "com.anthropic.sdk"
"""How the scope starts of spans that a provider's own client makes."""

PROVIDERS = {
    **dict.fromkeys(("aws", "amazon", "amazon-bedrock", "bedrock"), "aws.bedrock"),
    **dict.fromkeys(("azure", "az.ai.openai"), "azure.ai.openai"),
    **dict.fromkeys(("vertex_ai", "vertexai", "google.vertex"), "gcp.vertex_ai"),
    **dict.fromkeys(("gemini", "google.generative-ai"), "gcp.gemini"),
    **dict.fromkeys(("mistral", "mistralai"), "mistral_ai"),
    "az.ai.inference": "azure.ai.inference",
    "google": "gcp.gen_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
PROVIDER_API = r"\.(chat|completion|responses|messages|embeddings?|image)$"
"""Vercel adds the API to the provider's name, as in `openai.chat`."""

FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("tool_calls", "tool-calls", "tool_use", "function_call"), "tool_call"),
    "max_tokens": "length",
    "content-filter": "content_filter",
}
