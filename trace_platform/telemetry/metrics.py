"""The process's Prometheus metrics. No label takes its values from a request."""

from collections.abc import Iterable, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_P = "trace_platform_"

QUERY_SECONDS = Histogram(_P + "query_seconds", "Whole queries.", ["workload"], buckets=_SECONDS)
STAGE_SECONDS = Histogram(
    _P + "query_stage_seconds", "A query's time by stage.", ["workload", "stage"], buckets=_SECONDS
)
LOOKUPS = Counter(_P + "lookups", "Trace lookups by outcome.", ["outcome"])
ROLLUP_FALLBACKS = Counter(
    _P + "rollup_fallbacks", "Queries that read spans in place of derived rows.", ["reason"]
)
QUERIES_REFUSED = Counter(_P + "queries_refused", "Queries stopped by a cap.", ["cap"])

_STORE = ["operation", "table", "workload"]
STORE_REQUESTS = Counter(_P + "store_requests", "Requests to the object store.", _STORE)
STORE_ERRORS = Counter(_P + "store_errors", "Requests that failed after their retries.", _STORE)
STORE_BYTES = Counter(_P + "store_bytes", "Bytes read and written.", _STORE)
STORE_SECONDS = Histogram(_P + "store_seconds", "A request's latency.", _STORE, buckets=_SECONDS)

CACHE_EVENTS = Counter(
    _P + "cache_events", "Hits, misses, evictions and so on.", ["cache", "event"]
)
CACHE_BYTES = Gauge(_P + "cache_bytes", "Bytes held.", ["cache"])

REFRESHES = Counter(_P + "snapshot_refreshes", "Reads of a Delta log, by who asked.", ["origin"])
REFRESH_SECONDS = Histogram(
    _P + "snapshot_refresh_seconds", "Time to read new commits.", ["origin"], buckets=_SECONDS
)
COMMIT_CONFLICTS = Counter(_P + "commit_conflicts", "Commits that lost a race.", ["table"])
TABLE_VERSION = Gauge(_P + "table_version", "The Delta version that this process reads.", ["table"])
POSTGRES_UP = Gauge(_P + "postgres_up", "Whether the last attempt to reach Postgres succeeded.")

INGEST_SPANS = Counter(_P + "ingest_spans", "Spans accepted and rejected.", ["outcome"])
INGEST_REFUSED = Counter(_P + "ingest_refused", "Requests told to retry.", ["reason"])
INGEST_BATCH_SPANS = Histogram(
    _P + "ingest_batch_spans", "Spans in one commit.", buckets=[4**power for power in range(11)]
)
INGEST_COMMIT_SECONDS = Histogram(
    _P + "ingest_commit_seconds", "From a decoded batch to its commit.", buckets=_SECONDS
)
INGEST_WAITING_BYTES = Gauge(_P + "ingest_waiting_bytes", "Bytes of requests not yet answered.")

# An alert on a series that does not exist yet cannot fire, so these start at zero.
for _metric, _values in (
    (REFRESHES, ("background", "commit", "maintenance", "request")),
    (LOOKUPS, ("fast_path", "fallback", "miss")),
    (INGEST_SPANS, ("accepted", "rejected")),
    (INGEST_REFUSED, ("overloaded", "unavailable")),
):
    for _value in _values:
        _metric.labels(_value)


def table_label(name: str) -> str:
    """Users name their datasets, so those share one label."""
    return name.split("/", 1)[0]


_NOT_ADDED = ("table_version", "postgres_up", "_created", "_info", "start_time_seconds", "max_fds")
"""How the names end of figures that mean nothing as a sum. A server gives its workers' least."""


def collect() -> list[Metric]:
    """This process's metrics as they are now."""
    return list(REGISTRY.collect())


class Combined(Collector):
    """The metrics of a server's worker processes, as those of one server."""

    def __init__(self, by_worker: Sequence[Sequence[Metric]]) -> None:
        self._by_worker = by_worker

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        samples: dict[str, dict[object, Sample]] = {}
        for family in (family for some in self._by_worker for family in some):
            families.setdefault(family.name, family)
            known = samples.setdefault(family.name, {})
            for sample in family.samples:
                if earlier := known.get(key := (sample.name, *sample.labels.items())):
                    values = [earlier.value, sample.value]
                    value = min(values) if sample.name.endswith(_NOT_ADDED) else sum(values)
                    sample = sample._replace(value=value)
                known[key] = sample
        for name, family in families.items():
            family.samples = list(samples[name].values())
        return families.values()
