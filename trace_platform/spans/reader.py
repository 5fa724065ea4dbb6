"""The one way to ask for spans."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from trace_platform.spans.canaries import without_canaries
from trace_platform.spans.reading import plan_traces, read_distinct
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.attributes import attribute_column
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    ATTRIBUTE_VALUE,
    AttributeColumn,
    Expression,
    conjuncts,
)
from trace_platform.storage.scan.plan import Part, ScanPlan, prune_files
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS
from trace_platform.tables.trace_spans import TRACE_SPANS


class SpanReader:
    """Answers one query's questions about spans, reading as little as it can."""

    def __init__(self, source: SpanSource, snapshot: Snapshot) -> None:
        self._source, self._scanner, self._snapshot = source, source.scanner, snapshot

    def matching(
        self,
        where: Expression,
        columns: Sequence[str],
        attributes: Sequence[AttributeColumn] = (),
        *,
        distinct: bool = True,
        canaries: bool = False,
        among: Iterable[DataFile] | None = None,
    ) -> Iterator[pa.Table]:
        """Exactly the spans that pass, in bounded batches. A caller may stop early.

        Without `distinct`, a span that was sent again may come again.
        """
        plan = self._plan(where, among, canaries=canaries)
        needed = _needed(columns, attributes)
        batches = self._distinct(plan, needed) if distinct else self._scanner.batches(plan, needed)
        return (_shaped(spans, columns, attributes) for spans in batches if len(spans))

    def of_traces(
        self,
        trace_ids: Iterable[str],
        columns: Sequence[str],
        attributes: Sequence[AttributeColumn] = (),
        *,
        where: Expression = ALWAYS,
        near: tuple[int, int] | None = None,
    ) -> Iterator[pa.Table]:
        """The spans of these traces that pass, each once. No trace is split between batches.

        `near` is a time range, in microseconds, in which each trace is known to have a span.
        """
        if not (ids := sorted(set(trace_ids))):
            return
        bounds = self._source.time_index
        if near:
            location = bounds.locate_near(self._snapshot, ids, *near)
        else:
            location = bounds.locate(self._snapshot, ids, deep=True)
        plan = plan_traces(self._scanner, self._snapshot, ids, location, *conjuncts(where))
        if len(spans := read_distinct(self._scanner, plan, _needed(columns, attributes))):
            yield _shaped(spans, columns, attributes)

    def estimate(self, where: Expression) -> int:
        """An upper bound on the spans that pass, for choosing the most selective condition."""
        return self._plan(where, None, canaries=False).rows

    def _plan(
        self, where: Expression, among: Iterable[DataFile] | None, *, canaries: bool
    ) -> ScanPlan:
        filters = [*conjuncts(where)]
        files = prune_files(self._snapshot, filters, among)
        hidden = [] if canaries else without_canaries(files)
        return self._scanner.plan(self._snapshot, *filters, *hidden, among=files)

    def _distinct(self, plan: ScanPlan, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Copies of a span start at the same time, so only files that overlap are read together."""
        together: list[Part] = []
        earliest = 0
        for part in sorted(plan.parts, key=lambda part: -part.file.time_span(TRACE_SPANS)[1]):
            first, last = part.file.time_span(TRACE_SPANS)
            if together and last < earliest:
                yield read_distinct(self._scanner, replace(plan, parts=together), columns)
                together = []
            earliest = min(earliest, first) if together else first
            together.append(part)
        if together:
            yield read_distinct(self._scanner, replace(plan, parts=together), columns)


def batch_schema(columns: Sequence[str], attributes: Sequence[AttributeColumn] = ()) -> pa.Schema:
    """Of the batches that a `SpanReader` gives."""
    fields = [TRACE_SPANS.schema.field(name).remove_metadata() for name in columns]
    return pa.schema([*fields, *(pa.field(each.name, ATTRIBUTE_VALUE) for each in attributes)])


def _needed(columns: Sequence[str], attributes: Sequence[AttributeColumn]) -> list[str]:
    maps = (name for each in attributes for scope in each.scopes for name in SCOPE_COLUMNS[scope])
    return [*dict.fromkeys([*columns, *maps])] or ["start_time"]


def _shaped(
    spans: pa.Table, columns: Sequence[str], attributes: Sequence[AttributeColumn]
) -> pa.Table:
    shaped = spans.select(columns)
    for each in attributes:
        shaped = shaped.append_column(each.name, attribute_column(spans, each))
    return shaped
