"""Every derived table's function."""

from trace_platform.derive.derivation import Derivation
from trace_platform.derive.gen_ai import GEN_AI
from trace_platform.derive.service_edges import EDGES
from trace_platform.derive.span_metrics import METRICS
from trace_platform.derive.trace_dispatch import DISPATCH
from trace_platform.derive.trace_summaries import SUMMARIES

DERIVATIONS: dict[str, Derivation] = {
    derivation.table.name: derivation
    for derivation in (SUMMARIES, METRICS, EDGES, GEN_AI, DISPATCH)
}
