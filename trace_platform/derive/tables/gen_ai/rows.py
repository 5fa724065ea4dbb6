"""One row for each GenAI span of some whole traces."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import events_with_keys, has_any, only_keys, with_maps
from trace_platform.derive.engine.derivation import (
    SECTION,
    SPAN_ROW,
    Content,
    Derivation,
    link_groups,
)
from trace_platform.derive.rollups import with_columns
from trace_platform.derive.tables.gen_ai import messages
from trace_platform.derive.tables.gen_ai.attributes import Attributes
from trace_platform.derive.tables.gen_ai.fields import typed
from trace_platform.derive.tables.gen_ai.forest import Forest, Mask
from trace_platform.derive.tables.gen_ai.inheritance import (
    agent_paths,
    inherited_attributes,
    without_long_values,
)
from trace_platform.derive.tables.gen_ai.tokens import INPUT, OUTPUT, read_usage
from trace_platform.derive.tables.gen_ai.twins import Twins
from trace_platform.derive.tables.gen_ai.usage import Calls, count_once
from trace_platform.derive.tables.gen_ai.vocabulary import (
    CONTENT_KEYS,
    EXCEPTION_MESSAGE,
    EXCEPTION_TYPE,
    KEYS,
    MARKS,
    STEPS,
    USAGE_DOCUMENTS,
)
from trace_platform.settings import Settings
from trace_platform.settings.query import AGENT_NAME
from trace_platform.tables.gen_ai_spans import (
    ATTRIBUTE_COLUMNS,
    CONTENT,
    GEN_AI_SPANS,
    MODEL_OPERATIONS,
    TOKENS,
)
from trace_platform.tables.trace_spans import STATUS_ERROR

_ORDER = ("trace_id", "start_time", "span_id", "duration_ns", "parent_span_id", "span_name")
_COPIED = (
    *(*_ORDER, "span_kind", "status_code", "scope_name", "deployment_environment"),
    *("service_name", "service_namespace", "service_version", "service_instance_id"),
)
_WIDE = (*ATTRIBUTE_COLUMNS, "events", "status_message")
_LONGEST_ERROR = 2000
_Columns = dict[str, pa.ChunkedArray]


def _compute(spans: pa.Table, settings: Settings) -> pa.Table:
    marked = has_any(spans["attributes"], MARKS)
    if not marked.any():
        return with_columns(GEN_AI_SPANS.file_schema.empty_table(), **{SPAN_ROW: pa.arange(0, 0)})
    # The other spans of their traces link them up, and may name their agent or conversation.
    related = pc.is_in(spans["trace_id"], spans["trace_id"].filter(marked).unique())
    spans = with_columns(spans, marked=marked, **{SPAN_ROW: pa.arange(0, len(spans))})
    return _rows(spans.filter(related), settings)


def _abridge(spans: pa.Table, settings: Settings) -> pa.Table:
    """Any span may turn out to be a call's ancestor, so each keeps its short attributes."""
    entity_keys = settings.entity_attributes
    read = [*entity_keys, *USAGE_DOCUMENTS, *(key for keys in KEYS.values() for key in keys)]
    marked = has_any(spans["attributes"], MARKS)
    resources = only_keys(spans["resource_attributes"], entity_keys, spared=marked)
    events = events_with_keys(spans["events"], [EXCEPTION_TYPE, EXCEPTION_MESSAGE])
    return with_maps(
        with_columns(spans, events=events),
        attributes=without_long_values(spans["attributes"], read),
        resource_attributes=without_long_values(resources, entity_keys),
    )


def _rows(spans: pa.Table, settings: Settings) -> pa.Table:
    # Sorted, so that which of two spans with one id is the parent does not depend on the files.
    spans = spans.sort_by([(name, "ascending") for name in _ORDER])
    marked = spans["marked"].to_numpy()
    forest, attributes = Forest.of(spans), Attributes.of(spans["attributes"])
    texts = {name: attributes.first(keys) for name, keys in KEYS.items()}
    own = spans.select([*_COPIED, *_WIDE, SPAN_ROW]).filter(marked)
    rows = typed(pa.table(texts).filter(marked).append_column("span_name", own["span_name"]))
    columns = {name: table[name] for table in (rows, own) for name in table.column_names}

    keys, traces = settings.entity_attributes, link_groups(spans)
    resources = Attributes.of(spans["resource_attributes"])
    # An agent's name stands for the entity only where no span above has an id.
    ids = [key for key in keys if key != AGENT_NAME]
    entities = [
        forest.inherited(pc.coalesce(attributes.first(some), resources.first(some)))
        for some in (ids, [AGENT_NAME] if AGENT_NAME in keys else [])
    ]
    agents = _scattered(rows["agent"], marked, texts["agent"])
    # On other spans `session.id` may be a browser's session, so a named conversation comes first.
    named = pc.coalesce(texts["conversation_id"], pc.if_else(marked, texts["session_id"], None))
    conversations = _or_only(forest.inherited(named), traces)
    sessions = _or_only(forest.inherited(texts["session_id"]), traces)
    context = {
        "agent": forest.inherited(agents),
        "agent_path": agent_paths(agents, forest),
        "entity_id": pc.coalesce(*entities),
        "conversation_id": pc.coalesce(conversations, sessions),
        "user_id": _or_only(forest.inherited(texts["user_id"]), traces),
        "link_group": traces,
    }
    columns |= {name: values.filter(marked) for name, values in context.items()}
    columns |= _errors(columns)
    columns |= _usage(forest.among(marked), columns)
    columns["attributes"], columns["attribute_types"] = inherited_attributes(
        spans["attributes"], spans["attribute_types"], forest, marked
    )
    columns["resource_attributes"] = without_long_values(own["resource_attributes"])
    if SECTION in spans.column_names:  # What lies above them in other sections is unknown.
        columns["depth"] = pa.nulls(len(own), pa.int32())
    return pa.table(columns)


def _scattered(values: pa.ChunkedArray, at: Mask, others: pa.ChunkedArray) -> pa.ChunkedArray:
    spread = values.cast(others.type).take(pa.array(np.cumsum(at) - 1, mask=~at))
    return pc.coalesce(spread, others)


def _or_only(values: pa.ChunkedArray, traces: pa.ChunkedArray) -> pa.ChunkedArray:
    """Nulls become their trace's value, where it has just one."""
    named = pa.table({"trace": traces, "value": values}).filter(values.is_valid())
    ends = named.group_by("trace", use_threads=False).aggregate(
        [("value", "min"), ("value", "max")]
    )
    only = ends.filter(pc.equal(ends["value_min"], ends["value_max"]))
    return pc.coalesce(
        values, only["value_min"].take(pc.index_in(traces, only["trace"].combine_chunks()))
    )


def _errors(columns: _Columns) -> _Columns:
    events = pc.list_flatten(columns["events"])
    owners = pc.list_parent_indices(columns["events"]).to_numpy()
    maps = pc.struct_field(events, "attributes")
    pairs = maps.cast(pa.list_(maps.type.field(0)))
    rows = owners[pc.list_parent_indices(pairs).to_numpy()]
    thrown = Attributes(rows, pc.list_flatten(pairs), len(columns["events"]))
    kinds = pc.coalesce(thrown.first([EXCEPTION_TYPE]), "_OTHER")
    failed = pc.or_kleene(
        pc.equal(columns["status_code"], STATUS_ERROR), pc.equal(columns["level"], "ERROR")
    )
    kinds = pc.coalesce(columns["error_type"].cast(pa.string()), pc.if_else(failed, kinds, None))
    status = pc.if_else(pc.equal(columns["status_message"], ""), None, columns["status_message"])
    said = pc.coalesce(
        status, thrown.first([EXCEPTION_MESSAGE]), columns["error_message"].cast(pa.string())
    )
    said = pc.utf8_slice_codeunits(said, 0, _LONGEST_ERROR)
    return {"error_type": kinds, "error_message": pc.if_else(kinds.is_valid(), said, None)}


def _usage(forest: Forest, columns: _Columns) -> _Columns:
    def does(*operations: str) -> Mask:
        return np.asarray(pc.is_in(columns["operation"], pa.array(operations)).to_numpy())

    model = pc.coalesce(columns["response_model"], columns["request_model"])
    is_gemini = pc.match_substring(model, "gemini", ignore_case=True).fill_null(False).to_numpy()
    usage = read_usage(
        Attributes.of(columns["attributes"]), embeds=does("embeddings"), is_gemini=is_gemini
    )
    is_model, is_errand = does(*MODEL_OPERATIONS), does("execute_tool", "invoke_agent")
    failed = columns["error_type"].is_valid().to_numpy()
    twins = Twins(pa.table(columns | {"model_name": model}), forest, usage.counts)
    twins.find(is_model=is_model, is_errand=is_errand, failed=failed)
    counted, wrappers = count_once(Calls(forest, twins.counts, is_model, is_errand, failed))

    repeats = twins.are_repeats
    counted[repeats] = 0 * usage.counts[repeats]
    reported = np.where(repeats[:, None], usage.counts, twins.counts)
    adds_nothing = ~np.nan_to_num(counted).any(axis=1)
    wrappers |= repeats & (failed[twins.chosen] | ~failed)
    wrappers |= does(*STEPS) & adds_nothing
    # An agent that only repeats its calls' tokens repeats what is unknown of them too.
    has_own_usage = is_model | ~adds_nothing | ~forest.has_children()
    stated = pc.if_else(is_model, columns["stated_cost_usd"], None)
    return {
        **{name: pa.array(counted[:, at], from_pandas=True) for at, name in enumerate(TOKENS)},
        "reported_input_tokens": pa.array(reported[:, INPUT], from_pandas=True),
        "reported_output_tokens": pa.array(reported[:, OUTPUT], from_pandas=True),
        "unknown_usage": twins.gathered(usage.unknown, only=has_own_usage & ~wrappers),
        "stated_cost_usd": twins.gathered(stated, only=~wrappers),
        "wrapper": pa.array(wrappers),
        "depth": pa.array(forest.depths()),
    }


def _content(spans: pa.Table) -> _Columns:
    """Only spans that keep their messages in some other shape cost any Python."""
    attributes, events = Attributes.of(spans["attributes"]), spans["events"]
    content = {name: attributes.first(keys) for name, keys in CONTENT_KEYS.items()}
    pairs = attributes.by_span(messages.is_message_key)
    flat, told = pc.list_flatten(events), defaultdict(list)
    wanted = pc.starts_with(pc.struct_field(flat, "name"), "gen_ai.")
    owners = pc.list_parent_indices(events).filter(wanted).to_pylist()
    for row, event in zip(owners, flat.filter(wanted).to_pylist(), strict=True):
        told[row].append(event)
    translated = {row: messages.translate(pairs.get(row, {}), told[row]) for row in {*pairs, *told}}
    for side in ("input", "output"):
        name = f"{side}_messages"
        if translated:
            texts = [translated.get(row, {}).get(name) for row in range(len(events))]
            content[name] = pc.coalesce(content[name], pa.array(texts, pa.string()))
        if content[side].null_count < len(events):
            # OpenInference says it all again in `input.value`.
            content[side] = pc.if_else(content[name].is_valid(), None, content[side])
    return content


GEN_AI = Derivation(
    table=GEN_AI_SPANS,
    columns=(*_COPIED, *_WIDE),
    compute=_compute,
    abridge=_abridge,
    content=Content(columns=CONTENT, compute=_content),
)
