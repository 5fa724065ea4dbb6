"""A derived table as it would be if it were up to date: its rows, corrected from the spans."""

from collections.abc import Generator, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.affected_dates import reaching
from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans, newer_files
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.engine.watermarks import covered_version, stale_days
from trace_platform.query.context import QueryContext
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.budget import refuse
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Committed, Expression, columns_of
from trace_platform.storage.scan.plan import prune_files
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import note
from trace_platform.time_ranges import Range, merged, without
from trace_platform.times import DAY

Reason = Literal["not_derived", "erased", "ragged_edge", "filter", "step", "overflow"]
_KEPT_BYTES = 64 * 2**20
"""A correction of this decoded size is kept, since each step of a search needs it again."""


def unlinked_facts(spans: int) -> dict[str, Any]:
    """What an answer says if some of its spans came after their trace had `MAX_LINKED_SPANS`."""
    return {"partial": True, "unlinked_spans": spans} if spans else {}


class DerivedTableReader:
    """Made for one query. It keeps track of where that query's rows came from."""

    def __init__(
        self, view: QueryContext, derivation: Derivation, *, allow_stale: bool = False
    ) -> None:
        self.view, self.derivation, self._allow_stale = view, derivation, allow_stale
        self.derived, self.spans = view[derivation.table], view[TRACE_SPANS]
        self.covered = covered_version(self.derived)
        self._used_derived = False
        self._reasons: set[Reason] = set()
        self._complete_until: int | None = None
        self._corrections: dict[Hashable, tuple[pa.Array, list[pa.Table]]] = {}

    def data_version(self, start: int, end: int) -> Hashable:
        """For the result cache. Commits that cannot change these dates' rows leave it as it is."""
        spans = self.spans.data_version(start, end), tuple(self.erased(start, end))
        if self.derivation.by_span and not self._allow_stale:
            return spans
        elsewhere = frozenset(file.path for file in self._reaching(start, end))
        return spans, self.derived.data_version(start, end), hash(elsewhere)

    def metadata(self) -> dict[str, Any]:
        """What an answer says of its sources."""
        mixed = "mixed" if self._used_derived else "raw"
        metadata: dict[str, Any] = {"source": mixed if self._reasons else "rollup"}
        note(fallback_reasons=sorted(self._reasons))
        if self._complete_until is not None:
            until = times.rfc3339(times.from_micros(self._complete_until))
            metadata |= {"stale": True, "complete_until": until}
        return metadata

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
        erased = self.erased(start, end)
        for low, high in erased:
            yield from self._from_spans(low, high, "erased", filters, columns)
        for low, high in without([(start, end)], erased):
            window = Between(self.derivation.table.time_column, low, high)
            pending = self.pending(low, high)
            if pending and self.is_cheaper_from_spans(pending, low, high):
                yield from self._from_spans(low, high, "not_derived", filters, columns)
            else:
                yield from self._corrected(pending, [window, *filters], columns)

    def begun_before(
        self, start: int, end: int, *filters: Expression, columns: Sequence[str]
    ) -> pa.Table:
        """Rows from before a window, among them all those of traces with a span within it."""
        schema = self.derivation.table.file_schema
        before = Between(self.derivation.table.time_column, 0, start)
        pending, pieces = self.pending(start, end), list[pa.Table]()
        if self.erased(0, end) or (pending and self.is_cheaper_from_spans(pending, start, end)):
            traces = self.everything(start, end, "not_derived" if pending else "erased")
            for revision in self.deriver(columns, before, *filters).revisions(traces):
                pieces += revision.rows
        else:
            pieces += self._corrected(pending, [before, *filters], columns)
        return gather(pieces, pa.schema(schema.field(name) for name in columns))

    def deriver(self, columns: Sequence[str], *filters: Expression) -> Deriver:
        """Makes some columns of the table's rows from spans."""
        source = self.view.source
        return Deriver(source, self.derivation, self.derived, columns=columns, filters=filters)

    def stored(self, *filters: Expression, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The derived rows as they are. They are on their way from this call on."""
        reader = self.view.scanner
        return self._noted(
            reader.batches(reader.plan(self.derived, *filters), columns, at_once=True)
        )

    def _noted(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for rows in batches:
            self._used_derived = True
            yield rows

    def erased(self, start: int, end: int) -> list[Range]:
        """Where derived rows may still count spans that are gone."""
        days = stale_days(self.spans, self.derived, by_span=self.derivation.by_span)
        return merged((max(start, day * DAY), min(end, (day + 1) * DAY)) for day in days)

    def pending(self, start: int, end: int) -> NewSpans | None:
        """The underived spans that may change this window's rows, unless it is to be stale."""
        source, versions = self.view.source, Committed(self.covered)
        if self.derivation.by_span:
            changes = NewSpans(source, self.spans, versions, start, end)
        else:
            files = [
                *newer_files(self.spans, self.covered, start, end),
                *self._reaching(start, end),
            ]
            changes = NewSpans(source, self.spans, versions, among=files)
        plan, limit = changes.plan(), self.view.settings.max_scan_size
        if not plan.parts:
            return None
        if min(plan.size, sum(file.size for file in self._files(start, end))) <= limit:
            return changes
        if not self._allow_stale:
            refuse(
                "max_scan_size",
                f"About {plan.rows:,} spans are not yet in {self.derivation.table.name}, which is "
                "more than one query may read.",
                "Start Dagster or run `trace-platform maintain derive`, narrow the window, pass "
                "allow_stale=true",
            )
        first = max(start, min(part.file.time_span(TRACE_SPANS)[0] for part in plan.parts))
        self._complete_until = min(first, end, self._complete_until or first)
        return None

    def is_cheaper_from_spans(self, pending: NewSpans, start: int, end: int) -> bool:
        """Whether the window holds no more spans than are pending."""
        return sum(file.rows or 0 for file in self._files(start, end)) <= pending.plan().rows

    def everything(self, start: int, end: int, reason: Reason) -> NewSpans:
        """All the spans of a window for which derived rows will not do."""
        files = self._files(start, end)
        if files:
            self.fall_back(reason)
        return NewSpans(self.view.source, self.spans, start=start, end=end, among=files)

    def fall_back(self, reason: Reason) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            metrics.ROLLUP_FALLBACKS.labels(reason).inc()

    def _files(self, start: int, end: int) -> list[DataFile]:
        return prune_files(self.spans, [Between("start_time", start, end)])

    @cached_property
    def _pending_files(self) -> list[DataFile]:
        return [] if self.derivation.by_span else newer_files(self.spans, self.covered)

    def _reaching(self, start: int, end: int) -> list[DataFile]:
        """Pending files of other dates whose traces have spans on these."""
        days = self.spans.between(start, end).keys()
        elsewhere = [file for file in self._pending_files if file.day not in days]
        return reaching(self.view.source, self.spans, elsewhere, self.covered, days)

    def _from_spans(
        self,
        start: int,
        end: int,
        reason: Reason,
        filters: Sequence[Expression],
        columns: Sequence[str],
    ) -> Iterator[pa.Table]:
        return self.deriver(columns, *filters).rows(self.everything(start, end, reason))

    def _corrected(
        self, pending: NewSpans | None, filters: Sequence[Expression], columns: Sequence[str]
    ) -> Iterator[pa.Table]:
        if pending is None:
            yield from self.stored(*filters, columns=columns)
            return
        self.fall_back("not_derived")
        stored = self.stored(*filters, columns=[*{*columns, "trace_id"}])
        ids = yield from self._correction(pending, filters, columns)
        for rows in stored:
            yield rows.select(columns).filter(pc.invert(pc.is_in(rows["trace_id"], ids)))

    def _correction(
        self, pending: NewSpans, filters: Sequence[Expression], columns: Sequence[str]
    ) -> Generator[pa.Table, None, pa.Array]:
        """Yields the rows that pending spans give. Returns the traces whose rows they replace."""
        needed = sorted({*columns, *columns_of(*filters)})
        key = frozenset(pending.among or ()), tuple(needed)
        if key in self._corrections:
            ids, kept = self._corrections[key]
            yield from (filtered(rows, filters, columns) for rows in kept)
            return ids
        traces, kept, size = [pa.array([], pa.string())], [], 0
        deriver = self.deriver(needed)
        # Content is costly, so it is built only for rows that pass, and those serve no other step.
        early = filters if deriver.wants_content else ()
        for revision in deriver.revisions(pending, *early):
            traces.append(revision.traces)
            for rows in revision.rows:
                size += rows.get_total_buffer_size()
                kept = [*kept, rows] if size <= _KEPT_BYTES else []
                yield filtered(rows, filters, columns)
        ids = pa.concat_arrays(traces)
        if size <= _KEPT_BYTES and not early:
            self._corrections = {key: (ids, kept)}
        return ids
