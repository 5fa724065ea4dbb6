"""Which calls a question is about."""

from dataclasses import dataclass

from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.scan.expressions import Compare, Expression, Not, OneOf, any_of

DIMENSIONS = {
    **{name: name for name in ("operation", "provider", "model", "agent", "tool", "error_type")},
    "service": "service_name",
    "entity": "entity_id",
    "conversation": "conversation_id",
}
"""The column behind each name that calls are filtered and grouped by."""


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """A call matches if it has one of the values of each field that is given."""

    operation: tuple[str, ...] = ()
    provider: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    """The one asked for, or the one that answered."""
    agent: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()
    error_type: tuple[str, ...] = ()
    service: tuple[str, ...] = ()
    entity: tuple[str, ...] = ()
    conversation: tuple[str, ...] = ()
    trace_id: tuple[str, ...] = ()
    errors: bool | None = None

    @property
    def are_few(self) -> bool:
        """Whether blooms find them, however long the window."""
        return bool(self.conversation or self.trace_id)

    def filters(self) -> list[Expression]:
        filters: list[Expression] = [
            OneOf(column, values)
            for name, column in DIMENSIONS.items()
            if name != "model" and (values := getattr(self, name))
        ]
        if self.model:
            filters.append(any_of(OneOf(n, self.model) for n in ("model", "response_model")))
        if self.trace_id:
            filters.append(OneOf("trace_id", map(parse_trace_id, self.trace_id)))
        if self.errors is not None:
            failed = Compare("error_type", "exists")
            filters.append(failed if self.errors else Not(failed))
        return filters
