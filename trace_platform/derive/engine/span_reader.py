"""Reading spans for deriving: each span once, holding only the attributes that are needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import spelled_out
from trace_platform.derive.engine.following import follow_keys
from trace_platform.derive.engine.slices import SLICE_BYTES
from trace_platform.spans.duplicates import digests, key_hashes
from trace_platform.spans.reading import KEY
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, Committed, Expression, OneOf, all_of
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.storage.scan.scanner import Scanner, gather
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

IDENTITY = "identity"
"""A number that tells a span from the others that were read with it: the hash of its key, or of
all its fields where several rows have that key."""
KEPT_BYTES = SLICE_BYTES * 5 // 4
"""Unabridged spans, as decoded, that are kept for `unabridged` rather than read a second time."""


@dataclass
class DistinctSpanReader:
    """Reads one set of spans. It abridges them as they are decoded, and can give them in full.

    `abridge` must keep each span's key and version. Its maps may hold dictionaries.
    """

    reader: Scanner
    wanted: Iterable[str]
    abridge: Callable[[pa.Table], pa.Table] = spelled_out
    keep_unabridged: bool = False
    _kept: list[pa.Table] = field(default_factory=list)
    _not_kept: list[ScanPlan] = field(default_factory=list)
    _shared_keys: ScanPlan | None = None

    def __post_init__(self) -> None:
        self.columns = [*{*self.wanted, *KEY, VERSION_COLUMN}]

    def read(self, plan: ScanPlan) -> pa.Table:
        """The plan's rows, abridged, with any duplicates."""
        fields = (TRACE_SPANS.schema.field(name).remove_metadata() for name in self.columns)
        rows = gather(self._abridged(plan), pa.schema(fields))
        return rows if len(rows) else self.abridge(rows)

    def distinct(self, plan: ScanPlan, rows: pa.Table, versions: Committed) -> pa.Table:
        """The plan's rows, each span once, and none that was first committed before `versions`."""
        with stage("execute"):
            keys = _key_hashes(rows)
            shared = keys.is_duplicated()
        if len(rows) and versions.after >= 0:
            earlier = self._alike(plan, rows, Committed(-1, versions.after))
            for batch in self.reader.batches(earlier, KEY):
                shared |= keys.is_in(_key_hashes(batch).implode())
        rows = rows.append_column(IDENTITY, keys.to_arrow())
        if not shared.any():
            return rows

        # Only whole rows can tell a duplicate from another span with the same key.
        suspects = rows.filter(shared.to_arrow())
        self._shared_keys = self._alike(plan, suspects, Committed(-1, versions.until))
        copies = self._copies(self._shared_keys, suspects[IDENTITY], plan.filters)
        whole = gather(copies, rows.schema.append(pa.field("wanted", pa.bool_())))
        whole = whole.sort_by(VERSION_COLUMN)
        first = pl.DataFrame(whole.select([*KEY, IDENTITY])).select(
            pl.struct(pl.all()).is_first_distinct()
        )
        whole = whole.filter(pc.and_(first.to_series().to_arrow(), whole["wanted"]))
        others = rows.filter((~shared).to_arrow())
        return pa.concat_tables([others, whole.select(rows.column_names).cast(rows.schema)])

    def unabridged(self, traces: pa.Array) -> Iterator[pa.Table]:
        """In bounded pieces, at least one copy of each span of these traces that was read.

        Their maps may hold dictionaries.
        """
        again = (
            self.reader.batches(plan.narrowed(OneOf("trace_id", traces.to_pylist())), self.columns)
            for plan in self._not_kept
        )
        for spans in chain(self._kept, chain.from_iterable(again)):
            yield spans.append_column(IDENTITY, _key_hashes(spans).to_arrow())
        if self._shared_keys:
            for spans in self.reader.batches(self._shared_keys):
                yield spans.select(self.columns).append_column(IDENTITY, _row_hashes(spans))

    def _abridged(self, plan: ScanPlan) -> Iterator[pa.Table]:
        room = KEPT_BYTES - sum(spans.get_total_buffer_size() for spans in self._kept)
        kept: list[pa.Table] = []
        for spans in follow_keys(self.reader, plan, self.columns):
            room -= spans.get_total_buffer_size()
            kept = [*kept, spans] if self.keep_unabridged and room >= 0 else []
            with stage("execute"):
                spans = self.abridge(spans)
            yield spans
        if self.keep_unabridged and room >= 0:
            self._kept += kept
        else:
            self._not_kept.append(plan)

    def _alike(self, plan: ScanPlan, rows: pa.Table, versions: Committed) -> ScanPlan:
        """Where spans with the keys of these rows may be."""
        starts = OneOf("start_time", rows["start_time"].cast(pa.int64()).unique().to_pylist())
        window = Between("start_time", starts.values[0], starts.values[-1] + 1)
        found = self.reader.plan(plan.snapshot, window, versions, starts)
        if not found.parts:
            return found
        return found.narrowed(OneOf("trace_id", rows["trace_id"].unique().to_pylist()))

    def _copies(
        self, plan: ScanPlan, keys: pa.ChunkedArray, filters: Sequence[Expression]
    ) -> Iterator[pa.Table]:
        """Every row with one of these keys, abridged, and whether it passes the filters."""
        for spans in self.reader.batches(plan):
            with stage("execute"):
                spans = spans.filter(pc.is_in(_key_hashes(spans).to_arrow(), keys.unique()))
                copies = self.abridge(spans.select(self.columns))
                copies = copies.append_column(IDENTITY, _row_hashes(spans))
            yield copies.append_column("wanted", matches(spans, all_of(filters)))


def _key_hashes(spans: pa.Table) -> pl.Series:
    return key_hashes(spans, KEY)


def _row_hashes(spans: pa.Table) -> pa.Array:
    return pa.array(digests(spans, np.ones(len(spans), bool))[:, 0])
