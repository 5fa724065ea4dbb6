"""Working out a derived table's rows from spans, in bounded pieces, and which rows they replace."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import spelled_out
from trace_platform.derive.engine.derivation import SPAN_ROW, Derivation, Totals
from trace_platform.derive.engine.new_spans import EVERYTHING, NewSpans
from trace_platform.derive.engine.shared_read import SharedRead
from trace_platform.derive.engine.span_reader import IDENTITY
from trace_platform.derive.engine.traces import LargeTrace, Piece, divide
from trace_platform.derive.engine.watermarks import covered_version, stale_days
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import Location
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Committed, Expression, OneOf
from trace_platform.telemetry.profile import stage

_NO_TRACES = pa.array([], pa.string())


@dataclass(frozen=True)
class Revision:
    """What some spans do to a derived table."""

    rows: Iterable[pa.Table]
    """The rows that their traces, or their sections of a trace, now have."""
    traces: pa.Array
    """The traces all of whose stored rows these replace."""
    outdated: Callable[[], pa.Table]
    """Gives the stored rows that these replace, without their content."""

    @classmethod
    def adding(cls, rows: pa.Table) -> "Revision":
        """For rows that replace none."""
        return cls([rows], _NO_TRACES, lambda: rows[:0])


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
            for _, revision in _revise({0: self}, NewSpans(self.source, spans), traces, ()):
                pieces += revision.rows
        return pa.concat_tables(pieces)

    def revisions(self, changes: NewSpans, *filters: Expression) -> Iterator[Revision]:
        """For the traces that these spans touch, with only the rows that pass the filters."""
        return (revision for _, revision in revise_together({0: self}, changes, *filters))

    def of_large_trace(
        self, totals: Totals, trace: LargeTrace, filters: Sequence[Expression]
    ) -> Revision:
        stored = self._stored(trace)
        rows = self._add_up(totals, trace, stored)
        return Revision([self._wanted(rows, *filters)], pa.array([trace.id]), lambda: stored)

    def of_piece(
        self, piece: Piece, read: SharedRead, changes: NewSpans, filters: Sequence[Expression]
    ) -> Revision:
        spans = read.spans(self.derivation)
        if self.derivation.by_span:
            rows = self._outline(filtered(spans, changes.conditions()))
            return Revision.adding(self._wanted(rows, *filters))
        return Revision(
            self._rows(spans, read, filters),
            _NO_TRACES if piece.is_past_head else spans["trace_id"].unique(),
            lambda: self._outline(filtered(spans, [Committed(-1, changes.versions.after)])),
        )

    def _rows(
        self, spans: pa.Table, read: SharedRead, filters: Sequence[Expression]
    ) -> Iterator[pa.Table]:
        outline = self._outline(spans)
        if not self.wants_content:
            yield self._wanted(outline, *filters)
            return
        outline = filtered(outline, [*self.filters, *filters], outline.column_names)
        if not len(outline):
            return
        identities, waiting = spans[IDENTITY].take(outline[SPAN_ROW]), np.ones(len(outline), bool)
        for whole in read.unabridged(outline["trace_id"].unique()):
            with stage("execute"):
                places = pc.index_in(identities, whole[IDENTITY].combine_chunks())
                found = np.flatnonzero(places.is_valid().to_numpy() & waiting)
                waiting[found] = False
                theirs = spelled_out(whole.take(places.take(found)))
                rows = self.derivation.with_content(outline.take(found), theirs)
            yield rows.select(self._names)

    def _add_up(self, totals: Totals, trace: LargeTrace, stored: pa.Table) -> pa.Table:
        """Adds a large trace's new sections to its stored rows, or else all its sections."""

        def added(rows: pa.Table, pieces: Iterable[Piece]) -> pa.Table:
            for piece in pieces:
                spans = SharedRead(self.source, [self.derivation], piece).spans(self.derivation)
                if len(spans):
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

    def _outline(self, spans: pa.Table) -> pa.Table:
        with stage("execute"):
            return self.derivation.outline(spans, self.source.settings)

    def _wanted(self, rows: pa.Table, *filters: Expression) -> pa.Table:
        return filtered(rows, [*self.filters, *filters], self._names)


def revise_together(
    derivers: Mapping[int, Deriver], changes: NewSpans, *filters: Expression
) -> Iterator[tuple[int, Revision]]:
    """What these spans do to several tables, from one reading of the traces that they touch.

    Each revision comes with the number of its deriver.
    """
    with_content = (each.derivation for each in derivers.values() if each.wants_content)
    for traces in changes.touched([name for each in with_content for name in each.columns]):
        yield from _revise(derivers, changes, traces, filters)


def _revise(
    derivers: Mapping[int, Deriver],
    changes: NewSpans,
    traces: Piece | LargeTrace,
    filters: Sequence[Expression],
) -> Iterator[tuple[int, Revision]]:
    sharing = {}
    for number, deriver in derivers.items():
        if isinstance(traces, LargeTrace) and (totals := deriver.derivation.totals):
            yield number, deriver.of_large_trace(totals, traces, filters)
        else:
            sharing[number] = deriver
    if not sharing:
        return
    derivations = [deriver.derivation for deriver in sharing.values()]
    wants_content = any(deriver.wants_content for deriver in sharing.values())
    for piece in changes.pieces_of(traces):
        read = SharedRead(changes.source, derivations, piece, keep_unabridged=wants_content)
        for number, deriver in sharing.items():
            yield number, deriver.of_piece(piece, read, changes, filters)
        del read
