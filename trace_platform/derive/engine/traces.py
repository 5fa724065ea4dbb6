"""Dividing traces into pieces that fit in memory, however large one trace has grown.

Most traces are read whole. A trace that reaches `MAX_LINKED_SPANS` is read in sections. Its head is
every span up to the commit in which it reached that size, and each later commit's spans are a
section of their own. A span's commit never changes, so neither does a section, and new spans can be
derived without the older ones.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine import slices
from trace_platform.derive.engine.census import Census
from trace_platform.derive.engine.derivation import SECTION
from trace_platform.derive.engine.span_reader import DistinctSpanReader
from trace_platform.spans.source import SpanSource
from trace_platform.storage.scan.expressions import Committed, OneOf
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.tables.declaration import VERSION_COLUMN

PIECE_SPANS = 250_000
"""About how many abridged spans are held at once."""


@dataclass(frozen=True)
class Piece:
    """Some whole traces, or some sections of one, that are read and derived together."""

    plan: ScanPlan
    versions: Committed

    @property
    def is_past_head(self) -> bool:
        return self.versions.after >= 0

    def spans(self, reader: DistinctSpanReader) -> pa.Table:
        """Each span once."""
        spans = reader.distinct(self.plan, reader.read(self.plan), self.versions)
        if not self.is_past_head:
            return spans
        # Padded, so that sections sort in the order of their commits.
        sections = pc.ascii_lpad(spans[VERSION_COLUMN].cast(pa.string()), 20, "0")
        return spans.append_column(SECTION, sections)


@dataclass(frozen=True)
class LargeTrace:
    """A trace that has too many rows to be read whole."""

    source: SpanSource
    id: str
    plan: ScanPlan
    until: int

    @property
    def days(self) -> set[int]:
        """The dates on which it may have spans."""
        return {part.file.day for part in self.plan.parts}

    def head_end(self, earliest: int = -1) -> int:
        """The last version of the head, or any version up to `earliest` if it ends by then.

        Knowing that much takes no more rows than the head has.
        """
        most, key = self.source.settings.max_linked_spans, ["span_id", "start_time"]
        end, first = self.until, list[pl.DataFrame]()
        oldest_first = replace(
            self.plan, parts=sorted(self.plan.parts, key=lambda p: p.file.version)
        )
        for batch in self.source.scanner.batches(oldest_first, [*key, VERSION_COLUMN]):
            first.append(pl.DataFrame(batch).filter(pl.col(VERSION_COLUMN) <= end))
            if len(first[-1]) and sum(map(len, first)) >= most:
                spans = pl.concat(first)
                # Hashes can only count too few, and are much quicker than the exact way below.
                early = spans.filter(pl.col(VERSION_COLUMN) <= earliest).select(key)
                if len(early) >= most and early.hash_rows().n_unique() >= most:
                    return earliest
                spans = spans.group_by(key).agg(pl.col(VERSION_COLUMN).min())
                first = [spans.sort(VERSION_COLUMN).head(most)]
                if len(spans) >= most and (end := first[0][VERSION_COLUMN][-1]) <= earliest:
                    break
        return end

    def head(self, end: int) -> Piece:
        return self._piece(Committed(-1, end))

    def sections(self, after: int, only: Collection[int] | None = None) -> Iterator[Piece]:
        """Those after a version, in order. With `only`, those of other commits may be left out."""
        sizes = spans_by_version(self.source, self.plan.narrowed(Committed(after, self.until)))
        versions = sorted(sizes)
        for run in _runs([sizes[version] for version in versions]):
            if wanted := [version for version in versions[run] if only is None or version in only]:
                yield self._piece(Committed(wanted[0] - 1, wanted[-1]))

    def _piece(self, versions: Committed) -> Piece:
        return Piece(self.plan.narrowed(versions), versions)


def divide(
    source: SpanSource, plan: ScanPlan, ids: Sequence[str], until: int, held: Sequence[str] = ()
) -> Iterator[Piece | LargeTrace]:
    """The traces of a plan that holds all their spans up to a version.

    Where it can, it gives so few at a time that the columns `held` fit in memory unabridged.
    """
    most, so_far = source.settings.max_linked_spans, Committed(-1, until)

    def of_traces(some: Sequence[str]) -> ScanPlan:
        return replace(plan, filters=[so_far]).narrowed(OneOf("trace_id", some))

    while plan.rows >= min(most, PIECE_SPANS) or plan.decoded_size(held) > slices.SLICE_BYTES:
        census = Census.take(source.scanner, plan, ids, until, stop_at=most)
        if not (is_large := census.counts >= most).any():
            for some, groups in census.neighbours(PIECE_SPANS, held):
                yield Piece(replace(groups, filters=[so_far, OneOf("trace_id", some)]), so_far)
            return
        for index in np.flatnonzero(is_large).tolist():
            yield LargeTrace(source, ids[index], of_traces([ids[index]]), until)
        ids = [ids[index] for index in np.flatnonzero(~is_large).tolist()]
        plan = of_traces(ids)
    if plan.parts:
        yield Piece(plan, so_far)


def spans_by_version(source: SpanSource, plan: ScanPlan) -> Counter[int]:
    """How many of the plan's rows each commit brought."""
    sizes = Counter[int]()
    for batch in source.scanner.batches(plan, [VERSION_COLUMN]):
        versions, counts = np.unique(batch[VERSION_COLUMN].to_numpy(), return_counts=True)
        sizes.update(dict(zip(versions.tolist(), counts.tolist(), strict=True)))
    return sizes


def _runs(sizes: Sequence[int]) -> list[slice]:
    """Runs of adjacent items that are no larger than a piece, unless one item is."""
    starts, held = list[int](), 0
    for index, size in enumerate(sizes):
        if not starts or held + size > PIECE_SPANS:
            starts.append(index)
            held = 0
        held += size
    return [slice(*edges) for edges in zip(starts, [*starts[1:], len(sizes)], strict=False)]
