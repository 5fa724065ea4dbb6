"""What defines a derived table."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.settings import Settings
from trace_platform.tables.declaration import Merge, Table


@dataclass(frozen=True, kw_only=True)
class Sparse:
    """Wide columns of `trace_spans` that matter only in traces with some rare kind of span."""

    columns: tuple[str, ...]
    marked: Callable[[pa.Table, Settings], pa.ChunkedArray]
    """The trace ids of the spans of that kind."""
    evidence: str | None = None
    """A list column that only such traces fill. Without one, only they have rows at all."""


@dataclass(frozen=True, kw_only=True)
class Derivation:
    """A function of whole, deduplicated traces, in which no trace affects another's rows.

    So new spans are derived by the traces that they touch. Where the table's rows add up, a run
    appends the difference that they make. Otherwise each row has a `trace_id`, and a run replaces
    those traces' rows. A row's time must lie on the date of one of its trace's spans.
    """

    table: Table
    columns: tuple[str, ...]
    """The columns of `trace_spans` that `compute` needs."""
    compute: Callable[[pa.Table, Settings], pa.Table]
    """From at least one span to rows of the table, without its partition column."""
    by_span: bool = False
    """Each span counts on its own, so the rest of its trace need not be read."""
    sparse: Sparse | None = None

    @property
    def additive(self) -> bool:
        return self.table.maintenance.merge is Merge.SUM

    def rows(self, spans: pa.Table, settings: Settings) -> pa.Table:
        schema = self.table.file_schema
        if not len(spans):
            return schema.empty_table()
        return self.compute(spans, settings).select(schema.names).cast(schema)
