"""Ruling traces out by their summaries, before any of their spans is read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.traceql.evaluation.terms import holds
from trace_platform.query.traceql.evaluation.values import DURATION, Mask, Values, as_mask
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.syntax import Field
from trace_platform.query.traceql.pushdown import Requirements
from trace_platform.storage.scan.comparison import compare
from trace_platform.storage.scan.expressions import And, Compare, Expression, Or, leaves
from trace_platform.tables.trace_spans import STATUS_ERROR

_TRACE_COLUMNS: dict[Field, tuple[str, ...]] = {
    syntax.TRACE_DURATION: ("duration_ns",),
    syntax.ROOT_NAME: ("root_name", "has_root"),
    syntax.ROOT_SERVICE: ("root_service", "has_root"),
}


class SummaryFilter:
    """Tests a query's requirements on summaries.

    A summary answers conditions on its trace. It also knows which services took part, whether a
    span failed, and that no span is longer than the trace, unless one was sent without a time.
    """

    def __init__(self, needs: Requirements, *, spans_have_times: bool) -> None:
        self._of_trace, self._of_spans = needs.of_trace, (needs.result, *needs.others)
        self._spans_have_times = spans_have_times

    @property
    def columns(self) -> list[str]:
        """Those that `keep` reads."""
        names = [
            name for each in syntax.fields_of(*self._of_trace) for name in _TRACE_COLUMNS[each]
        ]
        known = (self._column_for(leaf) for leaf in leaves(And(self._of_spans)))
        return [*dict.fromkeys([*names, *filter(None, known)])]

    def knows(self, condition: Expression) -> bool:
        """Whether summaries have a say on every part of a condition on spans."""
        if isinstance(condition, And | Or):
            return all(map(self.knows, condition.operands))
        return self._column_for(condition) is not None

    def keep(self, summaries: pa.Table) -> pa.Table:
        masks = [self._may_pass(each, summaries) for each in self._of_spans]
        masks += [holds(each, _TraceFields(summaries)) for each in self._of_trace]
        return summaries.filter(np.logical_and.reduce(masks))

    def _column_for(self, test: Expression) -> str | None:
        match test:
            case Compare("service_name", "=" | "matches"):
                return "services"
            case Compare("status_code", "=", value) if value == STATUS_ERROR:
                return "error_count"
            case Compare("duration_ns", ">" | ">=") if self._spans_have_times:
                return "duration_ns"
        return None

    def _may_pass(self, condition: Expression, summaries: pa.Table) -> Mask:
        """For each trace, whether some span of it may pass."""
        if isinstance(condition, And | Or):
            every = isinstance(condition, And)
            masks = [self._may_pass(each, summaries) for each in condition.operands]
            join = np.logical_and if every else np.logical_or
            return np.asarray(join.reduce([np.full(len(summaries), every), *masks]))
        name = self._column_for(condition)
        if name is None or not isinstance(condition, Compare):
            return np.ones(len(summaries), np.bool_)
        column = summaries[name].combine_chunks()
        if name == "error_count":
            return as_mask(pc.greater(column, 0))
        if name == "duration_ns":
            return as_mask(compare(column, condition.operator, condition.value))
        passed = compare(column.flatten(), condition.operator, condition.value)
        found = np.zeros(len(summaries), np.bool_)
        found[pc.list_parent_indices(column).filter(passed).to_numpy()] = True
        return found


class _TraceFields:
    """Summaries, as rows on which conditions about whole traces can be evaluated."""

    def __init__(self, summaries: pa.Table) -> None:
        self._summaries = summaries

    def __len__(self) -> int:
        return len(self._summaries)

    def field(self, field: Field) -> Values:
        column = self._summaries[_TRACE_COLUMNS[field][0]]
        if field == syntax.TRACE_DURATION:
            return Values.of_floats(column.to_numpy().astype(np.float64), DURATION)
        texts = pc.if_else(self._summaries["has_root"], column, "").fill_null("")
        return Values.of_texts(texts.combine_chunks())
