"""Which files may hold some traces: by their bounds, plus every file that bounds do not cover."""

import binascii
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakSet

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import UnavailableError
from trace_platform.postgres.bounds import Bounds, Int64s, TraceBounds, trace_keys
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Partition, Snapshot
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY

_WORTH_NARROWING = 8
"""Probing a file for all the traces costs less than listing its own, unless those are so few."""


@dataclass(frozen=True)
class Location:
    """Tells a reader which files to probe for some traces."""

    candidates: dict[DataFile, Sequence[str]]
    """For each file, the traces that it may hold."""
    fallback: bool
    """Whether some files are candidates only because no bounds speak for them."""
    searched_from: int | None = None
    """Set where older spans, whose bounds were dropped, are left out."""


@dataclass
class _Coverage:
    """What Postgres has confirmed, so that it need not be asked again."""

    generation: str | None = None
    files: WeakSet[DataFile] = field(default_factory=WeakSet)
    partitions: WeakSet[Partition] = field(default_factory=WeakSet)


class TraceTimeIndex:
    """Finds the files that may hold a trace, by the times that Postgres has recorded for it."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self._coverage = _Coverage()

    def record(self, spans: pa.Table, paths: Sequence[str]) -> None:
        """Record the bounds of these spans; with `paths`, they are all that those files hold."""
        ids = spans["trace_id"].combine_chunks().dictionary_encode()
        keys = _keys(ids.dictionary.to_pylist())[ids.indices.to_numpy()]
        self.bounds.record(keys, pc.cast(spans["start_time"], pa.int64()).to_numpy(), paths)

    def locate(self, snapshot: Snapshot, ids: Sequence[str], *, deep: bool) -> Location:
        """With `deep`, files from before the bounds' horizon are candidates for every trace."""
        keys = _keys(ids)
        try:
            found, uncovered = self._find(snapshot, keys)
        except UnavailableError:
            return Location(dict.fromkeys(snapshot.files(), ids), fallback=True)

        candidates: dict[DataFile, Sequence[str]] = {}
        distinct, numbers = np.unique(keys, return_inverse=True)
        for day in set((found.first // DAY).tolist()) & snapshot.partitions.keys():
            mine = found.first // DAY == day
            first, last = found.first[mine], found.last[mine]
            owners = distinct.searchsorted(found.trace_keys[mine])
            earliest, latest = int(first.min()), int(last.max())
            for file in snapshot.partitions[day].files.values():
                low, high = file.time_span(TRACE_SPANS)
                if low > latest or high < earliest:
                    continue
                near = owners[(first <= high) & (last >= low)]
                if len(near) * _WORTH_NARROWING >= len(ids):
                    candidates[file] = ids
                elif len(near):
                    is_near = np.zeros(len(distinct), bool)
                    is_near[near] = True
                    at = np.flatnonzero(is_near[numbers]).tolist()
                    candidates[file] = [ids[index] for index in at]

        expired = {
            file
            for partition in snapshot.between(0, found.horizon).values()
            for file in partition.files.values()
            if file.time_span(TRACE_SPANS)[0] < found.horizon
        }
        skip_expired = bool(expired) and not deep and bool(candidates)
        unbounded = set(uncovered) - expired if skip_expired else set(uncovered) | expired
        candidates |= dict.fromkeys(unbounded, ids)
        return Location(candidates, bool(unbounded), found.horizon if skip_expired else None)

    def locate_near(
        self, snapshot: Snapshot, ids: Sequence[str], first: int, last: int
    ) -> Location:
        """For traces that are known to have spans between these times.

        Probing all history before the horizon would grow ever slower. There, only the days next to
        those times are candidates.
        """
        location = self.locate(snapshot, ids, deep=False)
        if not location.searched_from:
            return location
        nearby = snapshot.between(first - DAY, min(last + DAY, location.searched_from))
        files = (file for partition in nearby.values() for file in partition.files.values())
        return replace(location, candidates=location.candidates | dict.fromkeys(files, ids))

    def uncovered(self, snapshot: Snapshot) -> Sequence[DataFile]:
        """The files whose bounds were never recorded, or were lost."""
        return self._find(snapshot, _keys([]))[1]

    def _find(self, snapshot: Snapshot, keys: Int64s) -> tuple[TraceBounds, Sequence[DataFile]]:
        while True:
            coverage = self._coverage
            partitions = [p for p in snapshot.partitions.values() if p not in coverage.partitions]
            unknown = [f for p in partitions for f in p.files.values() if f not in coverage.files]
            found = self.bounds.find(keys, [file.path for file in unknown])
            if found.generation == coverage.generation:
                break
            self._coverage = _Coverage(found.generation)
        coverage.files.update(file for file in unknown if file.path in found.bounded_paths)
        uncovered = [file for file in unknown if file.path not in found.bounded_paths]
        days = {file.day for file in uncovered}
        coverage.partitions.update(p for p in partitions if _day(p) not in days)
        return found, uncovered


def _day(partition: Partition) -> int:
    return next(iter(partition.files.values())).day


def _keys(ids: Iterable[str]) -> Int64s:
    ids = list(ids)
    try:
        packed = binascii.unhexlify("".join(ids))
    except ValueError:
        packed = b""
    if len(packed) != 16 * len(ids):
        # Another tool wrote ids that no lookup can name, so any bounds will do for those.
        packed = b"".join(_packed(text) for text in ids)
    return trace_keys(packed)


def _packed(text: str) -> bytes:
    try:
        return binascii.unhexlify(text) if len(text) == 32 else bytes(16)
    except ValueError:
        return bytes(16)
