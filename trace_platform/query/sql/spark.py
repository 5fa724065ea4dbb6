"""A statement on a Spark Connect cluster, which reads the lake's tables itself."""

import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.query.context import QueryContext
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer
from trace_platform.query.sql.query import with_distinct_names
from trace_platform.query.sql.statement import Statement
from trace_platform.query.sql.tables import named_tables
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.budget import refuse

if TYPE_CHECKING:
    import pyarrow as pa

_LONGEST_CAUSE = 2000


def run_on_spark(engine: Engine, url: str, statement: Statement) -> Answer:
    """The cluster reads the very versions that this process holds, and so keeps pinned."""
    with engine.catalog.reading():
        return _run(engine, url, statement)


def _run(engine: Engine, url: str, statement: Statement) -> Answer:
    if not url.startswith("sc://"):
        raise InvalidInputError("An engine is a Spark Connect address, like sc://host:15002.")
    try:
        from pyspark.errors import PySparkException

        from trace_platform.query.sql.spark_text import with_views
    except ImportError:
        raise InvalidInputError(
            "This needs the spark extra: pip install 'trace-platform[spark]'."
        ) from None
    limit = statement.row_limit(engine.settings)
    # A cluster is for what takes long, so only a limit that the statement states applies.
    seconds = statement.timeout.total_seconds() if statement.timeout else None
    tables = named_tables(QueryContext(engine.catalog, engine.source), statement.words)
    snapshots = {name: table.snapshot for name, table in tables.items()}
    text, views = with_views(statement.text, snapshots)
    engine.catalog.heartbeat()  # Without Postgres there would be no pin.
    late = threading.Event()
    try:
        with _session(url) as spark, _interrupting(spark, seconds, late):
            rows = _rows(spark, engine, text, statement, views, limit)
    except PySparkException as error:
        if not late.is_set():
            raise _explained(str(error), url) from None
    if late.is_set():
        refuse("query_timeout", f"The query ran for over {seconds:g} seconds.")
    return Answer(with_distinct_names(rows.slice(0, limit)), {"truncated": len(rows) > limit})


def _rows(
    spark: Any,
    engine: Engine,
    text: str,
    statement: Statement,
    views: Mapping[str, Snapshot],
    limit: int,
) -> "pa.Table":
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    root = (
        engine.catalog.store.url
        if "://" in engine.catalog.store.url
        else f"file://{engine.catalog.store.url}"
    )
    for name, snapshot in views.items():
        reader = spark.read.format("delta").option("versionAsOf", snapshot.version)
        reader.load(f"{root}/{snapshot.table.name}").createOrReplaceTempView(name)
    frame = spark.sql(text, statement.parameters or None)
    return frame.limit(limit + 1).toArrow()


@contextmanager
def _session(url: str) -> Iterator[Any]:
    from pyspark.errors import PySparkException
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The client warns of each call that a cluster lacks.
        spark = SparkSession(url)
        # By default it tries an unreachable cluster for ten minutes.
        spark.client.set_retry_policies([DefaultPolicy(max_retries=4, max_backoff=1000)])
        try:
            yield spark
        finally:
            try:
                spark.stop()
            except PySparkException:
                spark.client.close()


@contextmanager
def _interrupting(spark: Any, seconds: float | None, late: threading.Event) -> Iterator[None]:
    """The cluster must not read on once the pin is gone: after Ctrl-C, or the time limit."""

    def expire() -> None:
        late.set()
        spark.interruptAll()

    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        spark.interruptAll()
        raise
    finally:
        timer.cancel()


def _explained(cause: str, url: str) -> Exception:
    address, _, options = url.partition("/;")
    for secret in re.findall(r"token=([^;]+)", options):
        cause = cause.replace(secret, "***")
    if "UNAVAILABLE" in cause or "RETRIES_EXCEEDED" in cause:
        return UnavailableError(f"The cluster at {address} did not answer.")
    return InvalidInputError(f"The cluster refused the statement: {cause[:_LONGEST_CAUSE]}")
