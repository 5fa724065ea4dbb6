"""Committing decoded spans."""

import pyarrow as pa

from trace_platform.ingest.group_commit import GroupCommit
from trace_platform.settings.ingest import IngestSettings
from trace_platform.spans.time_index import TraceTimeIndex
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.parquet import writer
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import workload


class SpanAppender:
    """Writes decoded spans to `trace_spans`, and their times to the trace time index."""

    def __init__(
        self,
        catalog: Catalog,
        time_index: TraceTimeIndex,
        settings: IngestSettings,
        commits: GroupCommit,
    ) -> None:
        self.catalog, self.time_index, self.settings = catalog, time_index, settings
        self._commits = commits

    def append(self, spans: pa.Table) -> None:
        """One atomic commit. Bounds go first, so that they always cover what is committed."""
        if not len(spans):
            return
        store = self.catalog.store
        with workload("ingest"), metrics.INGEST_COMMIT_SECONDS.time():
            files = writer.encode(TRACE_SPANS, spans)
            paths = [file.staged.path for file in files]
            bounds = store.submit(lambda rows: self.time_index.record(rows, paths), spans)
            staged = writer.upload(store, TRACE_SPANS, files)
            bounds.result()
            self._commits.commit(self.catalog.handle(TRACE_SPANS), staged)
        metrics.INGEST_BATCH_SPANS.observe(len(spans))
