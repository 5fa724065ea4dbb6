"""ClickHouse, embedded as chdb, on a Delta table in the store."""

import importlib.util
import os

import pyarrow as pa
from deltalake import DeltaTable

from trace_platform.bench.peers.engine import PARALLEL_REQUESTS, PeerEngine
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.workloads.truth import QUANTILES

LEVELS = ", ".join(str(percent / 100) for percent in QUANTILES)


def is_installed() -> bool:
    return importlib.util.find_spec("chdb") is not None


class Session:
    """Runs SQL in an embedded ClickHouse."""

    def __init__(self, folder: str | None = None) -> None:
        from chdb import session

        self._session = session.Session(folder) if folder else session.Session()
        # It remembers which rows a repeated filter matched. Our result cache is off too.
        self.execute("SET use_query_condition_cache = 0, session_timezone = 'UTC'")

    def execute(self, sql: str) -> None:
        self._session.query(sql)

    def rows(self, sql: str) -> pa.Table:
        stream = self._session.query(sql, "ArrowStream").bytes()
        return pa.ipc.open_stream(stream).read_all() if stream else pa.table({})

    def close(self) -> None:
        self._session.close()


class ClickHouseEngine(PeerEngine):
    """Answers the benchmark's questions with ClickHouse, from Parquet files in the store."""

    name = "ClickHouse"

    def __init__(self) -> None:
        self._session = Session()
        self._session.execute(
            f"SET max_threads = {PARALLEL_REQUESTS}, max_download_threads = {PARALLEL_REQUESTS}"
        )

    def open(self, place: str) -> None:
        """As the table's live Parquet files: its Delta engine replays the log for each query."""
        files = f"{os.environ['AWS_ENDPOINT_URL']}/{place.removeprefix('s3://')}/*=*/*.parquet"
        keys = (os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        self._session.execute(
            "DROP TABLE IF EXISTS spans; "
            f"CREATE TABLE spans ENGINE = S3({', '.join(map(text, (files, *keys)))}, Parquet)"
        )
        names = (text(uri.rpartition("/")[2]) for uri in DeltaTable(place).file_uris())
        self._live = f"_file IN ({', '.join(names)})"

    def trace(self, trace_id: str) -> pa.Table:
        return self._session.rows(
            f"SELECT * FROM spans WHERE {self._live} AND trace_id = {text(trace_id)}"
        )

    def buckets(self, start: int, end: int, step: int, service: str | None) -> pa.Table:
        return self._session.rows(
            f"""
            SELECT intDiv(toUnixTimestamp64Micro(start_time), {step}) * {step} AS bucket,
                   count() AS spans, countIf(status_code = {STATUS_ERROR}) AS errors,
                   avg(duration_ns) AS mean, quantiles({LEVELS})(duration_ns) AS percentiles
            FROM spans
            WHERE {self._live} AND {between("start_time", start, end)}
                  {"" if service is None else f"AND service_name = {text(service)}"}
            GROUP BY bucket
            """
        )


def text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def between(column: str, start: int, end: int) -> str:
    first, last = (f"fromUnixTimestamp64Micro({moment})" for moment in (start, end))
    return f"{column} >= {first} AND {column} < {last}"
