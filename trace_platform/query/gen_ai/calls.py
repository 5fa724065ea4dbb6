"""Which calls a question is about."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.lake.files import DataFile
from trace_platform.lake.filters import AnyOf, Filter, OneOf
from trace_platform.lake.footer import Footer
from trace_platform.query.lookup import parse_trace_id

DIMENSIONS = {
    **{name: name for name in ("operation", "provider", "model", "agent", "tool", "error_type")},
    "service": "service_name",
    "entity": "entity_id",
    "conversation": "conversation_id",
}
"""The column behind each name that calls are filtered and grouped by."""


@dataclass(frozen=True)
class _Failed(Filter):
    wanted: bool

    @property
    def columns(self) -> Sequence[str]:
        return ("error_type",)

    def keep_groups(self, file: DataFile, footer: Footer, groups: list[int]) -> list[int]:
        return groups

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.equal(rows["error_type"].is_valid(), self.wanted)


@dataclass(frozen=True, kw_only=True)
class Calls:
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

    def filters(self) -> list[Filter]:
        filters: list[Filter] = [
            OneOf(column, values)
            for name, column in DIMENSIONS.items()
            if name != "model" and (values := getattr(self, name))
        ]
        if self.model:
            filters.append(AnyOf([[OneOf(n, self.model)] for n in ("model", "response_model")]))
        if self.trace_id:
            filters.append(OneOf("trace_id", map(parse_trace_id, self.trace_id)))
        if self.errors is not None:
            filters.append(_Failed(self.errors))
        return filters
