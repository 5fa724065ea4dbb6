"""ClickHouse MergeTree on local disk, laid out as by the OpenTelemetry Collector's exporter.

Types, codecs, sort key, partitions and skipping indexes are the exporter's, so the figures are
those that its users get. Only the names are ours.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from trace_platform import times
from trace_platform.bench.peers.clickhouse import LEVELS, Session, between, text
from trace_platform.bench.peers.engine import PeerEngine
from trace_platform.bench.peers.layouts import gathered
from trace_platform.bench.sampling import Timing, timed
from trace_platform.workloads.llm import LlmTraffic, attribute_fact
from trace_platform.workloads.llm_costs import CostTraffic
from trace_platform.workloads.llm_usage import Usage
from trace_platform.workloads.recording import spans_of
from trace_platform.workloads.truth import PAGE, ExpectedSearch, Probe, SpanFacts, Truth
from trace_platform.workloads.workload import Workload

_WORD = "LowCardinality(String)"
_PAIRS = f"Map({_WORD}, String)"
_NANOS = "(toUnixTimestamp64Micro(start_time) * 1000 + start_time_nanos)"
_KINDS = "['Unspecified', 'Internal', 'Server', 'Client', 'Producer', 'Consumer']"
_SAME = {
    **dict.fromkeys(["trace_id", "span_id", "parent_span_id", "trace_state"], "String"),
    **dict.fromkeys(["scope_name", "scope_version", "status_message"], "String"),
    **dict.fromkeys(["span_name", "service_name"], _WORD),
    **dict.fromkeys(["resource_attributes", "attributes"], _PAIRS),
    "duration_ns": "UInt64",
}
# Each column's type, and how it comes from a row of `trace_spans`.
_COLUMNS = {
    "started": ("DateTime64(9)", f"fromUnixTimestamp64Nano({_NANOS})"),
    **{name: (kind, name) for name, kind in _SAME.items()},
    "kind": (_WORD, f"{_KINDS}[span_kind + 1]"),
    "status": (_WORD, "['Unset', 'Ok', 'Error'][status_code + 1]"),
    "event.time": (
        "Array(DateTime64(9))",
        f"arrayMap(e -> fromUnixTimestamp64Nano({_NANOS} + e.offset_ns), events)",
    ),
    "event.name": (f"Array({_WORD})", "arrayMap(e -> e.name, events)"),
    "event.attributes": (f"Array({_PAIRS})", "arrayMap(e -> e.attributes, events)"),
    **{
        f"link.{name}": ("Array(String)", f"arrayMap(l -> l.{name}, links)")
        for name in ("trace_id", "span_id", "trace_state")
    },
    "link.attributes": (f"Array({_PAIRS})", "arrayMap(l -> l.attributes, links)"),
}
_INDEXES = {
    "trace_id": "bloom_filter(0.001)",
    **{
        f"{part}({column})": "bloom_filter(0.01)"
        for column in ("resource_attributes", "attributes")
        for part in ("mapKeys", "mapValues")
    },
    "duration_ns": "minmax",
}
_INSERT_ROWS = 200_000


class MergeTree(PeerEngine):
    """Loads the spans into ClickHouse's own tables on local disk, and answers from those."""

    name = "ClickHouse"
    layout = "local MergeTree"

    def open(self, place: str) -> None:
        self._folder, self._session = place, Session(place)

    def load(self, place: str, workload: Workload) -> None:
        self._load(place, gathered(workload.arrivals(), _INSERT_ROWS))

    def load_calls(self, place: str, traffic: LlmTraffic | CostTraffic) -> None:
        self._load(place, (spans_of([request]) for request in traffic.requests()))

    def _load(self, place: str, inserts: Iterable[pa.Table]) -> None:
        """Fully merged, as an idle server would leave it."""
        self.open(place)
        self._create()
        self._session.execute(
            """
            CREATE TABLE trace_times (
                trace_id String CODEC(ZSTD(1)),
                first DateTime CODEC(Delta, ZSTD(1)),
                last DateTime CODEC(Delta, ZSTD(1)),
                INDEX ids trace_id TYPE bloom_filter(0.01) GRANULARITY 1
            ) ENGINE = MergeTree PARTITION BY toDate(first) ORDER BY (trace_id, first);
            CREATE MATERIALIZED VIEW note_times TO trace_times AS
            SELECT trace_id, toDateTime(min(started)) AS first, toDateTime(max(started)) AS last
            FROM spans GROUP BY trace_id
            """
        )
        for spans in inserts:
            self._insert("spans", spans)
        self._merge("spans", "trace_times")
        self._session.close()

    def bytes_for(self, recording: Sequence[bytes]) -> int:
        """On disk with its indexes, but without the table of trace times."""
        self._create()
        self._insert("spans", spans_of(recording))
        self._merge("spans")
        parts = (
            "SELECT sum(bytes_on_disk) AS size FROM system.parts WHERE active AND table = 'spans'"
        )
        return int(self._session.rows(parts)["size"][0].as_py())

    def time_insert(self, requests: Sequence[bytes]) -> tuple[Timing, float, int]:
        """The time, CPU seconds and rows of one insert from ClickHouse's own memory.

        Merges, and the table of trace times, are left out.
        """
        self._create()
        self._session.execute(
            f"CREATE TABLE decoded ({_columns(codecs=False)}) ENGINE = Memory; "
            "SYSTEM STOP MERGES spans"
        )
        self._insert("decoded", spans_of(requests))
        before = time.process_time()
        timing, _ = timed(lambda: self._session.execute("INSERT INTO spans SELECT * FROM decoded"))
        used = time.process_time() - before
        return timing, used, self._session.rows("SELECT count() AS n FROM spans")["n"][0].as_py()

    def trace(self, trace_id: str) -> pa.Table:
        mine = f"trace_id = {text(trace_id)}"
        return self._session.rows(
            f"""
            WITH (SELECT (min(first), max(last) + 1) FROM trace_times WHERE {mine}) AS bounds
            SELECT * FROM spans WHERE {mine} AND started >= bounds.1 AND started < bounds.2
            """
        )

    def facts(self, spans: pa.Table) -> Iterable[SpanFacts]:
        return _facts(spans, lambda key, _: key)

    def time_whole_lookup(self, probe: Probe) -> Timing:
        """Of a probe that covers the attributes' values too."""
        timing, spans = timed(lambda: self.trace(probe.trace_id))
        probe.check(_facts(spans, attribute_fact))
        return timing

    def time_usage(self, usage: Usage) -> Timing:
        """Calls, errors and tokens by model. Unlike the product, it works out no cost."""
        query = f"""
            SELECT intDiv(toUnixTimestamp64Micro(started), {usage.step}) * {usage.step} AS time,
                   attributes['gen_ai.request.model'] AS model,
                   count() AS calls, countIf(status = 'Error') AS errors,
                   sum(toInt64OrZero(attributes['gen_ai.usage.input_tokens'])) AS input_tokens,
                   sum(toInt64OrZero(attributes['gen_ai.usage.output_tokens'])) AS output_tokens
            FROM spans WHERE {between("started", usage.start, usage.end)} AND span_name = 'chat'
            GROUP BY time, model
            """
        timing, rows = timed(lambda: self._session.rows(query))
        usage.check(rows.to_pylist())
        return timing

    def buckets(self, start: int, end: int, step: int, service: str | None) -> pa.Table:
        rounded = "toStartOfHour" if step == times.HOUR else "toStartOfMinute"
        return self._session.rows(
            f"""
            SELECT toInt64({rounded}(started)) * {times.SECOND} AS bucket, count() AS spans,
                   countIf(status = 'Error') AS errors, avg(duration_ns) AS mean,
                   quantiles({LEVELS})(duration_ns) AS percentiles
            FROM spans
            WHERE {between("started", start, end)}
                  {"" if service is None else f"AND service_name = {text(service)}"}
            GROUP BY {rounded}(started)
            """
        )

    def time_search(self, truth: Truth, search: ExpectedSearch) -> Timing:
        """Only the ids, by the newest matching span: less than the product's answer holds."""
        key, value = text(search.key), text(search.value)
        conditions = {
            "newest": "1",
            "service": f"service_name = {value}",
            "errors": "status = 'Error'",
        }
        condition = conditions.get(search.kind, f"attributes[{key}] = {value}")
        window = between("started", truth.start, truth.end)

        def page() -> list[str]:
            # A plain top-N is quicker than a GROUP BY, and nearly always enough.
            limit = 50 * PAGE
            while True:
                spans = self._session.rows(
                    f"SELECT trace_id FROM spans WHERE {window} AND {condition} "
                    f"ORDER BY started DESC LIMIT {limit}"
                )
                ids = [*dict.fromkeys(spans["trace_id"].to_pylist())] if len(spans) else []
                if len(ids) >= PAGE or len(spans) < limit:
                    return ids[:PAGE]
                limit *= 10

        timing, ids = timed(page)
        search.check(ids, by_span=True)
        return timing

    def _create(self) -> None:
        indexes = (
            f"INDEX index_{number} {expression} TYPE {kind} GRANULARITY 1"
            for number, (expression, kind) in enumerate(_INDEXES.items())
        )
        self._session.execute(
            f"""
            DROP TABLE IF EXISTS spans SYNC;
            CREATE TABLE spans ({_columns(codecs=True)}, {", ".join(indexes)}) ENGINE = MergeTree
            PARTITION BY toDate(started) ORDER BY (service_name, span_name, toDateTime(started))
            SETTINGS old_parts_lifetime = 0
            """
        )

    def _insert(self, table: str, spans: pa.Table) -> None:
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            with pa.ipc.new_stream(file.name, spans.schema) as stream:
                stream.write_table(spans)
            sources = ", ".join(source for _, source in _COLUMNS.values())
            self._session.execute(
                f"INSERT INTO {table} SELECT {sources} FROM file({text(file.name)}, ArrowStream) "
                "SETTINGS schema_inference_make_columns_nullable = 0, "
                "max_partitions_per_insert_block = 0"
            )

    def _merge(self, *tables: str) -> None:
        for table in tables:
            self._session.execute(
                f"OPTIMIZE TABLE {table} FINAL SETTINGS optimize_skip_merged_partitions = 1"
            )


def _facts(spans: pa.Table, fact: Callable[[str, str], str]) -> Iterator[SpanFacts]:
    if not len(spans):
        return
    starts = spans["started"].cast(pa.int64()).to_pylist()
    rows = spans.select(["span_id", "duration_ns", "span_name", "attributes"]).to_pylist()
    for start, row in zip(starts, rows, strict=True):
        attributes = [fact(key, value) for key, value in row["attributes"]]
        yield row["span_id"], start, row["duration_ns"], row["span_name"], attributes


def _columns(*, codecs: bool) -> str:
    def codec(name: str) -> str:
        return " CODEC(Delta, ZSTD(1))" if name == "started" else " CODEC(ZSTD(1))"

    return ", ".join(
        f"`{name}` {kind}{codec(name) if codecs else ''}" for name, (kind, _) in _COLUMNS.items()
    )
