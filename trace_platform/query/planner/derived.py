"""Reads a derived table as it would be if it were up to date, by executing its planned segments."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.query.context import QueryContext
from trace_platform.query.planner.corrections import Corrector
from trace_platform.query.planner.freshness import Freshness
from trace_platform.query.planner.provenance import Provenance
from trace_platform.query.planner.segments import (
    Corrected,
    Raw,
    Reason,
    Segment,
    Stored,
    plan_range,
    plan_segments,
)
from trace_platform.storage.scan.budget import refuse
from trace_platform.storage.scan.expressions import Between, Expression
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.time_ranges import Range, without


class DerivedTableReader:
    """Gives one query the current rows of a derived table, however far deriving lags behind."""

    def __init__(
        self, view: QueryContext, derivation: Derivation, *, allow_stale: bool = False
    ) -> None:
        self.view, self.derivation, self._allow_stale = view, derivation, allow_stale
        self.derived, self.spans = view[derivation.table], view[TRACE_SPANS]
        self.freshness, self._provenance = Freshness(view, derivation), Provenance()
        self.covered = self.freshness.covered
        self._corrector = Corrector(self.deriver(()))

    def data_version(self, start: int, end: int) -> Hashable:
        """For the result cache."""
        return self.freshness.data_version(start, end, allow_stale=self._allow_stale)

    def metadata(self) -> dict[str, Any]:
        """What an answer says of its sources."""
        return self._provenance.metadata()

    def plan(self, start: int, end: int) -> list[Segment]:
        """How a window would be read. Asking changes nothing that the answer says."""
        erased, sealed = self.erased(start, end), self.sealed(start, end)
        others = without([(start, end)], [*erased, *sealed])
        backlogs = {each: self.freshness.backlog(*each) for each in others} | dict.fromkeys(sealed)
        return plan_segments(erased, backlogs, self.view.settings.max_scan_size)

    def segments(self, start: int, end: int) -> list[Segment]:
        """The plan for a window that is to be read. Refuses a stale one, unless that is allowed."""
        self.relies_on_stored([(start, end)])
        return [self._accepted(segment) for segment in self.plan(start, end)]

    def rows(
        self, start: int, end: int, *filters: Expression, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """The rows of a table that is not a rollup, within a window and in no particular order."""
        schema = self.derivation.table.file_schema
        names = columns or schema.names
        pieces = self.batches(start, end, *filters, columns=names)
        return gather(pieces, pa.schema(schema.field(name) for name in names))

    def batches(
        self, start: int, end: int, *filters: Expression, columns: Sequence[str]
    ) -> Iterator[pa.Table]:
        """As `rows`, in bounded pieces."""
        time_column = self.derivation.table.time_column
        return chain.from_iterable(
            self.read(each, Between(time_column, each.start, each.end), *filters, columns=columns)
            for each in self.segments(start, end)
        )

    def read(
        self, segment: Segment, *filters: Expression, columns: Sequence[str]
    ) -> Iterator[pa.Table]:
        """Executes a segment. Stored rows are on their way from this call on.

        The filters must bound the rows' time. The result is exact for the rows of traces that have
        a span within the segment, even where such a row's own time lies outside it.
        """
        match segment:
            case Stored():
                return self.stored(*filters, columns=columns)
            case Corrected(start, end):
                self.fall_back("not_derived")
                stored = self.stored(*filters, columns=[*{*columns, "trace_id"}])
                underived = self.freshness.underived(start, end)
                return self._corrector.corrected(stored, underived, filters, columns)
            case Raw(start, end, reason):
                spans, deriver = self.everything(start, end, reason), self.deriver(columns)
                if self.derivation.by_span:
                    return self.deriver(columns, *filters).rows(spans)
                return (rows for each in deriver.revisions(spans, *filters) for rows in each.rows)

    def begun_before(
        self, start: int, end: int, *filters: Expression, columns: Sequence[str]
    ) -> pa.Table:
        """Rows from before a window, among them all those of traces with a span within it."""
        schema = self.derivation.table.file_schema
        before = Between(self.derivation.table.time_column, 0, start)
        [segment] = (
            [Raw(start, end, "erased")] if self.erased(0, end) else self.segments(start, end)
        )
        pieces = self.read(segment, before, *filters, columns=columns)
        return gather(pieces, pa.schema(schema.field(name) for name in columns))

    def deriver(self, columns: Sequence[str], *filters: Expression) -> Deriver:
        """Makes some columns of the table's rows from spans."""
        source = self.view.source
        return Deriver(source, self.derivation, self.derived, columns=columns, filters=filters)

    def stored(self, *filters: Expression, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The derived rows as they are. They are on their way from this call on."""
        scanner = self.view.scanner
        plan = scanner.plan(self.derived, *filters)
        return self._noted(scanner.batches(plan, columns, at_once=True))

    def erased(self, start: int, end: int) -> list[Range]:
        """Where derived rows may still count spans that are gone."""
        return self.freshness.erased(start, end)

    def sealed(self, start: int, end: int) -> list[Range]:
        """Where the stored rows are final. Spans that are pending must not be added to them."""
        return self.freshness.sealed(start, end)

    def relies_on_stored(self, ranges: Sequence[Range]) -> None:
        """Record that the answer uses this table's rows, which outlive spans only where sealed."""
        sealed = [part for each in ranges for part in self.freshness.whole_history(*each)]
        self.view.thinned.used_sealed_rows(self.derived, sealed)
        for each in without(ranges, sealed):
            self.view.thinned.needed_spans(*each)

    def pending(self, start: int, end: int) -> NewSpans | None:
        """The underived spans that may change this window's rows, unless it is to be stale."""
        if isinstance(self._as_one_segment(start, end), Stored):
            return None
        return self.freshness.underived(start, end)

    def is_cheaper_from_spans(self, pending: NewSpans, start: int, end: int) -> bool:
        """Whether the window holds no more spans than are pending."""
        return not self.sealed(start, end) and isinstance(self._as_one_segment(start, end), Raw)

    def everything(self, start: int, end: int, reason: Reason) -> NewSpans:
        """All the spans of a window for which derived rows will not do."""
        files = self.freshness.span_files(start, end)
        if files:
            self.fall_back(reason)
        return NewSpans(self.view.source, self.spans, start=start, end=end, among=files)

    def fall_back(self, reason: Reason) -> None:
        """Record that the answer used spans."""
        if reason in ("filter", "step"):
            self.view.thinned.needed_spans()
        self._provenance.used_spans(reason)

    def _as_one_segment(self, start: int, end: int) -> Segment:
        backlog, limit = self.freshness.backlog(start, end), self.view.settings.max_scan_size
        return self._accepted(plan_range(start, end, backlog, limit))

    def _accepted(self, segment: Segment) -> Segment:
        if not isinstance(segment, Stored) or segment.complete_until is None:
            return segment
        if not self._allow_stale:
            spans = self.freshness.underived(segment.start, segment.end).plan().rows
            refuse(
                "max_scan_size",
                f"About {spans:,} spans are not yet in {self.derivation.table.name}, which is "
                "more than one query may read.",
                "Start Dagster or run `trace-platform maintain derive`, narrow the window, pass "
                "allow_stale=true",
            )
        self._provenance.stale_from(segment.complete_until)
        return segment

    def _noted(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for rows in batches:
            self._provenance.used_stored()
            yield rows
