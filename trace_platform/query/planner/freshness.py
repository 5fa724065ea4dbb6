"""How far a derived table has fallen behind the spans: the facts that the planner is given."""

from collections.abc import Hashable
from functools import cached_property

from trace_platform.derive.engine.affected_dates import reaching
from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans, newer_files
from trace_platform.derive.engine.seals import sealed_days, whole_sealed_days
from trace_platform.derive.engine.watermarks import covered_version, invalidated_days, stale_days
from trace_platform.query.context import QueryContext
from trace_platform.query.planner.segments import Backlog
from trace_platform.query.thinned import ranges_of
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.expressions import Between, Committed
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.time_ranges import Range
from trace_platform.times import DAY


class Freshness:
    """Tells which spans a derived table does not reflect yet, as of one query's snapshots."""

    def __init__(self, view: QueryContext, derivation: Derivation) -> None:
        self._source, self._derivation = view.source, derivation
        self._derived, self._spans = view[derivation.table], view[TRACE_SPANS]
        self.covered = covered_version(self._derived)

    def erased(self, start: int, end: int) -> list[Range]:
        """Where derived rows may still count spans that are gone."""
        days = stale_days(self._spans, self._derived, by_span=self._derivation.by_span)
        return ranges_of(days, start, end)

    def sealed(self, start: int, end: int) -> list[Range]:
        """Where the derived rows are final, and no span may correct them."""
        return ranges_of(self._sealed_days, start, end)

    def whole_history(self, start: int, end: int) -> list[Range]:
        """Where sealed rows count all the spans that there were."""
        return ranges_of(whole_sealed_days(self._derived), start, end)

    def is_outdated_before(self, moment: int) -> bool:
        """Whether earlier dates may have wrong rows for traces that go on past this moment.

        Deleting is no such cause, since it marks every date of the traces that it touches.
        """
        days = stale_days(self._spans, self._derived, by_span=self._derivation.by_span)
        return any(day * DAY < moment for day in days - invalidated_days(self._spans, self.covered))

    def underived(self, start: int, end: int) -> NewSpans:
        """The spans not yet derived that may change this range's rows."""
        versions = Committed(self.covered)
        if self._derivation.by_span:
            return NewSpans(self._source, self._spans, versions, start, end)
        files = [*newer_files(self._spans, self.covered, start, end), *self._reaching(start, end)]
        return NewSpans(self._source, self._spans, versions, among=files)

    def backlog(self, start: int, end: int) -> Backlog | None:
        """The size of `underived`, if there are any such spans."""
        plan = self.underived(start, end).plan()
        if not plan.parts:
            return None
        files = self.span_files(start, end)
        return Backlog(
            rows=plan.rows,
            size=plan.size,
            earliest=min(part.file.time_span(TRACE_SPANS)[0] for part in plan.parts),
            rows_in_range=sum(file.rows or 0 for file in files),
            size_of_range=sum(file.size for file in files),
        )

    def span_files(self, start: int, end: int) -> list[DataFile]:
        return prune_files(self._spans, [Between("start_time", start, end)])

    def data_version(self, start: int, end: int, *, allow_stale: bool) -> Hashable:
        """For the result cache. Commits that cannot change these dates' rows leave it as it is."""
        spans = self._spans.data_version(start, end), tuple(self.erased(start, end))
        sealed = tuple(self.sealed(start, end))
        if self._derivation.by_span and not (allow_stale or sealed):
            return spans
        elsewhere = frozenset(file.path for file in self._reaching(start, end))
        return spans, sealed, self._derived.data_version(start, end), hash(elsewhere)

    @cached_property
    def _sealed_days(self) -> set[int]:
        return sealed_days(self._derived)

    @cached_property
    def _underived_files(self) -> list[DataFile]:
        return [] if self._derivation.by_span else newer_files(self._spans, self.covered)

    def _reaching(self, start: int, end: int) -> list[DataFile]:
        """Underived files of other dates whose traces have spans on these."""
        days = self._spans.between(start, end).keys()
        elsewhere = [file for file in self._underived_files if file.day not in days]
        return reaching(self._source, self._spans, elsewhere, self.covered, days)
