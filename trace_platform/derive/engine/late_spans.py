"""Following late spans to their traces without decoding the attributes of all their neighbours.

Each late span costs a whole row group, most of it attributes, which few traces need. The derived
table already knows which of the older ones do.
"""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation, Sparse
from trace_platform.derive.engine.span_reader import DistinctSpanReader
from trace_platform.derive.engine.watermarks import covered_version, stale_days
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, OneOf, any_of
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.time_ranges import merged

WORTHWHILE_ROWS = 50_000
"""Fewer older rows take less time to decode than the two more round trips would."""


@dataclass(frozen=True)
class LateSpanReader:
    source: SpanSource
    derivation: Derivation
    derived: Snapshot

    def read(self, plan: ScanPlan, span_reader: DistinctSpanReader) -> pa.Table:
        """Spans that give the same derived rows as the plan's own would."""
        reader, sparse, columns = self.source.scanner, self.derivation.sparse, span_reader.columns
        covered = covered_version(self.derived)
        older = replace(plan, parts=[part for part in plan.parts if part.file.version <= covered])
        if (
            not sparse
            or older.rows < WORTHWHILE_ROWS
            or stale_days(plan.snapshot, self.derived, by_span=False)
        ):
            return span_reader.read(plan)
        newer = replace(plan, parts=[part for part in plan.parts if part.file.version > covered])
        spans = span_reader.read(newer)
        ids = sparse.marked(spans, self.source.settings).unique().to_pylist()
        marked = OneOf("trace_id", [*ids, *self._marked_before(plan, sparse)])
        pieces = [spans, span_reader.read(older.narrowed(marked))]
        if sparse.evidence:
            others = reader.read(older, [name for name in columns if name not in sparse.columns])
            others = others.filter(pc.invert(matches(others, marked)))
            for field in map(spans.schema.field, sparse.columns):
                others = others.append_column(field, pa.nulls(len(others), field.type))
            pieces.append(others.select(columns))
        return pa.concat_tables(pieces)

    def _marked_before(self, plan: ScanPlan, sparse: Sparse) -> list[str]:
        """A derived row's time is that of one of its trace's spans."""
        limits = (part.file.time_span(plan.snapshot.table) for part in plan.parts)
        ranges = merged((first, last + 1) for first, last in limits)
        time = self.derived.table.time_column
        rows = self.source.scanner.scan(
            self.derived,
            Between(time, ranges[0][0], ranges[-1][1]),
            any_of(Between(time, *each) for each in ranges),
            *(each for each in plan.filters if isinstance(each, OneOf)),
            columns=["trace_id", *filter(None, [sparse.evidence])],
        )
        if sparse.evidence:
            rows = rows.filter(pc.greater(pc.list_value_length(rows[sparse.evidence]), 0))
        return list(rows["trace_id"].unique().to_pylist())
