"""The services, operations and attribute keys that there are to search for."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, WindowQuery
from trace_platform.query.selection import Selection
from trace_platform.query.stats.series import require_few_rows
from trace_platform.query.stats.spans import SpanStats
from trace_platform.spans.canaries import users_files, without_canaries
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import OneOf, all_of
from trace_platform.storage.scan.plan import Part
from trace_platform.tables.attribute_arrays import attribute_lists
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES
from trace_platform.tables.trace_spans import TRACE_SPANS

_SAMPLED_FILES = 64
_SAMPLED_ROWS = 150_000


@dataclass(frozen=True, kw_only=True)
class Services(WindowQuery):
    """Each service with a span in the window, with its dashboard figures."""

    allow_stale: bool = False

    def data_version(self, view: QueryContext) -> Hashable:
        return self._stats().data_version(view)

    def run(self, view: QueryContext) -> Answer:
        answer = self._stats().run(view)
        metadata = {name: fact for name, fact in answer.metadata.items() if name != "step"}
        return Answer(answer.rows.drop_columns("time"), metadata)

    def _stats(self) -> SpanStats:
        return SpanStats(
            start=self.start, end=self.end, group_by=("service",), allow_stale=self.allow_stale
        )


@dataclass(frozen=True, kw_only=True)
class Operations(Services):
    """Each span name and kind, of one service or all. Names past the cap share a null row."""

    service: str | None = None

    def _stats(self) -> SpanStats:
        selection = Selection(service=() if self.service is None else (self.service,))
        return replace(super()._stats(), selection=selection, group_by=("operation", "kind"))


@dataclass(frozen=True, kw_only=True)
class AttributeKeys(WindowQuery):
    """Each key and its scope. Many spans outside the index are sampled, and the answer says so."""

    service: str | None = None

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        snapshot, window = view[TRACE_SPANS], self.within("start_time")
        service = [] if self.service is None else [OneOf("service_name", [self.service])]
        where = all_of([window, *service])
        listed, files = view.spans.counted_by_index(where, view.spans.index.keys)
        chosen = files[:: -(-len(files) // _SAMPLED_FILES) or 1]
        plan = whole = view.scanner.plan(
            snapshot, window, *service, *without_canaries(chosen), among=chosen
        )
        if whole.rows > _SAMPLED_ROWS:
            plan = replace(
                whole, parts=[_share(part, _SAMPLED_ROWS / whole.rows) for part in whole.parts]
            )
        found = {(row["key"], row["scope"]) for keys in listed for row in keys.to_pylist()}
        columns = [name for names in SCOPE_COLUMNS.values() for name in names]
        for spans in view.scanner.batches(plan, columns):
            for scope in SCOPES:
                for _, maps, _ in attribute_lists(spans, scope):
                    pairs = maps.cast(pa.list_(maps.type.field(0))).flatten()
                    found.update((key, scope) for key in pc.unique(pairs.field(0)).to_pylist())
        require_few_rows(len(found), view.settings)
        schema = pa.schema([("key", pa.string()), ("scope", pa.string())])
        rows = pa.Table.from_pylist([{"key": k, "scope": s} for k, s in sorted(found)], schema)
        sampled = len(chosen) < len(files) or plan.rows < whole.rows
        return Answer(rows, {"sampled": sampled, **self.window_metadata()})


def _share(part: Part, fraction: float) -> Part:
    return replace(part, groups=part.groups[: max(1, int(len(part.groups) * fraction))])


def extent(spans: Snapshot) -> dict[str, object]:
    """The times that the stored spans cover, to the millisecond, and their rows with repeats."""
    files = users_files(spans.files())
    ranges = [file.time_span(TRACE_SPANS) for file in files]
    dated = [each for each in ranges if each[1] >= times.DAY] or ranges
    first = times.from_micros(max(min(low for low, _ in dated), 0)) if dated else None
    last = times.from_micros(max(high for _, high in dated) + 1) if dated else None
    return {"first": first, "last": last, "spans": sum(file.rows or 0 for file in files)}
