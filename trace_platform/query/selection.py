"""The filters that search and statistics share."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trace_platform.errors import InvalidInputError
from trace_platform.query import where
from trace_platform.query.model import WindowQuery
from trace_platform.storage.scan.expressions import And, Compare, Expression, Not, Or
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.times import parse_duration_ns

MAX_FILTER_VALUES = 100
_BY_NAME = ("service", "namespace", "version", "instance", "environment", "operation")
_BY_CODE = ("kind", "status", "entity")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The filters by which a search or a statistic chooses its spans.

    All that are set must hold. Of several values for one, any will do.
    """

    service: tuple[str, ...] = ()
    namespace: tuple[str, ...] = ()
    version: tuple[str, ...] = ()
    instance: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    operation: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    entity: tuple[str, ...] = ()
    errors: bool | None = None
    min_duration: str | None = None
    max_duration: str | None = None
    where: tuple[str | Expression, ...] = ()
    """Each must hold."""

    def condition(self, entity_keys: Sequence[str]) -> And:
        """Everything but the durations, which may be a span's or a trace's."""
        parts: list[Expression] = []
        for name in (*_BY_NAME, *_BY_CODE, "where"):
            if len(getattr(self, name)) > MAX_FILTER_VALUES:
                raise InvalidInputError(f"{name} may be given {MAX_FILTER_VALUES} times at most.")
        for name in (*_BY_NAME, *_BY_CODE):
            if options := [
                where.field(name, "=", text, entity_keys) for text in getattr(self, name)
            ]:
                parts.append(options[0] if len(options) == 1 else Or(tuple(options)))
        if self.errors is not None:
            failed = Compare("status_code", "=", STATUS_ERROR)
            parts.append(failed if self.errors else Not(failed))
        for each in self.where:
            if not isinstance(each, str) or each.strip():
                parts.append(where.parse(each, entity_keys) if isinstance(each, str) else each)
        return And(tuple(parts))

    def durations(self) -> And:
        """Both ends are inclusive."""
        low, high = (
            parse_duration_ns(t) if t else None for t in (self.min_duration, self.max_duration)
        )
        if low is not None and high is not None and low > high:
            raise InvalidInputError("min_duration is longer than max_duration.")
        least = [] if low is None else [where.duration_is(">=", low)]
        most = [] if high is None else [where.duration_is("<=", high)]
        return And((*least, *most))

    def of_one_span(self, entity_keys: Sequence[str]) -> And:
        return And((*self.condition(entity_keys).operands, *self.durations().operands))


Match = Literal["trace", "span"]
"""Whether each condition may hold on any span of a trace, or all must hold on the same span."""


@dataclass(frozen=True, kw_only=True)
class SelectingQuery(WindowQuery, ABC):
    """A query about the spans or traces in a window that pass a selection."""

    selection: Selection = Selection()
    allow_stale: bool = False
    """Where too much is not yet derived, answer from what is, and say how far that goes."""
