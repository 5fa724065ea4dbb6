"""One module a table. To add a table, declare it and list it here."""

from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.declaration import Table
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.scores import SCORES
from trace_platform.tables.service_edges import SERVICE_EDGES
from trace_platform.tables.span_metrics import SPAN_METRICS
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS, TRACE_DISPATCH
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES

TABLES: tuple[Table, ...] = (
    TRACE_SPANS,
    ATTRIBUTE_INDEX,
    TRACE_SUMMARIES,
    SPAN_METRICS,
    SERVICE_EDGES,
    GEN_AI_SPANS,
    TRACE_DISPATCH,
    DISPATCH_ACKS,
    EVAL_SCENARIOS,
    SCORES,
    KEPT_TRACES,
    DATASET_REGISTRY,
)
"""Upstream tables come first."""
