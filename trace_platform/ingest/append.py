"""Committing decoded spans."""

import pyarrow as pa

from trace_platform.lake import writer
from trace_platform.lake.handle import Change
from trace_platform.lake.lake import Lake
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import workload


def append_spans(lake: Lake, spans: pa.Table) -> None:
    """One atomic commit. Bounds go first, so that they always cover what is committed."""
    if not len(spans):
        return
    with workload("ingest"), metrics.INGEST_COMMIT_SECONDS.time():
        files = writer.encode(TRACE_SPANS, spans)
        paths = [file.staged.path for file in files]
        bounds = lake.store.submit(lambda rows: lake.locator.record(rows, paths), spans)
        staged = writer.upload(lake.store, TRACE_SPANS, files)
        bounds.result()
        lake.handle(TRACE_SPANS).commit(Change(operation="WRITE", add=staged))
    metrics.INGEST_BATCH_SPANS.observe(len(spans))
