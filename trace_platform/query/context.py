"""The snapshots that one query reads."""

from functools import cached_property

from trace_platform.query.thinned import ThinnedDates
from trace_platform.spans.reader import SpanReader
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS


class QueryContext:
    """What one query reads: every table as it was at one moment, and the means to scan them.

    A cache key and its answer come from the same context, and so see the same data.
    """

    def __init__(self, catalog: Catalog, source: SpanSource) -> None:
        self.catalog, self.source = catalog, source
        self.scanner, self.settings = source.scanner, source.settings
        self._snapshots = dict(catalog.snapshots)

    def __getitem__(self, table: Table | str) -> Snapshot:
        name = table if isinstance(table, str) else table.name
        if name not in self._snapshots:  # A dataset that was opened since.
            self._snapshots[name] = self.catalog.snapshot(name)
        return self._snapshots[name]

    @cached_property
    def thinned(self) -> ThinnedDates:
        return ThinnedDates(self[TRACE_SPANS])

    @cached_property
    def spans(self) -> SpanReader:
        return SpanReader(self.source, self[TRACE_SPANS], self._snapshots.get(ATTRIBUTE_INDEX.name))
