"""Reading files that do not fit in memory together, one range of their sort key at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import IncompatibleError
from trace_platform.storage.delta.files import DataFile, Value
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.footer import read_footer
from trace_platform.storage.parquet.sizes import row_sizes
from trace_platform.storage.scan.evaluation import comparable
from trace_platform.storage.scan.plan import Part, ScanPlan, prune_groups
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Merge, Table

Key = tuple[Any, ...]
"""Values of the first few key columns. Times and dates are numbers, and None is greatest."""

_FILL = 0.85
"""The share of the limits that a range aims at, since its size is only estimated."""


@dataclass(frozen=True)
class RangeLimits:
    """How many rows and decoded bytes one range may hold."""

    rows: int
    size: int

    def share(self, pieces: Sequence[pa.Table]) -> float:
        size: int = sum(piece.get_total_buffer_size() for piece in pieces)
        return max(sum(map(len, pieces)) / self.rows, size / self.size)


class KeyRanges:
    """The rows of some files in ascending ranges. Rows that could merge are never parted."""

    def __init__(
        self, store: Store, snapshot: Snapshot, files: Sequence[DataFile], check: Callable[[], None]
    ) -> None:
        self._snapshot, self._check = snapshot, check
        self._columns = _key_columns(snapshot.table)
        # These files are about to go, so nothing of them is worth caching.
        self._reader = Scanner(store, 0, 0)

        def whole(file: DataFile) -> Part:
            footer = replace(read_footer(store, snapshot.table, file), blooms={})
            return prune_groups(file, footer, ())

        parts = store.map(whole, sorted(files, key=lambda file: file.version))
        self._parts = [part for part in parts if part.groups]

    def read(self, limits: RangeLimits) -> Iterator[list[pa.Table]]:
        """Each range as a list of pieces, which the caller may empty to free them."""
        expected, seen = sum(part.rows for part in self._parts), 0
        cuts: list[Key | None] = [None, *reversed(self._cuts(limits))]
        held: list[pa.Table] = []
        low: Key | None = None
        while cuts:
            high = self._fill(held, low, cuts[-1], limits)
            reached = high is cuts[-1]
            if reached:
                cuts.pop()
            if held and (not reached or not cuts or limits.share(held) > 0.5):
                seen += sum(map(len, held))
                yield held
                held = []
            low = high
        if seen != expected:
            raise IncompatibleError(
                f"Read {seen:,} of {expected:,} rows from {self._parts[0].file.key} and the files "
                "to be merged with it. Their statistics are wrong, so they were left as they are."
            )

    def _fill(
        self, held: list[pa.Table], low: Key | None, high: Key | None, limits: RangeLimits
    ) -> Key | None:
        """Add the rows from `low` up to `high`, which is lowered if need be. Returns it."""
        share = limits.share(held)
        for piece in self._batches([self._narrowed(part, low, high) for part in self._parts]):
            self._check()
            if len(piece := self._between(piece, low, high)):
                # Decoding reserves up to twice the room that it fills, and a copy does not.
                held.append(piece := piece.combine_chunks())
                share += limits.share([piece])
            while share > 1 and (share := limits.share(held)) > 1:
                if (cut := self._cut(held, _FILL / share)) is None:
                    break
                high = cut
                for index, rows in enumerate(held):
                    held[index] = self._between(rows, None, high)
                pa.default_memory_pool().release_unused()
        return high

    def _batches(self, parts: Sequence[Part]) -> Iterator[pa.Table]:
        return self._reader.batches(
            ScanPlan(self._snapshot, (), len(parts), [p for p in parts if p.groups])
        )

    def _cuts(self, limits: RangeLimits) -> list[Key]:
        """Where ranges would end if each row group lay half at either of its ends."""
        if not self._columns:
            return []
        ends: list[tuple[Value, float]] = []
        for part in self._parts:
            rows = np.take(part.footer.rows, part.groups)
            shares = np.maximum(
                rows / limits.rows, part.footer.decoded.of(part.groups) / limits.size
            )
            for values in part.footer.min_max.get(self._columns[0], ()):
                ends += zip((values[g] for g in part.groups), (shares / 2).tolist(), strict=True)
        total = sum(share for _, share in ends)
        if total <= 1:
            return []
        step = total / (total // _FILL + 1)
        cuts, passed = set(), 0.0
        for value, share in sorted(ends)[:-1]:
            if (passed + share) // step > passed // step:
                cuts.add((value,))
            passed += share
        return sorted(cuts)

    def _cut(self, held: Sequence[pa.Table], fraction: float) -> Key | None:
        """The shortest key that leaves at most this fraction of the rows and bytes below it."""
        if not self._columns:
            return None
        keys = pa.concat_tables(
            pa.table({name: comparable(piece[name]) for name in self._columns}) for piece in held
        )
        order = pc.sort_indices(keys, [(name, "ascending") for name in self._columns])
        ends = np.concatenate([row_sizes(piece) for piece in held])[order.to_numpy()].cumsum()
        place = min(int(ends.searchsorted(ends[-1] * fraction)), int(len(keys) * fraction))
        places = order.take([0, max(place, min(1, len(keys) - 1)), len(keys) - 1])
        least, *others = (tuple(row.values()) for row in keys.take(places).to_pylist())
        for key in others:
            for length in range(1, len(key) + 1):
                if key[:length] != least[:length]:
                    return key[:length]
        return None

    def _narrowed(self, part: Part, low: Key | None, high: Key | None) -> Part:
        if not self._columns or self._columns[0] not in part.footer.min_max:
            return part
        least, greatest = part.footer.min_max[self._columns[0]]
        groups = part.groups
        if high and high[0] is not None:
            groups = [group for group in groups if least[group] <= high[0]]
        elif self._snapshot.table.schema.field(self._columns[0]).nullable:
            return part  # Statistics leave out nulls, which belong to this range.
        if low and low[0] is not None:
            groups = [group for group in groups if greatest[group] >= low[0]]
        return replace(part, groups=groups)

    def _between(self, rows: pa.Table, low: Key | None, high: Key | None) -> pa.Table:
        if not low and not high:
            return rows
        mask = self._at_least(rows, low or ())
        if high:
            mask = pc.and_not(mask, self._at_least(rows, high))
        return rows if pc.all(mask).as_py() else rows.filter(mask)

    def _at_least(self, rows: pa.Table, key: Key) -> pa.ChunkedArray:
        mask = pa.repeat(True, len(rows))
        for name, value in reversed(list(zip(self._columns, key, strict=False))):
            values = comparable(rows[name])
            if value is None:
                mask = pc.and_(pc.is_null(values), mask)
            else:
                tied = pc.and_(pc.equal(values, value), mask)
                mask = pc.or_(pc.greater(values, value), tied).fill_null(True)
        return mask


def _key_columns(table: Table) -> Sequence[str]:
    """The sort columns, as far as rows that merge agree on them."""
    policy, order = table.maintenance, table.profile.sort_by
    if policy.merge in (Merge.KEEP, Merge.DISTINCT):
        return order
    shared = next((n for n, name in enumerate(order) if name not in policy.key), len(order))
    stored = (name for name in policy.key if name not in table.partition_columns)
    return [*dict.fromkeys([*order[:shared], *stored])]
