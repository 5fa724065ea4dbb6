"""Model, agent and tool calls, in one vocabulary."""

import pyarrow as pa

from trace_platform.tables import gen_ai_summary
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS
from trace_platform.tables.declaration import (
    TIMESTAMP,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    column,
    partition_date,
)
from trace_platform.tables.gen_ai_summary import TOKENS as TOKENS
from trace_platform.tables.trace_spans import ATTRIBUTES

MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "embeddings", "rerank")
MESSAGES = ("system_instructions", "input_messages", "output_messages")
CONTENT = ("input", "output", *MESSAGES)
"""The bulky columns."""
ATTRIBUTE_COLUMNS = (*SCOPE_COLUMNS["span"], *SCOPE_COLUMNS["resource"])
MAX_ATTRIBUTES = 512
"""A call keeps this many attributes: its own, and then its nearest ancestors'."""
MAX_ATTRIBUTE_BYTES = 512
"""A longer value is null here. `trace_spans` has it."""

_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
_INHERITED = "From the span, or else from its nearest ancestor that has one."
_REPORTED = "The call's whole figure, before spans beneath it are taken off. Do not add these up."

# A read covers the first to the last column that it needs: dashboards lead, and content is last.
_SCHEMA = pa.schema(
    [
        column("start_time", TIMESTAMP, "The span's start.", nullable=False),
        column("duration_ns", pa.int64(), "End less start."),
        column("service_name", _TEXT, "As in `trace_spans`."),
        column("service_version", _TEXT, "As in `trace_spans`."),
        column("deployment_environment", _TEXT, "As in `trace_spans`."),
        column("operation", _TEXT, "`chat`, `embeddings`, `invoke_agent`, `execute_tool`, …"),
        column("provider", _TEXT, "As OpenTelemetry names it, like `aws.bedrock`."),
        column("model", _TEXT, "`request_model`, or else `response_model`."),
        column("request_model", _TEXT, "The model that was asked for."),
        column("response_model", _TEXT, "The model that answered."),
        column("service_tier", _TEXT, "The provider's tier, like `flex`, which may set the price."),
        column("agent", _TEXT, f"The agent's name, or its id. {_INHERITED}"),
        column("agent_path", _TEXTS, "Each agent above the span and then its own, once each."),
        column("tool", _TEXT, "The tool that the span ran."),
        column("entity_id", _TEXT, f"The value of an entity attribute. {_INHERITED}"),
        column("error_type", _TEXT, "Null unless the span failed; `_OTHER` if it gave no type."),
        column(
            "wrapper",
            pa.bool_(),
            "The span is no call of its own: it repeats a model call that another span stands "
            "for, or it is a step that only groups calls.",
        ),
        column(
            "depth",
            pa.int32(),
            "How many GenAI spans lie above this one. Null past `MAX_LINKED_SPANS` spans of its "
            "trace, where it is linked only to spans committed with it.",
        ),
        column(
            "input_tokens",
            pa.int64(),
            "What the span reports, less what other spans count of it, so that sums are right. "
            "Cached tokens are included. Null if it reports none.",
        ),
        column("output_tokens", pa.int64(), "Counted likewise. Reasoning is included."),
        column("cache_read_tokens", pa.int64(), "Input read from a cache; counted likewise."),
        column("cache_creation_tokens", pa.int64(), "Input written to a cache; counted likewise."),
        column("reasoning_tokens", pa.int64(), "Output spent on reasoning; counted likewise."),
        column(
            "cache_creation_1h_tokens",
            pa.int64(),
            "The part of `cache_creation_tokens` that is kept for an hour; counted likewise.",
        ),
        column("reported_input_tokens", pa.int64(), _REPORTED),
        column("reported_output_tokens", pa.int64(), _REPORTED),
        column("stated_cost_usd", pa.float64(), "The cost that the application gave the call."),
        column("unknown_usage", _TEXTS, "The names of its counts that were not understood."),
        column("finish_reasons", _TEXTS, "Like `stop`, `length` or `tool_call`."),
        column("conversation_id", _TEXT, f"{_INHERITED} Failing that, its trace's only one."),
        column("user_id", _TEXT, f"{_INHERITED} Failing that, its trace's only one."),
        column("trace_id", _TEXT, "32 lower-case hex digits.", nullable=False),
        column("span_id", _TEXT, "16 lower-case hex digits.", nullable=False),
        column("parent_span_id", _TEXT, "The parent, which need not be a GenAI span."),
        column("span_name", _TEXT, "As in `trace_spans`."),
        column("span_kind", pa.int32(), "As in `trace_spans`."),
        column("status_code", pa.int32(), "As in `trace_spans`."),
        column("service_namespace", _TEXT, "As in `trace_spans`."),
        column("service_instance_id", _TEXT, "As in `trace_spans`."),
        column("scope_name", _TEXT, "The library that made the span."),
        column("temperature", pa.float64(), "A request parameter."),
        column("top_p", pa.float64(), "A request parameter."),
        column("top_k", pa.float64(), "A request parameter."),
        column("frequency_penalty", pa.float64(), "A request parameter."),
        column("presence_penalty", pa.float64(), "A request parameter."),
        column("max_tokens", pa.int64(), "A request parameter."),
        column("seed", pa.int64(), "A request parameter."),
        column("stop_sequences", _TEXTS, "A request parameter."),
        column("response_id", _TEXT, "The provider's id for the response."),
        column("tool_call_id", _TEXT, "The id under which a model asked for the tool."),
        column("error_message", _TEXT, "The start of what a failed span says of its failure."),
        column(
            "attributes",
            ATTRIBUTES,
            "The span's attributes and its ancestors', without messages. The nearest value wins, "
            f"and one of over {MAX_ATTRIBUTE_BYTES} bytes is null.",
        ),
        column("attribute_types", _TEXT, "As in `trace_spans`."),
        column("resource_attributes", ATTRIBUTES, "The resource's, with long values null too."),
        column("resource_attribute_types", _TEXT, "As in `trace_spans`."),
        column("input", _TEXT, "A tool's arguments, or the input of a step that has no messages."),
        column("output", _TEXT, "A tool's result, or the output of a step that has no messages."),
        column("system_instructions", _TEXT, "JSON, as `gen_ai.system_instructions`."),
        column("input_messages", _TEXT, "JSON, as `gen_ai.input.messages`."),
        column("output_messages", _TEXT, "JSON, as `gen_ai.output.messages`."),
        partition_date("partition_date", "start_time"),
    ]
)

GEN_AI_SPANS = Table(
    name="gen_ai_spans",
    description="Model, agent and tool calls in one vocabulary, with each token counted once.",
    schema=_SCHEMA,
    time_column="start_time",
    upstream=("trace_spans",),
    written_by="derive",
    format_version=2,
    file_metadata=gen_ai_summary.file_metadata,
    profile=WriterProfile(
        version=3,
        reason="Dashboards use the hourly sums in each footer. Lists read ranges of time and stop "
        "short of the messages. Blooms find a conversation in all of history, and a trace's rows "
        "when a late span changes them.",
        sort_by=("start_time", "trace_id", "span_id"),
        row_group_rows=4096,
        target_file_rows=32_768,
        target_file_bytes=64 * 2**20,
        statistics=("start_time",),
        bloom_filters=("conversation_id", "trace_id"),
        encodings=(
            ("start_time", "DELTA_BINARY_PACKED"),
            ("duration_ns", "PLAIN"),
            ("span_id", "DELTA_LENGTH_BYTE_ARRAY"),
            ("response_id", "DELTA_LENGTH_BYTE_ARRAY"),
            *((name, "DELTA_LENGTH_BYTE_ARRAY") for name in CONTENT if name != MESSAGES[0]),
        ),
    ),
    maintenance=MaintenancePolicy(
        reason="Each derive run adds a file. Rows hold whole prompts and a late span rewrites the "
        "file that holds its trace, so files are small.",
        merge=Merge.KEEP,
    ),
)
