"""Leaves the later copies of a span that was sent again out of a stream of spans.

Compaction drops repeats, so there are none within one *run*, the files that one merge wrote. The
largest runs that do not overlap are *settled*: their spans need no check, and nothing more is read
of them. Only the spans of the other files are checked, against each other and the settled files.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.spans import duplicates
from trace_platform.spans.planning import POSITION, Output
from trace_platform.spans.reading import KEY
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.format import RUN_SEPARATOR
from trace_platform.storage.scan.expressions import Between, Expression, OneOf, all_of
from trace_platform.storage.scan.pruning import sure_time_span
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

CHECKED_COLUMNS = (*KEY, POSITION)
"""What `RepeatFilter` needs of each span."""

_WHOLE_ROWS = Output((*TRACE_SPANS.file_schema.names, POSITION))

Scan = Callable[[Expression, Output, Sequence[DataFile]], Iterator[pa.Table]]
"""Gives the stored rows of some files that pass a filter, repeats included."""


@dataclass(frozen=True)
class _Extent:
    """Bounds, inclusive, on the start times and trace ids of some spans."""

    first: int
    last: int
    trace_ids: tuple[str, str] | None

    @classmethod
    def of_file(cls, file: DataFile) -> "_Extent":
        ids = file.min_max.get("trace_id")
        return cls(*sure_time_span(TRACE_SPANS, file), ids and (str(ids[0]), str(ids[1])))

    @classmethod
    def of_spans(cls, spans: pa.Table) -> "_Extent":
        first, last = pc.min_max(spans["start_time"].cast(pa.int64())).as_py().values()
        least, greatest = pc.min_max(spans["trace_id"]).as_py().values()
        return cls(first, last, (least, greatest))

    def overlaps(self, other: "_Extent") -> bool:
        if self.first > other.last or other.first > self.last:
            return False
        mine, theirs = self.trace_ids, other.trace_ids
        return not mine or not theirs or (mine[0] <= theirs[1] and theirs[0] <= mine[1])


def settled_files(files: Iterable[DataFile]) -> set[DataFile]:
    """As many rows as can be had in files among which no span is stored twice."""
    settled: set[DataFile] = set()
    for together in _overlapping_in_time(file for file in files if file.rewrites):
        by_run = defaultdict(list)
        for file in together:
            by_run[file.path.rpartition("/")[2].partition(RUN_SEPARATOR)[0]].append(file)
        taken: list[_Extent] = []
        for run in sorted(by_run.values(), key=lambda run: -sum(file.size for file in run)):
            extents = {file: _Extent.of_file(file) for file in run}
            free = [file for file in run if not any(map(extents[file].overlaps, taken))]
            settled.update(free)
            taken += (extents[file] for file in free)
    return settled


def _overlapping_in_time(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    together: list[DataFile] = []
    end = 0
    for file in sorted(files, key=lambda file: sure_time_span(TRACE_SPANS, file)):
        first, last = sure_time_span(TRACE_SPANS, file)
        if together and first > end:
            yield together
            together = []
        end = max(end, last) if together else last
        together.append(file)
    yield together


class RepeatFilter:
    """Drops repeats from the matching spans of unsettled files, which it must get in order.

    Of a span's copies, the one in a settled file is kept, or else the one that comes first.
    """

    def __init__(
        self, scan: Scan, where: Expression, files: Sequence[DataFile], settled: set[DataFile]
    ) -> None:
        """`files` are in the order of their ranks."""
        self._scan, self._where, self._files, self._settled = scan, where, files, settled
        self._seen: list[tuple[_Extent, pl.Series]] = []
        self._extents: dict[DataFile, _Extent] = {}

    def first_copies(self, spans: pa.Table) -> pa.Table:
        with stage("execute"):
            self._extents = self._extents or {file: _Extent.of_file(file) for file in self._files}
            extent, keys = _Extent.of_spans(spans), duplicates.key_hashes(spans, KEY)
            near = [file for file, other in self._extents.items() if other.overlaps(extent)]
            others = [earlier for other, earlier in self._seen if other.overlaps(extent)]
            self._seen.append((extent, keys))
        if settled := [file for file in near if file in self._settled]:
            stored = self._scan(self._like(spans, settled), Output(KEY), settled)
            others += (duplicates.key_hashes(rows, KEY) for rows in stored)
        with stage("execute"):
            shared = keys.is_duplicated()
            if others:
                # The hash table is built from the batch, which is the bounded side.
                met = pl.concat(each.filter(each.is_in(keys.implode())) for each in others)
                shared |= keys.is_in(met.implode())
        if not shared.any():
            return spans
        repeats = self._repeats(spans.select(KEY).filter(shared.to_arrow()), near)
        return spans.filter(pc.invert(pc.is_in(spans[POSITION], repeats)))

    def _like(self, spans: pa.Table, files: Sequence[DataFile]) -> Expression:
        """True of every copy of these spans that lies in one of the files."""
        starts = spans["start_time"].cast(pa.int64()).to_numpy()
        inside = np.zeros(len(spans), dtype=bool)
        for first, last in {sure_time_span(TRACE_SPANS, file) for file in files}:
            inside |= (first <= starts) & (starts <= last)
        ids = OneOf("trace_id", spans["trace_id"].filter(inside).unique().to_pylist())
        return all_of([Between("start_time", int(starts.min()), int(starts.max()) + 1), ids])

    def _repeats(self, suspects: pa.Table, files: Sequence[DataFile]) -> pa.Array:
        """Their positions. Only whole rows tell a repeat from another span with the same ids."""
        span_ids = OneOf("span_id", suspects["span_id"].unique().to_pylist())
        wanted = all_of([self._like(suspects, files), span_ids, self._where])
        positions, digests = [], []
        # Whole rows can be very large, so only their digests are held.
        for rows in self._scan(wanted, _WHOLE_ROWS, files):
            with stage("execute"):
                positions.append(rows[POSITION].to_numpy())
                everything = np.ones(len(rows), dtype=bool)
                digests.append(duplicates.digests(rows.drop_columns(POSITION), everything))
        position = np.concatenate(positions)
        is_settled = np.array([file in self._settled for file in self._files])[position >> 32]
        order = np.lexsort([position, ~is_settled])
        return pa.array(position[order][~duplicates.is_first(np.concatenate(digests)[order])])
