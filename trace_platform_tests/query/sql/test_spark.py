import json
import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest

from trace_platform.errors import InvalidInputError, QueryLimitError, UnavailableError
from trace_platform.query.sql import spark
from trace_platform.query.sql.output import plain_rows
from trace_platform.query.sql.statement import Statement
from trace_platform_tests.query.sql.sample import ENDLESS, fill, rows
from trace_platform_tests.spans import ingest, span, trace_id

for package in ("pysail", "pyspark", "sqlglot"):
    pytest.importorskip(package, reason="needs the spark extra, and pysail for a cluster")

_CLUSTER = """
import sys
from pysail.spark import SparkConnectServer
server = SparkConnectServer("127.0.0.1", 0)
server.start()
print(server.listening_address[1], flush=True)
sys.stdin.read()
"""
STATEMENTS = [
    "SELECT trace_id, span_id, parent_span_id, start_time, duration_ns, partition_date, attributes "
    "FROM trace_spans ORDER BY 1, 2",
    "SELECT attributes['http.route'] AS route, sum(duration_ns) AS total FROM trace_spans "
    "WHERE partition_date > '2025-03-10' AND parent_span_id IS NULL GROUP BY 1 ORDER BY 1",
    "WITH roots AS (SELECT attributes['order'] AS id FROM trace_platform.public.trace_spans) "
    "SELECT orders.region, count(*) AS n, 'shop.sales.orders' AS source "
    "FROM roots JOIN shop.sales.orders ON id = order_id GROUP BY 1 ORDER BY 1",
    "SELECT o.order_id, o.total FROM SHOP.sales.orders o ORDER BY 1",
    "SELECT count(*) AS n FROM stored.span_metrics",
]


@pytest.fixture(autouse=True)
def _main_module_with_a_file(monkeypatch):
    """xdist's workers have none, which pyspark takes for a run of its own doctests."""
    monkeypatch.setattr(sys.modules["__main__"], "__file__", __file__, raising=False)


@pytest.fixture(scope="module")
def cluster():
    environment = os.environ | {"SAIL_MODE": "local-cluster", "RUST_LOG": "error"}
    with subprocess.Popen(
        [sys.executable, "-c", _CLUSTER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
    ) as process:
        try:
            yield f"sc://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def on_spark(engine, url, text, *arguments, **options):
    return plain_rows(spark.run_on_spark(engine, url, Statement(text, *arguments, **options)).rows)


def test_a_cluster_gives_the_answers_that_datafusion_gives(platform, cluster):
    fill(platform.lake)
    for text in STATEMENTS:
        assert on_spark(platform.engine, cluster, text) == rows(platform, text)


def test_a_cluster_reads_the_version_that_is_pinned(connect, cluster, monkeypatch):
    platform = connect()
    fill(lake := platform.lake)
    held, run, pinned = lake.catalog.snapshot("trace_spans").version, spark._rows, []

    def after_a_commit(*arguments):
        ingest(lake, [span(trace_id("later"))])
        pinned.append(lake.catalog.handle("trace_spans").oldest_version_in_use())
        return run(*arguments)

    monkeypatch.setattr(spark, "_rows", after_a_commit)
    assert on_spark(platform.engine, cluster, "SELECT count(*) AS n FROM trace_spans") == [{"n": 6}]
    assert pinned == [held]


def test_only_a_query_over_the_lake_reaches_the_cluster(platform, cluster, tmp_path):
    for text in (
        f"INSERT OVERWRITE DIRECTORY '{tmp_path}/out' SELECT 1",
        "DELETE FROM trace_spans",
        "SELECT 1; DROP TABLE trace_spans",
        f"SELECT * FROM csv.`{tmp_path}/private.csv`",
        f"SELECT * FROM read_files('{tmp_path}')",
    ):
        with pytest.raises(InvalidInputError, match=r"read-only|no table|may stand for"):
            on_spark(platform.engine, cluster, text)


def test_failures_name_their_cause(platform, cluster):
    with pytest.raises(InvalidInputError, match="nope"):
        on_spark(platform.engine, cluster, "SELECT nope FROM trace_spans")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="did not answer"):
            on_spark(platform.engine, f"sc://127.0.0.1:{deaf.getsockname()[1]}", "SELECT 1")
    with pytest.raises(QueryLimitError, match="1 seconds"):
        on_spark(
            platform.engine, cluster, ENDLESS.replace("value", "id"), timeout=timedelta(seconds=1)
        )


def test_the_command_takes_an_engine_and_parameters(deployment, lake, cluster):
    fill(lake)
    text = "SELECT order_id FROM shop.sales.orders WHERE region = :region ORDER BY 1"
    options = ("--engine", cluster, "-p", "region=north", "--max-rows", 1, "--json")
    answer = json.loads(deployment.run("sql", text, *options).stdout)
    assert (answer["rows"], answer["truncated"]) == ([{"order_id": "a"}], True)
