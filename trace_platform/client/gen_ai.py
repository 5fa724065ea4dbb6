"""`client.genai`: model, agent and tool calls."""

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from trace_platform.client.arguments import CallFilters, Duration, Values, segment
from trace_platform.client.connection import Connection
from trace_platform.client.frames import (
    FLAG,
    FLOAT,
    INTEGER,
    PERCENTILES,
    TEXT,
    TIME,
    Series,
    frame,
)

_TEXTS, _SMALL = pl.List(TEXT), pl.Int32()
_TOKENS = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens"),
    *("reasoning_tokens", "cache_creation_1h_tokens"),
)
_CONTENT = ("input", "output", "system_instructions", "input_messages", "output_messages")
_WITH_CONTENT = {
    "start_time": TIME,
    "duration_ns": INTEGER,
    **dict.fromkeys(("service_name", "service_version", "deployment_environment"), TEXT),
    **dict.fromkeys(("operation", "provider", "model", "request_model", "response_model"), TEXT),
    **dict.fromkeys(("service_tier", "agent"), TEXT),
    "agent_path": _TEXTS,
    **dict.fromkeys(("tool", "entity_id", "error_type"), TEXT),
    "wrapper": FLAG,
    "depth": _SMALL,
    **dict.fromkeys((*_TOKENS, "reported_input_tokens", "reported_output_tokens"), INTEGER),
    "stated_cost_usd": FLOAT,
    **dict.fromkeys(("unknown_usage", "finish_reasons"), _TEXTS),
    **dict.fromkeys(("conversation_id", "user_id", "trace_id", "span_id"), TEXT),
    **dict.fromkeys(("parent_span_id", "span_name"), TEXT),
    **dict.fromkeys(("span_kind", "status_code"), _SMALL),
    **dict.fromkeys(("service_namespace", "service_instance_id", "scope_name"), TEXT),
    **dict.fromkeys(("temperature", "top_p", "top_k"), FLOAT),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), FLOAT),
    **dict.fromkeys(("max_tokens", "seed"), INTEGER),
    "stop_sequences": _TEXTS,
    **dict.fromkeys(("response_id", "tool_call_id", "error_message", *_CONTENT), TEXT),
    "cost_usd": FLOAT,
}
_CALLS = {name: kind for name, kind in _WITH_CONTENT.items() if name not in _CONTENT}
_USAGE = {
    **dict.fromkeys(("model_calls", *_TOKENS), INTEGER),
    "cost_usd": FLOAT,
    "unpriced_calls": INTEGER,
    "unknown_usage_calls": INTEGER,
}
_INCLUSIVE = {"inclusive_cost_usd": FLOAT, "inclusive_unpriced_calls": INTEGER}


class GenAi:
    """Answers questions about model, agent and tool calls, their tokens and their cost."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def stats(
        self,
        *,
        step: Duration = None,
        group_by: Values = None,
        percentiles: Sequence[float] = PERCENTILES,
        order_by: str | None = None,
        limit: int | None = None,
        **filters: Unpack[CallFilters],
    ) -> pl.DataFrame:
        """Calls, errors, latency, tokens and cost. `order_by` ranks by a figure, greatest first."""
        series = Series(step, group_by, percentiles)
        path, query = "/v1/stats/genai", {**filters, **series.query, "order_by": order_by}
        if limit is None:
            rows = self._server.get(path, query)["rows"]
        else:
            rows = self._server.rows(path, "rows", query, limit)
        inclusive = _INCLUSIVE if "agent" in series.groups else {}
        return frame(rows, series.columns("calls") | _USAGE | inclusive)

    def spans(
        self, *, limit: int | None = 50, content: bool = False, **filters: Unpack[CallFilters]
    ) -> pl.DataFrame:
        """The newest calls. `content` adds messages as JSON text, and inputs and outputs."""
        rows = self._server.rows("/v1/genai/spans", "spans", {**filters, "content": content}, limit)
        return frame(rows, _WITH_CONTENT if content else _CALLS)

    def conversation(self, conversation_id: str) -> pl.DataFrame:
        """Every call of a conversation, oldest first, with content."""
        path = f"/v1/genai/conversations/{segment(conversation_id)}"
        pages = self._server.pages(path, "spans", {}, size=1000)
        return frame([row for page in pages for row in page], _WITH_CONTENT)
