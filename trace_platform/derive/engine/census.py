"""Finding out which row groups hold which traces, from their trace ids alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.derive.engine import slices
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.plan import Part, ScanPlan
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.declaration import VERSION_COLUMN

Int64s = NDArray[np.int64]

_GROUPS_AT_ONCE = 128
"""Each search for the ids first builds a hash table of them, which many row groups share."""


@dataclass(frozen=True)
class Census:
    """Says where some traces' rows lie, so that neighbours can be read together.

    Statistics and bloom filters cannot tell that: among thousands of ids, they pass some for
    nearly every row group.
    """

    plan: ScanPlan
    ids: Sequence[str]
    counts: Int64s
    """The rows of each trace."""
    places: Int64s
    """Three lists side by side: a trace, a row group of the plan, and the trace's rows in it."""

    @classmethod
    def take(
        cls, scanner: Scanner, plan: ScanPlan, ids: Sequence[str], until: int, *, stop_at: int
    ) -> "Census":
        """Of the rows committed up to a version. It ends early once a trace has `stop_at` rows."""
        places = [np.empty((3, 0), np.int64)]
        filled = _rows_of_filled_groups(plan)
        if max(filled.values(), default=0) >= stop_at and filled.keys() <= set(ids):
            return cls(plan, ids, np.array([filled[each] for each in ids]), places[0])

        counts, known = np.zeros(len(ids), np.int64), pa.array(ids, pa.string())
        found = _runs_of_ids(scanner, plan, until)
        while counts.max() < stop_at and (some := [*islice(found, _GROUPS_AT_ONCE)]):
            texts, groups, rows = zip(*some, strict=True)
            traces = pc.index_in(pa.chunked_array(texts), known).fill_null(-1).to_numpy()
            columns = np.stack([traces, np.concatenate(groups), np.concatenate(rows)])
            places.append(columns[:, traces >= 0])
            np.add.at(counts, places[-1][0], places[-1][2])
        return cls(plan, ids, counts, np.concatenate(places, axis=1))

    def neighbours(
        self, most_rows: int, held: Sequence[str]
    ) -> Iterator[tuple[list[str], ScanPlan]]:
        """The traces in sets that lie together, each with the row groups that hold it.

        A set keeps to so many rows, and to about a slice's bytes in the columns `held`.
        """
        traces, groups, rows = self.places
        numbered = _numbered_groups(self.plan)
        row_bytes = np.concatenate([_row_bytes(part, held) for part in self.plan.parts])
        # Large rows count for more, so that one limit serves for both.
        weight = np.maximum(1, row_bytes * most_rows / slices.SLICE_BYTES)
        weights = np.bincount(traces, rows * weight[groups], len(self.ids)).astype(np.int64)

        # Traces go by their oldest file. Those with late spans so share one reading of the past.
        by_age = sorted(range(len(numbered)), key=lambda at: numbered[at][0].file.version)
        oldest = np.full(len(self.ids), len(numbered))
        np.minimum.at(oldest, traces, np.argsort(by_age)[groups])
        order = np.argsort(oldest, kind="stable")[: np.count_nonzero(self.counts)]
        for run in runs(weights[order], most_rows):
            chosen = np.zeros(len(self.ids), bool)
            chosen[order[run.start : run.stop]] = True
            theirs = (numbered[at] for at in np.unique(groups[chosen[traces]]).tolist())
            some = [self.ids[at] for at in np.flatnonzero(chosen).tolist()]
            yield some, slices.of_groups(self.plan, theirs)


def _numbered_groups(plan: ScanPlan) -> list[tuple[Part, int]]:
    return [(part, group) for part in plan.parts for group in part.groups]


def _row_bytes(part: Part, columns: Sequence[str]) -> NDArray[np.float64]:
    """For each row group, the mean of its rows' decoded bytes."""
    rows = np.array([part.footer.rows[group] for group in part.groups])
    return np.asarray(part.footer.decoded.of(part.groups, columns) / rows)


def _runs_of_ids(
    scanner: Scanner, plan: ScanPlan, until: int
) -> Iterator[tuple[pa.Array, Int64s, Int64s]]:
    """For each run of adjacent rows of one trace: its id, its row group and its length."""
    ends = np.cumsum([part.footer.rows[group] for part, group in _numbered_groups(plan)])
    has_later_rows = any(part.file.version > until for part in plan.parts)
    columns = ["trace_id", VERSION_COLUMN] if has_later_rows else ["trace_id"]
    budget, first = current_budget(), 0
    for rows in scanner.row_groups(plan, columns):
        if budget:
            budget.check_time()
        group, ids = ends.searchsorted(first, "right"), rows["trace_id"]
        first += len(rows)
        if has_later_rows:
            ids = ids.filter(pc.less_equal(rows[VERSION_COLUMN], until))
        encoded = pc.run_end_encode(ids.cast(pa.string()).combine_chunks())
        lengths = np.diff(encoded.run_ends.to_numpy(), prepend=0)
        yield encoded.values, np.full(len(lengths), group), lengths


def _rows_of_filled_groups(plan: ScanPlan) -> Counter[str]:
    """For each trace, the rows of row groups that hold no other. Footers tell, with no read."""
    rows = Counter[str]()
    for part in plan.parts:
        if "trace_id" in part.footer.min_max:
            least, greatest = part.footer.min_max["trace_id"]
            for group in part.groups:
                if least[group] == greatest[group]:
                    rows[str(least[group])] += part.footer.rows[group]
    return rows
