"""Deciding which traces match: from their summaries where those tell, and else from their spans."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.lake.filters import Between, MayContain
from trace_platform.lake.locator import Location
from trace_platform.lake.plan import prune_files
from trace_platform.lake.spans import plan_traces
from trace_platform.lake.view import View
from trace_platform.query.conditions import (
    And,
    Condition,
    Entity,
    Field,
    Leaf,
    evaluate,
    leaves,
    required,
)
from trace_platform.query.matching import bloom_probe, columns_of, holds, matches
from trace_platform.query.selection import Match, Selection
from trace_platform.tables.trace_spans import STATUS_ERROR, TRACE_SPANS
from trace_platform.telemetry.profile import stage

_TRIED_BY_SPANS, _TRIED_BY_SUMMARIES = 2000, 8000
_FAILED = Field("status_code", "=", STATUS_ERROR)
_TIMELESS = Between("start_time", 0, 1)
"""Spans sent without a time, which lie outside their trace's range."""


class Sieve:
    def __init__(self, view: View, selection: Selection, match: Match, *more: Condition) -> None:
        self._view, self._keys = view, view.settings.entity_attributes
        self._by_trace = match == "trace"
        self._of_trace = selection.durations() if self._by_trace else And(())
        of_spans = selection.condition() if self._by_trace else selection.of_one_span()
        self._condition = And((*of_spans.operands, *more))
        self._leaves = list(leaves(self._condition))
        # With one test, "on one span" and "anywhere" mean the same.
        self._by_trace |= len(self._leaves) == len(list(required(self._condition))) <= 1
        self._open = [leaf for leaf in self._leaves if not (self._by_trace and _column_for(leaf))]

    @property
    def columns(self) -> set[str]:
        """Of `trace_summaries`, for `keep`."""
        columns = {name for leaf in self._leaves if (name := _column_for(leaf))}
        return (
            columns
            | {"duration_ns"}
            | ({"trace_id", "start_time", "last_start_time"} if self._open else set())
        )

    @property
    def worth_trying(self) -> int:
        """How many traces cost little more to sift than a few do."""
        if self._open:
            return _TRIED_BY_SPANS
        return _TRIED_BY_SUMMARIES if self._leaves or self._of_trace.operands else 0

    def probes(self) -> list[tuple[Leaf, MayContain]]:
        """Equalities that some span of every matching trace must pass."""
        return [(leaf, p) for leaf in required(self._condition) if (p := bloom_probe([leaf]))]

    def keep(self, summaries: pa.Table) -> pa.Table:
        """The traces that match, in the order given."""
        if not len(summaries) or not (self._leaves or self._of_trace.operands):
            return summaries
        with stage("execute"):
            verdict = pc.and_kleene(
                matches(summaries, self._of_trace, ()),
                evaluate(
                    self._condition, lambda leaf: self._known(summaries, leaf), len(summaries)
                ),
            )
            keep = verdict.fill_null(False).to_numpy(zero_copy_only=False).copy()
            unknown = pc.indices_nonzero(verdict.is_null()).to_numpy()
        if len(unknown):
            keep[unknown] = self._from_spans(summaries.take(unknown))
        return summaries.filter(keep)

    def _known(self, summaries: pa.Table, leaf: Leaf) -> pa.Array:
        """A leaf's value for each trace, or null where only the spans can tell."""
        name = _column_for(leaf)
        if name is None:
            return pa.nulls(len(summaries), pa.bool_())
        values = summaries[name].combine_chunks()
        if name == "error_count":
            anywhere = pc.greater(values, 0)
        else:
            wanted = leaf.id if isinstance(leaf, Entity) else leaf.value
            mask = np.zeros(len(values), dtype=bool)
            owners = pc.list_parent_indices(values).filter(pc.equal(values.flatten(), wanted))
            mask[owners.to_numpy()] = True
            anywhere = pa.array(mask)
        return anywhere if self._by_trace else pc.if_else(anywhere, None, False)

    def _from_spans(self, summaries: pa.Table) -> np.ndarray:
        reader, snapshot = self._view.reader, self._view[TRACE_SPANS]
        ids = summaries["trace_id"].combine_chunks()
        if self._by_trace:
            probes = [probe] if (probe := bloom_probe(self._open)) else []
        else:
            probes = [probe for _, probe in self.probes()]
        names = ids.to_pylist()
        plan = plan_traces(reader, snapshot, names, self._location(summaries, names), *probes)
        batches = reader.batches(plan, ["trace_id", *columns_of(self._open)])
        tests: Sequence[Condition] = self._open if self._by_trace else [self._condition]
        found = self._anywhere(batches, ids, tests)
        if not self._by_trace:
            return found[0]
        by_leaf = {id(leaf): pa.array(mask) for leaf, mask in zip(self._open, found, strict=True)}

        def value(leaf: Leaf) -> pa.Array:
            return by_leaf[id(leaf)] if id(leaf) in by_leaf else self._known(summaries, leaf)

        return np.asarray(evaluate(self._condition, value, len(ids)).to_numpy(zero_copy_only=False))

    def _anywhere(
        self, batches: Iterable[pa.Table], ids: pa.Array, tests: Sequence[Condition]
    ) -> list[np.ndarray]:
        """For each test, which of the traces have a span that passes it."""
        found = [np.zeros(len(ids), dtype=bool) for _ in tests]
        for spans in batches:
            with stage("execute"):
                for test, mask in zip(tests, found, strict=True):
                    if len(passed := spans["trace_id"].filter(matches(spans, test, self._keys))):
                        mask[pc.index_in(passed, ids).to_numpy()] = True
        return found

    def _location(self, summaries: pa.Table, ids: Sequence[str]) -> Location:
        """Summaries bound their traces in time, so Postgres need not be asked."""
        snapshot = self._view[TRACE_SPANS]
        with stage("plan"):
            first, last = (
                summaries[n].cast(pa.int64()).to_numpy() for n in ("start_time", "last_start_time")
            )
            candidates = dict.fromkeys(prune_files(snapshot, [_TIMELESS]), ids)
            window = Between("start_time", int(first.min()), int(last.max()) + 1)
            for file in prune_files(snapshot, [window]):
                low, high = file.time_span(TRACE_SPANS)
                if len(near := np.flatnonzero((first <= high) & (last >= low))):
                    candidates.setdefault(file, [ids[index] for index in near.tolist()])
        return Location(candidates, fallback=False)


def traces_with(
    view: View, leaf: Leaf, probe: MayContain, start: int, end: int, most_rows: int
) -> list[str] | None:
    """The traces with a span in the window that passes, or None if that is not rare enough."""
    snapshot = view[TRACE_SPANS]
    files = {
        *prune_files(snapshot, [Between("start_time", start, end)]),
        *prune_files(snapshot, [_TIMELESS]),
    }
    plan = view.reader.plan(snapshot, probe, among=files)
    if plan.rows > most_rows:
        return None
    ids: set[str] = set()
    for spans in view.reader.batches(plan, ["trace_id", *columns_of([leaf])]):
        with stage("execute"):
            ids.update(spans["trace_id"].filter(holds(spans, leaf, ())).unique().to_pylist())
    return sorted(ids)


def _column_for(leaf: Leaf) -> str | None:
    """The summary's column that says whether a leaf holds anywhere in the trace."""
    if isinstance(leaf, Entity):
        return "entity_ids"
    if isinstance(leaf, Field) and (leaf.column, leaf.operator) == ("service_name", "="):
        return "services"
    return "error_count" if leaf == _FAILED else None
