"""The service graph: who calls whom, how often, and how well."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.rollups import MEASURES, add_by, negated, statistics, with_columns
from trace_platform.derive.tables.peers import letters
from trace_platform.derive.tables.service_edges import EDGES, SELECTED, calls, roll_up_calls
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.planner.grains import GrainCover
from trace_platform.query.planner.provenance import unlinked_facts
from trace_platform.query.planner.segments import Reason
from trace_platform.query.stats.edge_traces import traces_query
from trace_platform.query.stats.series import SeriesQuery, add_all, require_few_rows
from trace_platform.settings import Settings
from trace_platform.storage.scan.evaluation import filtered, matches
from trace_platform.storage.scan.expressions import Between, any_of, columns_of
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.service_edges import ENDS, NAMED_SERVICE, ONE_ENDED, UNLINKED
from trace_platform.time_ranges import Range, without
from trace_platform.times import MINUTE

_EDGE = ("source", "target", "source_kind", "target_kind")
_KEYS = pa.schema([("time", TIMESTAMP), *((name, pa.string()) for name in _EDGE)])
_IN_ROLLUPS = "deployment_environment"


@dataclass(frozen=True, kw_only=True)
class ServiceGraph(SeriesQuery):
    """The calls that start within the window.

    `service` keeps the edges that have it at either end. The other filters keep a call if its
    calling span, or its called span, passes them all.
    """

    def data_version(self, view: QueryContext) -> Hashable:
        edges = DerivedTableReader(view, EDGES, allow_stale=self.allow_stale)
        return edges.data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        if self.group_by:
            raise InvalidInputError("The graph is grouped by its edges, and takes no group_by.")
        reader = _CallReader(self, view)
        rows = add_all(reader.rollups(), _KEYS)
        unlinked = pc.sum(rows["count"].filter(rows["source"].is_null())).as_py()
        rows = _with_peers_recognised(rows.filter(rows["source"].is_valid()))
        if services := self.selection.service:
            at_an_end = (pc.is_in(rows[end], pa.array(services)) for end in ("source", "target"))
            rows = rows.filter(pc.or_(*at_an_end))
        require_few_rows(len(rows), view.settings)
        rows = rows.sort_by([(name, "ascending") for name in _KEYS.names])
        edges = statistics(rows, self.percentiles).rename_columns({"count": "calls"})
        query_for = functools.cache(traces_query)
        queries = [query_for(**edge) for edge in edges.select(_EDGE).to_pylist()]
        edges = edges.append_column("query", pa.array(queries, pa.string()))
        metadata = reader.edges.metadata() | unlinked_facts(unlinked or 0)
        return self.answer(edges if self.width else edges.drop_columns("time"), metadata)


class _CallReader:
    """Reads one query's calls: from `service_edges` where that suffices, and else from spans."""

    def __init__(self, query: ServiceGraph, view: QueryContext) -> None:
        self._query, self._view = query, view
        self.edges = DerivedTableReader(view, EDGES, allow_stale=query.allow_stale)
        selection = replace(query.selection, service=())
        self._condition = selection.of_one_span(view.settings.entity_attributes)

    def rollups(self) -> Iterator[pa.Table]:
        """Rows that add up to the answer."""
        edges, window = self.edges, self._query.window
        if set(columns_of(self._condition)) - {_IN_ROLLUPS}:
            yield from self._from_spans([window], "filter")
            return
        if (self._query.width or 0) % MINUTE:
            yield from self._from_spans([window], "step")
            return
        pending = edges.pending(*window)
        if pending and edges.is_cheaper_from_spans(pending, *window):
            yield from self._from_spans([window], "not_derived")
            return
        erased = edges.erased(*window)
        cover = GrainCover.of(without([window], erased), self._query.width)
        columns = ["time", *ENDS, *MEASURES.names]
        stored = edges.stored(*cover.filters("", ONE_ENDED, UNLINKED), columns=columns)
        edges.relies_on_stored(cover.rolled_up)
        if pending and (unsealed := without(cover.rolled_up, edges.sealed(*window))):
            edges.fall_back("not_derived")
            yield from self._corrections(pending, unsealed)
        yield from self._from_spans(erased, "erased")
        yield from self._from_spans(cover.ragged, "ragged_edge")
        for rows in stored:
            ends = (
                rows.select([f"{end}_environment"]).rename_columns([_IN_ROLLUPS])
                for end in ("source", "target")
            )
            rows = rows.filter(pc.or_(*(matches(end, self._condition) for end in ends)))
            # Rows of format 1 have no kinds, since every end was then a service.
            kinds = {name: rows[name].fill_null("service") for name in _EDGE[2:]}
            yield with_columns(rows, time=self._query.buckets(rows["time"]), **kinds)

    def _from_spans(self, ranges: Sequence[Range], reason: Reason) -> Iterator[pa.Table]:
        for start, end in ranges:
            spans = self.edges.everything(start, end, reason)
            for revision in self._deriver([(start, end)]).revisions(spans):
                yield from revision.rows

    def _corrections(self, pending: NewSpans, ranges: Sequence[Range]) -> Iterator[pa.Table]:
        """What the traces that pending spans touch count now, less what they counted before."""
        for revision in self._deriver(ranges).revisions(pending):
            yield from revision.rows
            if len(outdated := revision.outdated()):
                yield negated(outdated)

    def _deriver(self, ranges: Sequence[Range]) -> Deriver:
        """Works out the selected calls within these times, by the query's own time buckets."""
        within = any_of(Between("start_time", start, end) for start, end in ranges)

        def abridge(spans: pa.Table, settings: Settings) -> pa.Table:
            selected = matches(spans, self._condition)
            only_for_filters = set(columns_of(self._condition)) - set(EDGES.columns)
            spans = EDGES.abridge(spans.drop_columns([*only_for_filters]), settings)
            return spans.append_column(SELECTED, selected)

        def compute(spans: pa.Table, _: Settings) -> pa.Table:
            if not len(called := filtered(calls(spans), [within])):
                return EDGES.table.file_schema.empty_table()
            rows = roll_up_calls(called, self._query.buckets(called["start_time"]))
            return with_columns(rows, grain=pa.repeat("", len(rows)))

        columns = (*EDGES.columns, *columns_of(self._condition))
        derivation = Derivation(
            table=EDGES.table, columns=columns, compute=compute, abridge=abridge
        )
        return Deriver(self._view.source, derivation)


def _with_peers_recognised(rows: pa.Table) -> pa.Table:
    """Joins each peer to the traced service that has its name, but for case and hyphens.

    A client calls `cart-service` by its host's name, while its own spans say `CartService`.
    """
    edges = rows.select(_EDGE).to_pylist()
    ends = ((edge[end], edge[f"{end}_kind"]) for edge in edges for end in ("source", "target"))
    services = {name for name, kind in ends if kind == "service" and name is not None}
    by_letters = {letters(name): name for name in sorted(services)}
    for edge in edges:
        name, kind = edge["target"], edge["target_kind"]
        if kind in (NAMED_SERVICE, "external"):
            service = name if name in services else by_letters.get(letters(name))
            if service or kind == NAMED_SERVICE:
                edge.update(target=service or name, target_kind="service")
    targets = {name: pa.array([edge[name] for edge in edges], pa.string()) for name in _EDGE}
    return add_by(with_columns(rows, **targets), _KEYS.names)
