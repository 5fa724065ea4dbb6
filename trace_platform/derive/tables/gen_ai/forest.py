"""Spans as trees, walked by pointer doubling so that depth costs little."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.derive.engine.derivation import link_groups

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Forest:
    """Says which span lies beneath which, for some traces' spans numbered by their rows."""

    parents: Rows
    """Each span's parent, or -1."""

    @classmethod
    def of(cls, spans: pa.Table) -> "Forest":
        """Among spans of one id, the first is the parent. Spans in a loop are taken as roots."""
        own, wanted = (
            pc.binary_join_element_wise(link_groups(spans), spans[name], "")
            for name in ("span_id", "parent_span_id")
        )
        parents = pc.index_in(wanted, own.combine_chunks()).fill_null(-1).to_numpy()
        parents = parents.astype(np.int64)
        far = np.append(parents, -1)
        for _ in range(len(parents).bit_length()):
            if far.max() < 0:
                break
            far = far[far]
        parents[far[far >= 0]] = -1
        return cls(parents)

    def nearest(self, chosen: Mask) -> Rows:
        """For each span: itself if it is chosen, or else its nearest chosen ancestor, or -1."""
        steps = np.append(np.where(chosen, np.arange(len(chosen)), self.parents), -1)
        while not np.array_equal(further := steps[steps], steps):
            steps = further
        return steps[:-1]

    def inherited(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        sources = self.nearest(values.is_valid().to_numpy())
        return values.take(pa.array(sources, mask=sources < 0))

    def among(self, chosen: Mask) -> "Forest":
        """The chosen spans alone, each beneath its nearest chosen ancestor."""
        numbers = np.append(np.cumsum(chosen) - 1, -1)
        return Forest(numbers[np.append(self.nearest(chosen), -1)[self.parents[chosen]]])

    def has_children(self) -> Mask:
        return np.bincount(self.parents + 1, minlength=len(self.parents) + 1)[1:] > 0

    def depths(self) -> Rows:
        far = np.append(self.parents, -1)
        depths = (far >= 0).astype(np.int64)
        while far.max() >= 0:
            depths, far = depths + depths[far], far[far]
        return depths[:-1]

    def levels(self) -> list[Rows]:
        """The spans of each depth, roots first."""
        depths = self.depths()
        order = np.argsort(depths, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(depths[order])) + 1)
