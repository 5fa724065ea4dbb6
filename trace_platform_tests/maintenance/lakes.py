"""Filling a lake, and looking at what maintenance left of it."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from trace_platform import times
from trace_platform.ingest.decode import decode
from trace_platform.maintenance.runner import TaskOptions, run_task
from trace_platform_tests.spans import NOON, by_trace, ingest, looked_up, payload, span, trace_id

SPANS = "trace_spans"
NO_GRACE = {"vacuum_grace": "0", "unsafe_vacuum": True}


def run(lake, task, table=SPANS, **options):
    return run_task(lake, task, table, TaskOptions(**{"thorough": True} | options))


def fill(lake, commits=5, start=NOON, traces=3):
    """Each commit adds a span to each trace. Returns what was sent, in the form of `by_trace`."""
    batches = [
        [span(trace_id((start, n)), start=start + commit) for n in range(traces)]
        for commit in range(commits)
    ]
    for batch in batches:
        ingest(lake, batch)
    return by_trace(*map(payload, batches))


def assert_holds(lake, sent):
    """Exactly these spans, to our lookups and to another reader of the table."""
    for trace, spans in sent.items():
        assert looked_up(lake, trace) == {trace: spans}
    stored = Counter(outside(lake, "SELECT trace_id FROM t")["trace_id"].to_pylist())
    assert stored == {trace: spans.total() for trace, spans in sent.items()}


def outside(lake, query, table=SPANS):
    """The answer of deltalake's own reader, to which the table is `t`."""
    opened = DeltaTable(f"{lake.store.url}/{table}")
    return pa.table(QueryBuilder().register("t", opened).execute(query).read_all())


def append_as_another_tool(lake, spans, on=None):
    """Spans written with deltalake's defaults; with `on`, into that date's partition."""
    rows = decode([payload(spans)]).spans
    dates = rows["start_time"].cast(pa.date32()) if on is None else pa.repeat(on, len(rows))
    rows = rows.append_column("partition_date", dates)
    write_deltalake(f"{lake.store.url}/{SPANS}", rows, mode="append")


def files(lake, table=SPANS):
    return list(lake.catalog.snapshot(table).files())


def on_disk(lake, pattern="*.parquet", table=SPANS):
    folder = Path(lake.store.url, table)
    found = (path.relative_to(folder).as_posix() for path in folder.rglob(pattern))
    return {path for path in found if not path.startswith("_delta_log")}


def later(**span_of_time):
    return lambda: times.now() + timedelta(**span_of_time)


def expire(lake, table):
    """As if the heartbeats in `leases` or `readers` had stopped long ago."""
    with lake.database.connection() as connection:
        connection.execute(f"UPDATE {table} SET expires_at = now() - interval '1 second'")
