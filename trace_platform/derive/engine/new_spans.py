"""The spans committed within a range of versions, and the traces that they touch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.slices import slices
from trace_platform.derive.engine.span_reader import IDENTITY, DistinctSpanReader
from trace_platform.derive.engine.traces import LargeTrace, Piece, divide, spans_by_version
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
        window = Between("start_time", self.start, self.end)
        among = self.among
        if among is None:
            among = newer_files(self.spans, self.versions.after, self.start, self.end)
        filters = window, self.versions, *self.filters, *without_canaries(among)
        return self.source.scanner.plan(self.spans, *filters, among=among)

    def new_spans(self, columns: Iterable[str]) -> Iterator[pa.Table]:
        """Each once, and none that repeats a span from before these versions."""
        reader = DistinctSpanReader(self.source.scanner, columns)
        for piece in slices(self.plan(), self.start, self.end, reader.columns, self.source.scanner):
            if len(rows := reader.distinct(piece.plan, reader.read(piece.plan), self.versions)):
                yield rows.drop_columns(IDENTITY)

    def touched_traces(self, columns: Iterable[str]) -> Iterator[pa.Table]:
        """Each trace with one of these spans, once and whole as of the last of the versions.

        Of a very large trace, only the sections that have such a span are sure to be given.
        """
        for traces in self.touched():
            for piece in self.pieces_of(traces):
                yield piece.spans(DistinctSpanReader(self.source.scanner, columns))

    def touched(self, held: Sequence[str] = ()) -> Iterator[Piece | LargeTrace]:
        """The traces that have one of these spans, each once, not yet read.

        Where it can, it gives so few at a time that the columns `held` fit in memory unabridged.
        """
        reader, so_far = self.source.scanner, Committed(-1, self.versions.until)
        straddling: set[str] = set()  # Given already, though a later slice may hold them too.
        for piece in slices(self.plan(), self.start, self.end, ["trace_id", *held]):
            seeds = reader.read(piece.plan, ["trace_id", "start_time"])
            ids = [
                each for each in seeds["trace_id"].unique().to_pylist() if each not in straddling
            ]
            if not ids:
                continue
            location = self._locate(ids, *_time_range(seeds))
            plan = plan_traces(reader, self.spans, ids, location, so_far)
            yield from divide(self.source, plan, ids, so_far.until)
            straddling.update(self._with_spans_outside(piece.times, ids, location))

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

    def _with_spans_outside(
        self, times: Between, ids: Sequence[str], location: Location
    ) -> Iterator[str]:
        """Those of the traces that have some of these spans after a slice's times."""
        if times.high >= self.end:
            return
        later = Between("start_time", times.high, self.end)
        plan = plan_traces(self.source.scanner, self.spans, ids, location, later, self.versions)
        for rows in self.source.scanner.batches(plan, ["trace_id"]):
            yield from rows["trace_id"].unique().to_pylist()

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


def _time_range(rows: pa.Table) -> tuple[int, int]:
    limits = pc.min_max(rows["start_time"].cast(pa.int64()))
    return limits["min"].as_py(), limits["max"].as_py()
