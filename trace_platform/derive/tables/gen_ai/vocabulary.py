"""What each convention calls each thing. In a list of keys, the first that a span has wins.

`gen_ai.*` is OpenTelemetry's, which OpenLLMetry extends beside `traceloop.*`. `ai.*` is the Vercel
AI SDK's. `llm.*` is shared by OpenInference and older OpenLLMetry.
"""


def _parameter(name: str, vercel: str, *more: str) -> tuple[str, ...]:
    return f"gen_ai.request.{name}", f"ai.settings.{vercel}", *more


KEYS: dict[str, tuple[str, ...]] = {
    "operation": ("gen_ai.operation.name",),
    "kind": ("openinference.span.kind", "llm.request.type", "traceloop.span.kind"),
    "vercel_operation": ("ai.operationId",),
    "step_name": ("traceloop.entity.name", "ai.telemetry.functionId"),
    "provider": (
        *("gen_ai.provider.name", "gen_ai.system"),
        *("llm.provider", "llm.system", "ai.model.provider"),
    ),
    "request_model": (
        *("gen_ai.request.model", "llm.request.model_name", "llm.request.model", "ai.model.id"),
        *("embedding.model_name", "reranker.model_name"),
    ),
    "response_model": (
        *("gen_ai.response.model", "ai.response.model", "llm.response.model_name"),
        *("llm.response.model", "llm.model_name"),
    ),
    "service_tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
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
        *(f"ai.telemetry.metadata.{name}Id" for name in ("conversation", "session", "thread")),
    ),
    "session_id": ("session.id",),
    "error_type": ("error.type",),
    "input_tokens": (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        *("llm.usage.prompt_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens"),
        "ai.usage.tokens",
    ),
    "output_tokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        *("llm.token_count.completion", "llm.usage.completion_tokens"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    "cache_read_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
        *("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    ),
    "cache_creation_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_write_input_tokens"),
        *("gen_ai.usage.details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "reasoning_tokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
        *("llm.usage.reasoning_tokens", "llm.token_count.completion_details.reasoning"),
        *("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
    ),
    "finish_reasons": (
        *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
        *("gen_ai.response.stop_reason", "gen_ai.completion.0.finish_reason", "llm.finish_reason"),
        *("llm.response.finish_reason", "llm.response.stop_reason"),
        *("ai.response.finishReason", "ai.finishReason"),
    ),
    "parameters": ("llm.invocation_parameters", "embedding.invocation_parameters"),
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
        *("gen_ai.task.input", "ai.value", "ai.values"),
    ),
    "output": (
        *("gen_ai.tool.call.result", "ai.toolCall.result", "gcp.vertex.agent.tool_response"),
        *("gen_ai.retrieval.documents", "output.value", "traceloop.entity.output"),
        "gen_ai.task.output",
    ),
    "system_instructions": ("gen_ai.system_instructions",),
    "input_messages": ("gen_ai.input.messages",),
    "output_messages": ("gen_ai.output.messages",),
}

MARKS = (
    *(
        key
        for name in ("operation", "kind", "vercel_operation", "input_tokens", "output_tokens")
        for key in KEYS[name]
    ),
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
"""The members of OpenInference's `llm.invocation_parameters`."""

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
    "unknown": None,
    # The last part of `ai.operationId`. The outer calls run a loop of model and tool calls.
    **dict.fromkeys(("dogenerate", "dostream"), "chat"),
    **dict.fromkeys(("embed", "embedmany", "doembed"), "embeddings"),
    **dict.fromkeys(("generatetext", "streamtext", "generateobject"), "invoke_agent"),
    "streamobject": "invoke_agent",
    "dorerank": "rerank",
    "toolcall": "execute_tool",
}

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
