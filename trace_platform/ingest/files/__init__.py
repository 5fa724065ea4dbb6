"""Trace files of every supported kind, read as a stream of OTLP requests."""

from trace_platform.ingest.files.records import (
    MAX_RECORD_BYTES,
    BrokenRecord,
    Item,
    Notice,
    Origin,
    Record,
)
from trace_platform.ingest.files.sources import Progress, read_traces

__all__ = [
    "MAX_RECORD_BYTES",
    "BrokenRecord",
    "Item",
    "Notice",
    "Origin",
    "Progress",
    "Record",
    "read_traces",
]
