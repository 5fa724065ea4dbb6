"""A lake's spans, a bounded piece at a time. The same arguments give the same rows anywhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from trace_platform import times
from trace_platform.query.traces.otlp_protobuf import written_by_columns
from trace_platform.workloads.pool import Int64s, Pool, microseconds
from trace_platform.workloads.recording import spans_of
from trace_platform.workloads.shape import Shape

_LONG_SHARE, _LONG_STRETCH = 0.001, (100, 3000)
_LATE_SHARE, _LATEST = 0.005, 10 * times.MINUTE
_SPANS_A_REQUEST = 20_000


@dataclass(frozen=True)
class Workload:
    """Makes the spans of one lake from a recording, piece by piece and repeatably."""

    recording: Sequence[bytes]
    shape: Shape
    seed: int
    end: int
    """In microseconds. Spans that would start later are left out."""

    @property
    def start(self) -> int:
        return self.end - times.micros(self.shape.duration)

    @property
    def period(self) -> int:
        """The time that one piece covers."""
        return 4 * times.SECOND if self.shape.streamed else times.HOUR

    @property
    def pieces(self) -> int:
        return -(-times.micros(self.shape.duration) // self.period)

    @cached_property
    def traces_per_piece(self) -> int:
        return max(1, round(self.shape.spans / self._pool.spans_per_trace / self.pieces))

    def traces(self, piece: int) -> pa.Table:
        """The whole traces that start in this piece, in order, and no two at one time."""
        rng, count = np.random.default_rng([self.seed, piece]), self.traces_per_piece
        first = self.start + piece * self.period
        room = max(1, min(self.period, self.end - first) - count)
        starts = first + np.sort(rng.integers(room, size=count)) + np.arange(count)
        stretch = rng.lognormal(0, 0.2, count)
        if self.shape.stragglers:
            long = rng.random(count) < _LONG_SHARE
            stretch[long] *= rng.uniform(*_LONG_STRETCH, int(long.sum()))
        spans = self._pool.copies(rng, starts * 1000 + rng.integers(1000, size=count), stretch)
        begun = microseconds(spans) < self.end
        return spans if begun.all() else spans.filter(begun)

    def arrivals(self, oracle: Callable[[pa.Table], None] | None = None) -> Iterator[pa.Table]:
        """The spans of each piece: those sent in it if streamed, else those that start in it."""
        waiting: dict[int, list[pa.Table]] = {}
        for piece in range(self.pieces):
            spans = self.traces(piece)
            if oracle:
                oracle(spans)
            due = ((self._due(spans, piece) - self.start) // self.period).clip(0, self.pieces - 1)
            for later in np.unique(due).tolist():
                mine = np.flatnonzero(due == later)
                waiting.setdefault(later, []).append(
                    spans if len(mine) == len(spans) else spans.take(mine)
                )
            yield pa.concat_tables(waiting.pop(piece, [spans.slice(0, 0)]))

    def requests(self) -> Iterator[bytes]:
        """The arrivals as OTLP, for a store that takes nothing else."""
        for spans in self.arrivals():
            for first in range(0, len(spans), _SPANS_A_REQUEST):
                yield b"".join(written_by_columns(spans.slice(first, _SPANS_A_REQUEST)))

    def _due(self, spans: pa.Table, piece: int) -> Int64s:
        due = microseconds(spans)
        if self.shape.streamed:
            due = due + spans["duration_ns"].to_numpy() // 1000
        if self.shape.stragglers:
            rng = np.random.default_rng([self.seed, piece, 1])
            late = rng.random(len(due)) < _LATE_SHARE
            # In whole minutes, as when a sender is cut off and comes back.
            delays = rng.integers(1, _LATEST // times.MINUTE + 1, len(due)) * times.MINUTE
            due = due + late * delays
        return due

    @cached_property
    def _pool(self) -> Pool:
        return Pool(spans_of(self.recording))
