"""A small lake to ask questions of."""

from trace_platform.query.sql.output import plain_rows
from trace_platform.query.sql.runner import SqlRunner
from trace_platform.query.sql.statement import Statement
from trace_platform_tests.datasets import orders
from trace_platform_tests.spans import DAY, MS, NOON, ingest, span, trace_id

ENDLESS = "SELECT max(value % 7) FROM range(100000000000000)"


def fill(lake):
    """Three orders, and for each a file of one day with its two-span trace, from 2025-03-10."""
    for day, order in enumerate("abc"):
        attributes = {"http.route": f"/day/{day}", "order": order}
        common = {"trace": trace_id(order), "start": NOON + day * DAY}
        root = span(**common, id=1, name="checkout", attributes=attributes, duration=(day + 2) * MS)
        ingest(lake, [root, span(**common, id=2, parent=1, service="db", duration=MS)])
    orders.make(lake, partition_by=["region"])
    orders.add(lake)


def rows(platform, text, parameters=(), **options):
    return plain_rows(SqlRunner(platform.engine).run(Statement(text, parameters, **options)).rows)


def ask(client, query, *, accept="*/*", **body):
    return client.post("/v1/sql", json={"query": query, **body}, headers={"Accept": accept})
