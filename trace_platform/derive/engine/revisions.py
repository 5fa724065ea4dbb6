"""Working out a derived table's rows from spans, in bounded pieces, and which rows they replace."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import SPAN_ROW, Derivation, Totals
from trace_platform.derive.engine.late_spans import LateSpanReader
from trace_platform.derive.engine.new_spans import EVERYTHING, NewSpans
from trace_platform.derive.engine.span_reader import IDENTITY, DistinctSpanReader
from trace_platform.derive.engine.traces import LargeTrace, Piece, divide
from trace_platform.derive.engine.watermarks import covered_version, stale_days
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import Location
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Committed, Expression, OneOf
from trace_platform.telemetry.profile import stage


@dataclass(frozen=True)
class Revision:
    """What some spans do to a derived table."""

    rows: Iterable[pa.Table]
    """The rows that their traces, or their sections of a trace, now have."""
    traces: pa.Array
    """The traces all of whose stored rows these replace."""
    outdated: Callable[[], pa.Table]
    """Gives the stored rows that these replace, without their content."""


@dataclass(frozen=True)
class Deriver:
    """Makes one table's rows from spans. Content is built only if it is asked for."""

    source: SpanSource
    derivation: Derivation
    derived: Snapshot | None = None
    """The table as it is stored."""
    trust_stored: bool = True
    """Whether the stored rows may be built on, to spare reading older spans."""
    columns: Sequence[str] | None = None
    """The table's columns that are wanted; by default all."""
    filters: Sequence[Expression] = ()
    """Rows that fail these are left out. They cannot test content."""

    def rows(self, changes: NewSpans) -> Iterator[pa.Table]:
        """The derived rows within the window, worked out from these spans and their traces."""
        window = Between(self.derivation.table.time_column, changes.start, changes.end)
        if self.derivation.by_span:
            for spans in changes.new_spans(self.derivation.columns):
                yield self._wanted(self._outline(spans), window)
            return
        for revision in self.revisions(changes, window):
            yield from revision.rows

    def rows_of(self, spans: Snapshot, ids: Sequence[str], location: Location) -> pa.Table:
        """The rows of some named traces, in a table that has `Totals`."""
        plan = plan_traces(self.source.scanner, spans, ids, location)
        pieces = [self._wanted(self.derivation.table.file_schema.empty_table())]
        for traces in divide(self.source, plan, ids, EVERYTHING.until):
            for revision in self._revise(NewSpans(self.source, spans), traces):
                pieces += revision.rows
        return pa.concat_tables(pieces)

    def revisions(self, changes: NewSpans, *filters: Expression) -> Iterator[Revision]:
        """For the traces that these spans touch, with only the rows that pass the filters."""
        for traces in changes.touched(self.derivation.columns if self.wants_content else ()):
            yield from self._revise(changes, traces, *filters)

    def _revise(
        self, changes: NewSpans, traces: Piece | LargeTrace, *filters: Expression
    ) -> Iterator[Revision]:
        if isinstance(traces, LargeTrace) and self.derivation.totals:
            stored = self._stored(traces)
            rows = self._add_up(self.derivation.totals, traces, stored)
            yield Revision([self._wanted(rows, *filters)], pa.array([traces.id]), lambda: stored)
            return
        for piece in changes.pieces_of(traces):
            yield self._revision(piece, changes.versions.after, filters)

    def _revision(self, piece: Piece, covered: int, filters: Sequence[Expression]) -> Revision:
        reader, rows = self._reader(), None
        if self.derived and self.trust_stored and covered >= 0 and not piece.is_past_head:
            rows = LateSpanReader(self.source, self.derivation, self.derived).read(
                piece.plan, reader
            )
        spans = piece.spans(reader, rows)
        replaced = spans["trace_id"][: 0 if piece.is_past_head else len(spans)].unique()
        return Revision(
            self._rows(spans, reader, filters),
            replaced,
            lambda: self._outline(filtered(spans, [Committed(-1, covered)], spans.column_names)),
        )

    def _rows(
        self, spans: pa.Table, reader: DistinctSpanReader, filters: Sequence[Expression]
    ) -> Iterator[pa.Table]:
        outline = self._outline(spans)
        if not self.wants_content:
            yield self._wanted(outline, *filters)
            return
        outline = filtered(outline, [*self.filters, *filters], outline.column_names)
        if not len(outline):
            return
        identities, waiting = spans[IDENTITY].take(outline[SPAN_ROW]), np.ones(len(outline), bool)
        for whole in reader.unabridged(outline["trace_id"].unique()):
            with stage("execute"):
                places = pc.index_in(identities, whole[IDENTITY].combine_chunks())
                found = np.flatnonzero(places.is_valid().to_numpy() & waiting)
                waiting[found] = False
                rows = self.derivation.with_content(
                    outline.take(found), whole.take(places.take(found))
                )
            yield rows.select(self._names)

    def _add_up(self, totals: Totals, trace: LargeTrace, stored: pa.Table) -> pa.Table:
        """Adds a large trace's new sections to its stored rows, or else all its sections."""

        def added(rows: pa.Table, pieces: Iterable[Piece]) -> pa.Table:
            for piece in pieces:
                if len(spans := piece.spans(self._reader())):
                    with stage("execute"):
                        rows = totals.add(rows, spans, self.source.settings)
                        rows = rows.select(stored.column_names).cast(stored.schema)
            return rows if totals.is_stored is None else rows.filter(totals.is_stored)

        covered = self._trusted_version(trace)
        if (end := trace.head_end(covered)) <= covered:
            rows = added(stored, trace.sections(covered))
            # A trace that gets its first rows now has no stored totals to add to.
            if len(stored) or not len(rows):
                return rows
            end = trace.head_end()
        return added(stored[:0], [trace.head(end), *trace.sections(end)])

    def _trusted_version(self, trace: LargeTrace) -> int:
        """The version as of which the trace's stored rows are right, or -1."""
        if not self.derived or not self.trust_stored:
            return -1
        stale = stale_days(trace.plan.snapshot, self.derived, by_span=False)
        return -1 if stale & trace.days else covered_version(self.derived)

    def _stored(self, trace: LargeTrace) -> pa.Table:
        schema, reader = self.derivation.table.file_schema, self.source.scanner
        if not self.derived:
            return schema.empty_table()
        days = trace.days & self.derived.partitions.keys()
        files = [file for day in days for file in self.derived.partitions[day].files.values()]
        plan = reader.plan(self.derived, OneOf("trace_id", [trace.id]), among=files)
        return reader.read(plan, schema.names).cast(schema)

    @property
    def _names(self) -> Sequence[str]:
        return self.columns or self.derivation.table.file_schema.names

    @property
    def wants_content(self) -> bool:
        content = self.derivation.content
        return content is not None and any(name in self._names for name in content.columns)

    def _reader(self) -> DistinctSpanReader:
        return DistinctSpanReader(
            self.source.scanner,
            self.derivation.columns,
            lambda spans: self.derivation.abridge(spans, self.source.settings),
            keep_unabridged=self.wants_content,
        )

    def _outline(self, spans: pa.Table) -> pa.Table:
        with stage("execute"):
            return self.derivation.outline(spans, self.source.settings)

    def _wanted(self, rows: pa.Table, *filters: Expression) -> pa.Table:
        return filtered(rows, [*self.filters, *filters], self._names)
