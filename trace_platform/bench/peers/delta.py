"""deltalake's own DataFusion, and Polars, on a Delta table in the store."""

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from trace_platform import times
from trace_platform.bench.peers.engine import PARALLEL_REQUESTS, PeerEngine
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.workloads.truth import QUANTILES


class QueryBuilderEngine(PeerEngine):
    """Answers the benchmark's questions with deltalake's `QueryBuilder`."""

    name = "deltalake QueryBuilder"

    def open(self, place: str) -> None:
        settings = {
            "datafusion.execution.target_partitions": str(PARALLEL_REQUESTS),
            # Row groups are too small for it to help, and it costs each file a round trip.
            "datafusion.execution.parquet.enable_page_index": "false",
        }
        self._builder = QueryBuilder(settings).register("spans", DeltaTable(place))

    def trace(self, trace_id: str) -> pa.Table:
        return self._run(f"SELECT * FROM spans WHERE trace_id = {_text(trace_id)}")

    def buckets(self, start: int, end: int, step: int, service: str | None) -> pa.Table:
        percentiles = ", ".join(
            f"approx_percentile_cont(duration_ns, {percent / 100}) AS p{percent}"
            for percent in QUANTILES
        )
        return self._run(
            f"""
            SELECT arrow_cast(start_time, 'Int64') / {step} * {step} AS bucket, count(*) AS spans,
                   count(*) FILTER (WHERE status_code = {STATUS_ERROR}) AS errors,
                   avg(duration_ns) AS mean, {percentiles}
            FROM spans
            WHERE start_time >= {_moment(start)} AND start_time < {_moment(end)}
                  {"" if service is None else f"AND service_name = {_text(service)}"}
            GROUP BY 1
            """
        )

    def _run(self, sql: str) -> pa.Table:
        return pa.table(self._builder.execute(sql).read_all())


class PolarsEngine(PeerEngine):
    """Answers the benchmark's questions with Polars."""

    name = "Polars"
    variables = {  # noqa: RUF012 (declared in the base)
        "POLARS_CONCURRENCY_BUDGET": str(PARALLEL_REQUESTS),
        "POLARS_MAX_CONCURRENT_SCANS": str(PARALLEL_REQUESTS),
        "POLARS_NUM_READERS_PRE_INIT": str(PARALLEL_REQUESTS),
        "POLARS_DISABLE_HTTP_RATE_LIMIT": "1",
        "POLARS_ROW_GROUP_PREFETCH_SIZE": str(4 * PARALLEL_REQUESTS),
    }

    def open(self, place: str) -> None:
        self._spans = pl.scan_delta(DeltaTable(place), credential_provider=None)

    def trace(self, trace_id: str) -> pa.Table:
        return self._spans.filter(pl.col("trace_id") == trace_id).collect().to_arrow()

    def buckets(self, start: int, end: int, step: int, service: str | None) -> pa.Table:
        moment, duration = pl.col("start_time"), pl.col("duration_ns")
        spans = self._spans.filter(
            moment >= times.from_micros(start), moment < times.from_micros(end)
        )
        if service is not None:
            spans = spans.filter(pl.col("service_name") == service)
        buckets = spans.group_by(bucket=moment.dt.epoch("us") // step * step).agg(
            spans=pl.len(),
            errors=(pl.col("status_code") == STATUS_ERROR).sum(),
            mean=duration.mean(),
            **{f"p{percent}": duration.quantile(percent / 100) for percent in QUANTILES},
        )
        return buckets.collect().to_arrow()


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _moment(micros: int) -> str:
    return f"arrow_cast({micros}, 'Timestamp(Microsecond, Some(\"UTC\"))')"
