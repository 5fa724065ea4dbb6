"""Looking many keys up in a column of attribute maps, with no Python work for each span."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class Attributes:
    """The pairs of some spans, indexed by key. An empty value counts as none."""

    def __init__(self, rows: NDArray[np.int64], pairs: pa.ChunkedArray, count: int) -> None:
        """`rows` says which of `count` spans each pair belongs to."""
        self._rows, self._count = rows, count
        self._values = pc.struct_field(pairs, 1)
        self._keys = pc.struct_field(pairs, 0).combine_chunks().dictionary_encode()
        filled = np.flatnonzero(pc.binary_length(self._values).fill_null(0).to_numpy())
        codes = self._keys.indices.to_numpy()[filled]
        order = pc.sort_indices(codes).to_numpy()
        names = self._keys.dictionary.to_pylist()
        edges = np.searchsorted(codes[order], np.arange(len(names) + 1))
        self._positions = dict(zip(names, np.split(filled[order], edges[1:-1]), strict=False))

    @classmethod
    def of(cls, maps: pa.ChunkedArray) -> "Attributes":
        pairs = maps.cast(pa.list_(maps.type.field(0)))
        return cls(pc.list_parent_indices(pairs).to_numpy(), pc.list_flatten(pairs), len(maps))

    def first(self, keys: Sequence[str]) -> pa.ChunkedArray:
        """For each span, the value of the first of these keys that it has."""
        present = [self._positions[key] for key in reversed(keys) if key in self._positions]
        if not present:
            return pa.chunked_array([pa.nulls(self._count, pa.string())])
        chosen = np.full(self._count, -1)
        for positions in present:
            chosen[self._rows[positions]] = positions
        return self._values.take(pa.array(chosen, mask=chosen < 0))

    def pairs(
        self, wanted: Callable[[str], object]
    ) -> tuple[NDArray[np.int64], pa.Array, pa.Array]:
        """The spans, keys and values of the pairs with such keys, in order."""
        matching = [at for key, at in self._positions.items() if wanted(key)]
        at = np.sort(np.concatenate([np.empty(0, np.int64), *matching]))
        values = self._values.take(at).combine_chunks()
        return self._rows[at], self._keys.take(at).dictionary_decode(), values

    def by_span(self, wanted: Callable[[str], object]) -> dict[int, dict[str, str]]:
        """The pairs with such keys, for the spans that have some."""
        found: dict[int, dict[str, str]] = defaultdict(dict)
        rows, keys, values = self.pairs(wanted)
        for row, key, value in zip(
            rows.tolist(), keys.to_pylist(), values.to_pylist(), strict=True
        ):
            found[row][key] = value
        return found
