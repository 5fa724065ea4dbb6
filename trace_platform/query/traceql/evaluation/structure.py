"""How the spans of a batch of whole traces are related, from their ids and their parents' ids.

No root is needed, and a parent that never arrived still makes its children siblings. Chains are
followed by pointer doubling: each round jumps twice as far as the last. So the rounds grow with the
logarithm of a trace's depth, and they end even where parents form a cycle.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.traceql.evaluation.values import Indices, Mask, as_mask, renumbered
from trace_platform.query.traceql.language.syntax import KINDS, Relation

CONVERSE: dict[Relation, Relation] = {">": "<", "<": ">", ">>": "<<", "<<": ">>", "~": "~"}


class Forest:
    """The parent links of a batch. A node is a span id of a trace, whether or not it was sent."""

    def __init__(
        self, traces: Indices, span_ids: pa.Array, parent_ids: pa.Array, kinds: Indices
    ) -> None:
        count = len(traces)
        ids = pa.concat_arrays([span_ids, pc.coalesce(parent_ids, span_ids)]).dictionary_encode()
        keys = np.tile(traces, 2) * len(ids.dictionary) + ids.indices.to_numpy()
        numbers, known = renumbered(keys)
        nodes, parents = numbers[:count], numbers[count:]
        parents[parents == nodes] = -1

        # Zipkin lets both halves of a call share an id. The client becomes the server's parent.
        clients, servers = kinds == KINDS.index("client"), kinds == KINDS.index("server")
        shared = np.bincount(nodes[clients], minlength=known) > 0
        shared &= np.bincount(nodes[servers], minlength=known) > 0
        twins = np.where(shared, known + np.cumsum(shared) - 1, -1)[nodes]
        parents = np.where(servers & (twins >= 0), twins, parents)
        nodes = np.where(clients & (twins >= 0), twins, nodes)

        self._traces, self._nodes, self._none = traces, nodes, known + int(shared.sum())
        self._parents = np.where(parents < 0, self._none, parents)
        """Each span's parent node. One extra node stands for "none", and is its own parent."""
        self._is_root = as_mask(parent_ids.is_null())

    def related(self, relation: Relation, left: Mask) -> Mask:
        """The spans that are the child, parent, descendant, ancestor or sibling of a left one."""
        nodes, parents = self._nodes, self._parents
        if relation == "~":
            return (self._counts(parents[left])[parents] - left) > 0
        downward = relation in (">", ">>")
        marked = self._counts((nodes if downward else parents)[left]) > 0
        if relation in (">>", "<<"):
            for jump in self._jumps():
                if downward:
                    marked |= marked[jump]
                else:
                    marked[jump[marked]] = True
        return np.asarray(marked[parents if downward else nodes])

    @property
    def child_counts(self) -> NDArray[np.int64]:
        return self._counts(self._parents)[self._nodes]

    def nested_set(self, starts: NDArray[np.int64]) -> tuple[Indices, Indices, Indices]:
        """Each span's left and right number, and its parent's left, in a depth-first walk.

        Siblings go by their starts. A root's parent is -1, and a missing one is 0. Spans in or
        below a cycle have only zeros.
        """
        count = len(self._nodes)
        spans = np.arange(count)
        span_of = np.full(self._none + 1, -1)
        span_of[self._nodes] = spans
        parents = span_of[self._parents]
        families = np.where(parents < 0, count + self._traces, parents)
        order = np.lexsort((starts, families))
        follows = families[order][1:] == families[order][:-1]

        # The walk enters span i at step i, leaves it at step count + i, and stops at `end`.
        end = 2 * count
        following = np.concatenate(
            [spans + count, np.where(parents < 0, end, parents + count), [end]]
        )
        following[order[:-1][follows] + count] = order[1:][follows]
        eldest = order[np.concatenate([[True], ~follows])[:count] & (parents[order] >= 0)]
        following[parents[eldest]] = eldest
        remaining = (np.arange(end + 1) < end).astype(np.intp)
        for _ in range(end.bit_length()):
            remaining, following = remaining + remaining[following], following[following]
        walked = following[:count] == end
        lengths = 2 * np.bincount(self._traces, walked).astype(np.intp)[self._traces]
        left = np.where(walked, lengths - remaining[:count] + 1, 0)
        right = np.where(walked, lengths - remaining[count:end] + 1, 0)
        return left, right, np.select([self._is_root, parents < 0], [-1, 0], left[parents])

    def _counts(self, nodes: Indices) -> NDArray[np.int64]:
        counts = np.bincount(nodes, minlength=self._none + 1)
        counts[self._none] = 0
        return counts

    def _jumps(self) -> Iterator[Indices]:
        """Each node's parent, then its ancestor two levels up, then four, and so on."""
        jump = np.full(self._none + 1, self._none)
        jump[self._nodes] = self._parents
        for _ in range(self._none.bit_length()):
            if (jump == self._none).all():
                return
            yield jump
            jump = jump[jump]
