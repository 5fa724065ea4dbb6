"""What defines a derived table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.settings import Settings
from trace_platform.tables.declaration import Merge, Table

SECTION = "section"
"""A column that spans have only if they came after their trace had `MAX_LINKED_SPANS`. They are
then all of one trace, and only those that agree on this text may be linked to each other."""
SPAN_ROW = "span_row"
"""Where a table has `Content`, `compute` says in this column which span each row is for."""


@dataclass(frozen=True, kw_only=True)
class Content:
    """Bulky columns that depend on one span alone, so they can be made a few rows at a time."""

    columns: tuple[str, ...]
    compute: Callable[[pa.Table], Mapping[str, pa.ChunkedArray]]
    """From unabridged spans to these columns, row for row."""


@dataclass(frozen=True, kw_only=True)
class Totals:
    """For a table whose rows sum up a trace: how a very large trace is added up piece by piece."""

    add: Callable[[pa.Table, pa.Table, Settings], pa.Table]
    """From one trace's rows so far, if any, and its next spans, to its rows with those counted."""
    is_stored: pc.Expression | None = None
    """Set if `add` also gives rows that only carry totals along, and do not belong in the table."""


@dataclass(frozen=True, kw_only=True)
class Derivation:
    """A function of whole, deduplicated traces, in which no trace affects another's rows.

    So new spans are derived by the traces that they touch. Where the table's rows add up, a run
    appends the difference that they make. Otherwise each row has a `trace_id`, and a run replaces
    those traces' rows. A row's time must lie on the date of one of its trace's spans.

    When the function's results or the table's columns change, raise the table's `format_version`.
    Stored rows are then not trusted until they have been derived again, and the first run adds the
    new columns to the Delta schema.

    A very large trace is derived in sections: see `derive.engine.traces`.
    """

    table: Table
    columns: tuple[str, ...]
    """The columns of `trace_spans` that `compute` and `content` need."""
    compute: Callable[[pa.Table, Settings], pa.Table]
    """From at least one span to rows of the table, without its partition column and content."""
    by_span: bool = False
    """Each span counts on its own, so the rest of its trace need not be read."""
    abridge: Callable[[pa.Table, Settings], pa.Table] = lambda spans, _: spans
    """Drops the attributes that `compute` never looks at, so that whole traces fit in memory.
    The texts in the maps that it is given may be dictionaries."""
    content: Content | None = None
    totals: Totals | None = None

    @property
    def additive(self) -> bool:
        return self.table.maintenance.merge is Merge.SUM

    def outline(self, spans: pa.Table, settings: Settings) -> pa.Table:
        """The table's rows without their content. The spans may be abridged."""
        schema = self.table.file_schema
        if self.content:
            fields = (field for field in schema if field.name not in self.content.columns)
            schema = pa.schema([*fields, (SPAN_ROW, pa.int64())])
        if not len(spans):
            return schema.empty_table()
        return self.compute(spans, settings).select(schema.names).cast(schema)

    def with_content(self, outline: pa.Table, spans: pa.Table) -> pa.Table:
        """Complete rows, given the unabridged span of each."""
        schema = self.table.file_schema
        if not self.content or not len(outline):
            return outline if len(outline) else schema.empty_table()
        columns = dict(zip(outline.column_names, outline.columns, strict=True))
        return (
            pa.table({**columns, **self.content.compute(spans)}).select(schema.names).cast(schema)
        )

    def rows(self, spans: pa.Table, settings: Settings) -> pa.Table:
        """Complete rows, from unabridged spans that are all in memory."""
        outline = self.outline(spans, settings)
        return (
            self.with_content(outline, spans.take(outline[SPAN_ROW])) if self.content else outline
        )


def link_groups(spans: pa.Table) -> pa.ChunkedArray:
    """For each span, a text that it shares with the spans among which its parent is sought."""
    return spans[SECTION if SECTION in spans.column_names else "trace_id"]
