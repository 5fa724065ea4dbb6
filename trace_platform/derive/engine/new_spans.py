"""The spans committed within a range of versions, and the traces that they touch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.slices import of_groups, runs_of_groups, slices
from trace_platform.derive.engine.span_reader import IDENTITY, DistinctSpanReader
from trace_platform.derive.engine.traces import LargeTrace, Piece, divide, spans_by_version
from trace_platform.errors import UnavailableError
from trace_platform.spans.canaries import without_canaries
from trace_platform.spans.reading import plan_traces
from trace_platform.spans.source import SpanSource
from trace_platform.spans.time_index import Location
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.expressions import Between, Committed, Expression, OneOf
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.telemetry.profile import stage
from trace_platform.times import END_OF_TIME

EVERYTHING = Committed(-1)
_SLICES_FOLLOWED = 4
"""Maintenance follows so many slices' traces at once, so that they share the older row groups."""


@dataclass(frozen=True)
class NewSpans:
    """The spans that were first committed in `versions`, and that start within a window."""

    source: SpanSource
    spans: Snapshot
    versions: Committed = EVERYTHING
    start: int = 0
    end: int = END_OF_TIME
    among: Sequence[DataFile] | None = None
    filters: Sequence[Expression] = ()
    """More filters, each of which keeps all the copies of a span or none."""

    def plan(self) -> ScanPlan:
        return self.source.scanner.plan(self.spans, *self.conditions(), among=self._files)

    def conditions(self) -> list[Expression]:
        """The filters that these spans pass, and no others in their files."""
        window = Between("start_time", self.start, self.end)
        return [window, self.versions, *self.filters, *without_canaries(self._files)]

    def are_within_bounds(self) -> bool:
        """Whether the trace time index has kept the times of all these spans.

        Only then is `touched` sure to give each of them exactly once.
        """
        try:
            horizon = self.source.time_index.bounds.find(np.empty(0, np.int64)).horizon
        except UnavailableError:
            return False
        return all(file.time_span(self.spans.table)[0] >= horizon for file in self._files)

    @cached_property
    def _files(self) -> Sequence[DataFile]:
        if self.among is not None:
            return self.among
        return newer_files(self.spans, self.versions.after, self.start, self.end)

    def new_spans(self, columns: Iterable[str]) -> Iterator[pa.Table]:
        """Each once, and none that repeats a span from before these versions."""
        reader = DistinctSpanReader(self.source.scanner, columns)
        for piece in slices(self.plan(), self.start, self.end, reader.columns, self.source.scanner):
            if len(rows := reader.distinct(piece.plan, reader.read(piece.plan), self.versions)):
                yield rows.drop_columns(IDENTITY)

    def touched(self, held: Sequence[str] = ()) -> Iterator[Piece | LargeTrace]:
        """The traces that have one of these spans, each once, not yet read.

        Where it can, it gives so few at a time that the columns `held` fit in memory unabridged.
        """
        reader, so_far = self.source.scanner, Committed(-1, self.versions.until)
        waiting = runs_of_groups(self.plan(), 1 if current_budget() else _SLICES_FOLLOWED)
        straddling: set[str] = set()  # Given already, though later row groups hold them too.
        while waiting:
            found, first, last = self._traces_in(waiting.pop(0))
            if not (ids := [each for each in found if each not in straddling]):
                continue
            plan = plan_traces(reader, self.spans, ids, self._locate(ids, first, last), so_far)
            yield from divide(self.source, plan, ids, so_far.until, held)
            if later := _shared_groups(plan, waiting):
                straddling.update(self._traces_in(later)[0])

    def pieces_of(self, traces: Piece | LargeTrace) -> Iterator[Piece]:
        """What must be read of some touched traces."""
        if isinstance(traces, Piece):
            yield traces
            return
        touched = spans_by_version(
            self.source, self.plan().narrowed(OneOf("trace_id", [traces.id]))
        )
        before = min(touched) - 1
        if (end := traces.head_end(before)) > before:
            yield traces.head(end)
        yield from traces.sections(max(end, before), only=touched)

    def _traces_in(self, plan: ScanPlan) -> tuple[list[str], int, int]:
        """The ids of the traces that have some of a plan's spans, and those spans' times."""
        ids, first, last = [pa.array([], pa.string())], END_OF_TIME, 0
        for rows in self.source.scanner.batches(plan, ["trace_id", "start_time"]):
            ids.append(rows["trace_id"].unique())
            least, greatest = pc.min_max(rows["start_time"].cast(pa.int64())).values()
            first, last = min(first, least.as_py()), max(last, greatest.as_py())
        return pa.chunked_array(ids).unique().to_pylist(), first, last

    def _locate(self, ids: Sequence[str], first: int, last: int) -> Location:
        if budget := current_budget():
            budget.pass_ids(len(ids))
        with stage("plan"):
            return self.source.time_index.locate_near(self.spans, ids, first, last)


def newer_files(
    spans: Snapshot, version: int, start: int = 0, end: int = END_OF_TIME
) -> list[DataFile]:
    """The files of these dates that hold rows committed after a version."""
    partitions = (p for p in spans.between(start, end).values() if p.newest_version > version)
    return [file for p in partitions for file in p.files.values() if file.version > version]


def _shared_groups(plan: ScanPlan, others: Sequence[ScanPlan]) -> ScanPlan | None:
    """The plan, with only the row groups that one of the others has too."""
    files = {part.file for part in plan.parts}
    parts = (part for other in others for part in other.parts if part.file in files)
    theirs = {(part.file, group) for part in parts for group in part.groups}
    groups = [(p, group) for p in plan.parts for group in p.groups if (p.file, group) in theirs]
    return of_groups(plan, groups) if groups else None
