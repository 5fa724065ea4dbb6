"""The spans committed within a range of versions, and the whole traces that they touch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.derivation import Derivation
from trace_platform.derive.slices import Slice, slices
from trace_platform.derive.sparse import SparingReader
from trace_platform.lake.budget import current_budget
from trace_platform.lake.files import DataFile
from trace_platform.lake.filters import Between, Committed, Filter, OneOf, filtered
from trace_platform.lake.lake import Lake
from trace_platform.lake.locator import Location
from trace_platform.lake.plan import Part, Plan
from trace_platform.lake.snapshot import Snapshot
from trace_platform.lake.spans import (
    KEY,
    plan_traces,
    without_canaries,
    without_repeats,
)
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.telemetry.profile import stage
from trace_platform.times import END_OF_TIME

EVERYTHING = Committed(-1)


@dataclass(frozen=True)
class Changes:
    """The spans that were first committed in `versions`, and that start within a window."""

    lake: Lake
    spans: Snapshot
    versions: Committed = EVERYTHING
    start: int = 0
    end: int = END_OF_TIME
    among: Sequence[DataFile] | None = None
    filters: Sequence[Filter] = ()
    """More filters, each of which keeps all the copies of a span or none."""

    def plan(self) -> Plan:
        window = Between("start_time", self.start, self.end)
        among = self.among
        if among is None:
            among = newer_files(self.spans, self.versions.after, self.start, self.end)
        filters = window, self.versions, *self.filters, *without_canaries(among)
        return self.lake.reader.plan(self.spans, *filters, among=among)

    def new_spans(self, columns: Iterable[str]) -> Iterator[pa.Table]:
        """Each once, and none that repeats a span from before these versions."""
        wanted = [*{*columns, *KEY, VERSION_COLUMN}]
        for piece in slices(self.plan(), self.start, self.end):
            rows = self.lake.reader.read(piece.plan, wanted)
            if len(rows) and len(rows := self._first_copies(piece, rows)):
                yield rows

    def touched_traces(
        self, columns: Iterable[str], sparing: SparingReader | None = None
    ) -> Iterator[pa.Table]:
        """Each trace with one of these spans, once and whole as of the last of the versions."""
        wanted = [*{*columns, *KEY, VERSION_COLUMN}]
        straddling: set[str] = set()  # Given already, though a later slice may hold them too.
        for piece in slices(self.plan(), self.start, self.end):
            seeds = self.lake.reader.read(piece.plan, ["trace_id", "start_time"])
            ids = [
                each for each in seeds["trace_id"].unique().to_pylist() if each not in straddling
            ]
            if not ids:
                continue
            location = self._locate(ids, *_time_range(seeds))
            plan = plan_traces(self.lake.reader, self.spans, ids, location, self._so_far)
            rows = (sparing or self.lake.reader).read(plan, wanted)
            spans = without_repeats(self.lake.reader, plan, rows, wanted)
            outside = spans["trace_id"].filter(pc.invert(piece.times.mask(spans)))
            straddling.update(outside.unique().to_pylist())
            yield spans

    def rows(self, derivation: Derivation) -> Iterator[pa.Table]:
        """The derived rows within the window, worked out from these spans and their traces."""
        read = self.new_spans if derivation.by_span else self.touched_traces
        window = Between(derivation.table.time_column, self.start, self.end)
        for spans in read(derivation.columns):
            with stage("execute"):
                rows = derivation.rows(spans, self.lake.settings)
            yield filtered(rows, [window], rows.column_names)

    @property
    def _so_far(self) -> Committed:
        return Committed(-1, self.versions.until)

    def _locate(self, ids: Sequence[str], first: int, last: int) -> Location:
        if budget := current_budget():
            budget.pass_ids(len(ids))
        with stage("plan"):
            return self.lake.locator.locate_near(self.spans, ids, first, last)

    def _first_copies(self, piece: Slice, rows: pa.Table) -> pa.Table:
        reader, plan, columns = self.lake.reader, piece.plan, rows.column_names
        if self.versions.after < 0:
            return without_repeats(reader, plan, rows, columns)
        first, last = _time_range(rows)
        window, before = Between("start_time", first, last + 1), Committed(-1, self.versions.after)
        earlier = reader.plan(self.spans, window, before)
        if earlier.parts:
            earlier = earlier.narrowed(OneOf("trace_id", rows["trace_id"].unique().to_pylist()))
            rows = pa.concat_tables([rows, reader.read(earlier, columns)])
            plan = Plan(self.spans, (window, self._so_far), 0, _union(plan.parts, earlier.parts))
        return filtered(without_repeats(reader, plan, rows, columns), [self.versions], columns)


def newer_files(
    spans: Snapshot, version: int, start: int = 0, end: int = END_OF_TIME
) -> list[DataFile]:
    """The files of these dates that hold rows committed after a version."""
    partitions = (p for p in spans.between(start, end).values() if p.newest_version > version)
    return [file for p in partitions for file in p.files.values() if file.version > version]


def _time_range(rows: pa.Table) -> tuple[int, int]:
    limits = pc.min_max(rows["start_time"].cast(pa.int64()))
    return limits["min"].as_py(), limits["max"].as_py()


def _union(some: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    parts = {part.file: part for part in some}
    for part in others:
        groups = {*part.groups, *(parts[part.file].groups if part.file in parts else ())}
        parts[part.file] = replace(part, groups=sorted(groups))
    return [*parts.values()]
