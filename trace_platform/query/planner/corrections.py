"""Bringing a derived table's rows up to date at query time, from the spans not yet derived."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Expression, columns_of

_KEPT_BYTES = 64 * 2**20
"""A correction of this decoded size is kept, since each step of a search needs it again."""


class Corrector:
    """Replaces the stored rows of the traces that have new spans. It serves one query."""

    def __init__(self, deriver: Deriver) -> None:
        self._deriver = deriver
        self._last: dict[Hashable, tuple[pa.Array, list[pa.Table]]] = {}

    def corrected(
        self,
        stored: Iterable[pa.Table],
        underived: NewSpans,
        filters: Sequence[Expression],
        columns: Sequence[str],
    ) -> Iterator[pa.Table]:
        """The current rows that pass the filters. `stored` must have `trace_id`."""
        replaced = yield from self._new_rows(underived, filters, columns)
        for rows in stored:
            yield rows.select(columns).filter(pc.invert(pc.is_in(rows["trace_id"], replaced)))

    def _new_rows(
        self, underived: NewSpans, filters: Sequence[Expression], columns: Sequence[str]
    ) -> Generator[pa.Table, None, pa.Array]:
        """Yields the rows that the new spans give. Returns the traces whose rows they replace."""
        needed = sorted({*columns, *columns_of(*filters)})
        key = frozenset(underived.among or ()), tuple(needed)
        if key in self._last:
            ids, kept = self._last[key]
            yield from (filtered(rows, filters, columns) for rows in kept)
            return ids
        traces, kept, size = [pa.array([], pa.string())], [], 0
        deriver = replace(self._deriver, columns=needed)
        # Content is costly, so it is built only for rows that pass, and those serve no other step.
        early = filters if deriver.wants_content else ()
        for revision in deriver.revisions(underived, *early):
            traces.append(revision.traces)
            for rows in revision.rows:
                size += rows.get_total_buffer_size()
                kept = [*kept, rows] if size <= _KEPT_BYTES else []
                yield filtered(rows, filters, columns)
        ids = pa.concat_arrays(traces)
        if size <= _KEPT_BYTES and not early:
            self._last = {key: (ids, kept)}
        return ids
