"""The parts that it takes to read spans."""

from dataclasses import dataclass

from trace_platform.settings import Settings
from trace_platform.spans.time_index import TraceTimeIndex
from trace_platform.storage.scan.scanner import Scanner


@dataclass(frozen=True)
class SpanSource:
    """What lookups, queries and deriving read spans with. It can write nothing."""

    scanner: Scanner
    time_index: TraceTimeIndex
    settings: Settings
