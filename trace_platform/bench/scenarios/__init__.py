"""One function a scenario. Each yields its rows, named for it."""

from collections.abc import Callable, Iterator

from trace_platform.bench.results import Measurement
from trace_platform.bench.scenarios import (
    compaction,
    history,
    incident,
    ingest,
    live,
    llm,
    lookups,
    mixed,
    queries,
)
from trace_platform.bench.scenarios.context import Context

SCENARIOS: dict[str, Callable[[Context], Iterator[Measurement]]] = {
    "lookup_cold": lookups.lookup_cold,
    "warmup": lookups.warmup,
    "lookup_repeated": lookups.lookup_repeated,
    "lookup_fallback": lookups.lookup_fallback,
    "lookup_warm": lookups.lookup_warm,
    "lookup_miss": lookups.lookup_miss,
    "dashboard_service": queries.dashboard_service,
    "dashboard_all": queries.dashboard_all,
    "search": queries.search,
    "dashboard_late_span": live.dashboard_late_span,
    "lookup_concurrent": lookups.lookup_concurrent,
    "workers": lookups.workers,
    "dashboard_live": live.dashboard_live,
    "mixed_load": mixed.mixed_load,
    "small_files": compaction.compaction,
    "lookup_under_load": compaction.compaction,
    "compacted": compaction.compaction,
    "questions": incident.questions,
    "llm": llm.llm,
    "history": history.history,
    "commit_rate": history.commit_rate,
    "ingest": ingest.ingest,
    "ingest_four_writers": ingest.ingest_four_writers,
}
"""In the order of a run, which starts few servers, and finishes with the main lake first."""
