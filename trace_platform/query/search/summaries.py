"""Reading the summaries of the traces that belong to a search's window."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.segments import Raw, Segment, Stored
from trace_platform.query.search.order import LISTED_AT
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import (
    NEVER,
    And,
    Between,
    Compare,
    Expression,
    Not,
    any_of,
)
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.time_ranges import Range
from trace_platform.times import END_OF_TIME

Belonging = Literal["start", "start_or_root", "any_span"]
"""What puts a trace in a window: its start; that or its root's start; or any of its spans."""

_TIMED_ROOT = And((Not(Compare("parent_span_id", "exists")), Compare("start_time", ">", 0)))


class WindowSummaries:
    """Gives the current summaries of a window's traces, by the time at which each is listed.

    A trace that began before the window may belong to it too. By `start_or_root` it is listed at
    its root's start, and by `any_span` at its own, before the window.
    """

    def __init__(
        self, table: DerivedTableReader, window: Range, belonging: Belonging, columns: Iterable[str]
    ) -> None:
        self.table, self.window, self.belonging = table, window, belonging
        by_root = ["trace_id", "has_root", "last_start_time"] if belonging != "start" else []
        self._columns = sorted({*columns, "start_time", *by_root})
        self._schema = pa.schema(map(table.derivation.table.file_schema.field, self._columns))

    @property
    def listed(self) -> Range:
        """The times at which the window's traces may be listed."""
        return (0, self.window[1]) if self.belonging == "any_span" else self.window

    def with_columns(self, more: Iterable[str]) -> "WindowSummaries":
        return WindowSummaries(self.table, self.window, self.belonging, [*self._columns, *more])

    def are_stored(self, start: int, end: int) -> bool:
        """Whether a range's summaries are mostly stored, so that a few are cheap to pick out."""
        start, end = self.window if start < self.window[0] else (start, end)
        return not self._distrusts_earlier_rows() and not any(
            isinstance(each, Raw) or (isinstance(each, Stored) and each.complete_until is not None)
            for each in self.table.plan(start, end)
        )

    def read(
        self, start: int, end: int, *filters: Expression
    ) -> list[tuple[Range, Iterator[pa.Table]]]:
        """The parts of a range in order of time, each with the traces that may be listed in it.

        Stored rows are on their way from this call on. `listed_within` settles which belong.
        """
        opens, parts = self.window[0], list[tuple[Range, Iterator[pa.Table]]]()
        if start < min(opens, end):
            parts.append(((start, min(opens, end)), self._begun_earlier(*filters)))
        for segment in self.table.segments(max(start, opens), end) if opens < end else ():
            parts.append(((segment.start, segment.end), self._read(segment, filters)))
        return parts

    def of_traces(self, ids: Sequence[str], near: Range | None = None) -> pa.Table:
        """Straight from the spans, which is as quick as a lookup."""
        if not ids:
            return self.gathered([])
        spans, bounds = self.table.spans, self.table.view.source.time_index
        if near:
            location = bounds.locate_near(spans, ids, *near)
        else:
            location = bounds.locate(spans, ids, deep=True)
        return self.table.deriver(self._columns).rows_of(spans, ids, location)

    def gathered(self, pieces: Iterable[pa.Table]) -> pa.Table:
        return gather(pieces, self._schema)

    def may_be_listed(self, start: int, end: int) -> Expression:
        """True of the summaries of the traces that are listed within a range, and of few others."""
        return any_of([Between("start_time", start, end), self.may_have_root(start)])

    def may_have_root(self, start: int) -> Expression:
        """True of the traces that began before the window and whose root may start from then on."""
        if self.belonging != "start_or_root":
            return NEVER
        earlier = Between("start_time", 0, self.window[0])
        goes_on = Between("last_start_time", start, END_OF_TIME)
        return And((earlier, goes_on, Compare("has_root", "=", True)))

    def listed_within(self, rows: pa.Table, start: int, end: int) -> pa.Table:
        """Those of these traces that are listed within a range, with the column `LISTED_AT`."""
        listed = rows["start_time"]
        if len(earlier := filtered(rows, [self.may_have_root(start)])):
            roots = self._root_starts(earlier["trace_id"].to_pylist(), (start, end))
            places = pc.index_in(rows["trace_id"], roots["trace_id"].combine_chunks())
            listed = pc.coalesce(roots["start_time_min"].take(places), listed)
        return filtered(rows.append_column(LISTED_AT, listed), [Between(LISTED_AT, start, end)])

    def _read(self, segment: Segment, filters: Sequence[Expression]) -> Iterator[pa.Table]:
        if self.belonging == "start_or_root" and self._distrusts_earlier_rows():
            segment = Raw(segment.start, segment.end, "erased")
        listed = self.may_be_listed(segment.start, segment.end)
        return self.table.read(segment, listed, *filters, columns=self._columns)

    def _begun_earlier(self, *filters: Expression) -> Iterator[pa.Table]:
        goes_on = Between("last_start_time", self.window[0], END_OF_TIME)
        yield self.table.begun_before(*self.window, goes_on, *filters, columns=self._columns)

    def _distrusts_earlier_rows(self) -> bool:
        return self.table.freshness.is_outdated_before(self.window[0])

    def _root_starts(self, ids: Sequence[str], near: Range) -> pa.Table:
        schema = pa.schema([("trace_id", pa.string()), ("start_time", TIMESTAMP)])
        roots = self.table.view.spans.of_traces(ids, schema.names, where=_TIMED_ROOT, near=near)
        return gather(roots, schema).group_by("trace_id").aggregate([("start_time", "min")])
