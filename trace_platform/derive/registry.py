"""Every derived table's function."""

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.derive.tables.service_edges import EDGES
from trace_platform.derive.tables.span_metrics import METRICS
from trace_platform.derive.tables.trace_dispatch import DISPATCH
from trace_platform.derive.tables.trace_summaries import SUMMARIES

DERIVATIONS: dict[str, Derivation] = {
    derivation.table.name: derivation
    for derivation in (SUMMARIES, METRICS, EDGES, GEN_AI, DISPATCH)
}
