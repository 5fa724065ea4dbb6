"""Turns a selection into a condition on whole traces. It is pure: it reads nothing.

The condition is an expression over a trace's row in `trace_summaries`. What that row has no plain
column for is a flag: a boolean column that `TraceMatcher` fills in, from a list in the row or from
the trace's spans.
"""

from collections.abc import Collection, Sequence

from trace_platform.query.selection import Match, Selection
from trace_platform.query.where import OnOneSpan
from trace_platform.spans.entities import named_entity
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    NEVER,
    And,
    Between,
    Compare,
    Expression,
    Not,
    Or,
    all_of,
    any_of,
    columns_of,
    conjuncts,
)
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.time_ranges import Range

_FAILED = Compare("status_code", "=", STATUS_ERROR)
LOCATING = {"trace_id", "start_time", "last_start_time"}
"""The columns of a summary that say where its trace's spans are."""


class TraceCondition:
    """Says which traces a selection finds, and how much of that their summaries can decide.

    With `span_window`, some span must start within it: with `match="span"`, the one that passes.
    `all_timed` says that no span was sent without a time, so that summaries bound every span's.
    """

    def __init__(
        self,
        selection: Selection,
        match: Match,
        entity_keys: Sequence[str],
        span_window: Range | None = None,
        *,
        all_timed: bool = False,
    ) -> None:
        self._entity_keys = entity_keys
        self.list_flags: dict[str, tuple[str, str]] = {}
        """For each flag, a list column of the summary and the text that it must hold."""
        self.span_flags: dict[str, Expression] = {}
        """For each flag, the test that some span of the trace must pass."""
        self.reads_spans = False
        """Whether many traces will have to be tested by their spans."""

        test: Expression
        if match == "span":
            test, required, parts = selection.of_one_span(entity_keys), [], []
        else:
            each_part = [*conjuncts(selection.condition(entity_keys))]
            test, required = ALWAYS, [*filter(_is_one_test, each_part)]
            parts = [*map(self._anywhere, each_part), selection.durations()]
        if span_window:
            required.append(all_of([test, Between("start_time", *span_window)]))
            parts.append(self._within(all_of([test]), span_window, all_timed=all_timed))
        elif test != ALWAYS:
            required.append(all_of([test]))
            parts.append(self._on_some_span(required[-1]))
        self.required: Sequence[Expression] = required
        """Tests on spans, each of which some span of every matching trace passes."""
        self.expression = all_of(parts)

    @property
    def columns(self) -> set[str]:
        """The columns of `trace_summaries` that deciding takes."""
        plain = set(columns_of(self.expression)) - {*self.list_flags, *self.span_flags}
        listed = {column for column, _ in self.list_flags.values()}
        locating = LOCATING if self.span_flags else set()
        return plain | listed | locating

    @property
    def scan_filter(self) -> Expression:
        """True of every matching trace. It has no flag, so a scan of summaries can prune by it."""
        return _assuming(self.expression, {*self.list_flags, *self.span_flags}, holds=True)

    @property
    def possible(self) -> Expression:
        """True of the traces that may match, whatever their spans hold."""
        return _assuming(self.expression, self.span_flags, holds=True)

    @property
    def certain(self) -> Expression:
        """True of the traces that match, whatever their spans hold."""
        return _assuming(self.expression, self.span_flags, holds=False)

    def _anywhere(self, expression: Expression) -> Expression:
        """Each test may hold on a different span, and `NOT` means on none."""
        match expression:
            case Not(operand):
                return Not(self._anywhere(operand))
            case And(operands):
                return all_of(map(self._anywhere, operands))
            case Or(operands) if not _is_one_test(expression):
                return any_of(map(self._anywhere, operands))
        return self._on_some_span(expression)

    def _on_some_span(self, test: Expression) -> Expression:
        if (exact := self._from_summary(test)) is not None:
            return exact
        self.reads_spans = True
        return all_of([self._implied_by(test), self._span_flag(test)])

    def _within(self, test: Expression, window: Range, *, all_timed: bool) -> Expression:
        """Some span in the window passes. Most traces lie wholly in it, so their summaries tell."""
        in_window = all_of([test, Between("start_time", *window)])
        exact = ALWAYS if test == ALWAYS else self._from_summary(test)
        if exact is None or not all_timed:
            return self._on_some_span(in_window)
        inside = And((Between("start_time", *window), Between("last_start_time", *window)))
        return all_of([exact, any_of([inside, self._span_flag(in_window)])])

    def _span_flag(self, test: Expression) -> Expression:
        flag = f"span test {len(self.span_flags)}"
        self.span_flags[flag] = test
        return Compare(flag, "=", True)

    def _from_summary(self, test: Expression) -> Expression | None:
        """Whether some span passes the test, if the summary tells."""
        if entity := named_entity(test, self._entity_keys):
            return self._listed("entity_ids", entity)
        match test:
            case Compare("service_name", "=", str(service)):
                return self._listed("services", service)
            case Or(operands):
                options = [each for each in map(self._from_summary, operands) if each is not None]
                return any_of(options) if len(options) == len(operands) else None
        return Compare("error_count", ">", 0) if test == _FAILED else None

    def _implied_by(self, test: Expression) -> Expression:
        """What the summary of a trace shows if one of its spans passes the test."""
        if (exact := self._from_summary(test)) is not None:
            return exact
        match test:
            case And(operands):
                return all_of(map(self._implied_by, operands))
            case Or(operands):
                return any_of(map(self._implied_by, operands))
        return ALWAYS

    def _listed(self, column: str, text: str) -> Expression:
        flag = f"{column} has {text}"
        self.list_flags[flag] = column, text
        return Compare(flag, "=", True)


def _is_one_test(expression: Expression) -> bool:
    """Whether it means the same of one span as of any: a comparison, or a choice among some."""
    if isinstance(expression, Or):
        return isinstance(expression, OnOneSpan) or all(map(_is_one_test, expression.operands))
    return not isinstance(expression, And | Not)


def _assuming(expression: Expression, unknown: Collection[str], *, holds: bool) -> Expression:
    """With each unknown flag set so as to make the whole true, or else so as to make it false."""
    match expression:
        case Not(operand):
            inner = _assuming(operand, unknown, holds=not holds)
            return ALWAYS if inner == NEVER else Not(inner)
        case And(operands):
            return all_of(_assuming(each, unknown, holds=holds) for each in operands)
        case Or(operands):
            return any_of(_assuming(each, unknown, holds=holds) for each in operands)
        case Compare(column) if column in unknown:
            return ALWAYS if holds else NEVER
    return expression
