"""Z-order on time and service against each table's own sort, counted in what a query reads."""

import tempfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.registry import DERIVATIONS
from trace_platform.ingest.decode import decode
from trace_platform.settings import load_settings
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.expressions import Between, Expression, OneOf
from trace_platform.storage.scan.ranges import range_reads
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Table
from trace_platform.tables.span_metrics import SPAN_METRICS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY, HOUR, MINUTE
from trace_platform.workloads.traffic.generator import Traffic

START = 20_000 * DAY
TRACES = 12_000
Queries = dict[str, list[list[Expression]]]


def spans_over(length: int) -> pa.Table:
    """They stop a minute early, so that every trace ends in time."""
    traffic, step = Traffic(), (length - MINUTE) * 1000 // 24
    starts = (START * 1000 + n * step for n in range(24))
    requests = (traffic.request(at, at + step, traces=TRACES // 24) for at in starts)
    return pa.concat_tables(decode([each.SerializeToString()]).spans for each in requests)


def z_ordered(table: Table, rows: pa.Table) -> tuple[Table, pa.Table]:
    """Sorted by the interleaved ranks of time and service, with statistics for both."""
    z = np.zeros(len(rows), np.int64)
    for lane, name in enumerate(("service_name", table.time_column)):
        ranks = pc.rank(rows[name], tiebreaker="min").to_numpy().astype(np.int64) - 1
        for bit in range(16):
            z |= (ranks * 2**16 // len(rows) >> bit & 1) << (2 * bit + lane)
    profile = replace(
        table.profile,
        sort_by=(*filter(None, [table.profile.row_group_break]), "z"),
        statistics=(*table.profile.statistics, "service_name"),
        encodings=(*table.profile.encodings, ("z", "DELTA_BINARY_PACKED")),
    )
    schema = table.schema.append(pa.field("z", pa.int64()))
    return replace(table, schema=schema, profile=profile), rows.append_column("z", pa.array(z))


def measure(layout: str, table: Table, rows: pa.Table, queries: Queries) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        files = writer.write(store, table, rows, rewrites=1)
        snapshot = Snapshot.before_creation(table).after(0, [{"add": f.action} for f in files])
        reader, columns = Scanner(store, 2**28, 0), [n for n in rows.column_names if n != "z"]
        print(f"{table.name}, {layout}: {len(rows):,} rows, {snapshot.size // 1024:,} KiB")
        for name, samples in queries.items():
            costs = []
            for filters in samples:
                parts = reader.plan(snapshot, *filters).parts
                reads = [read for part in parts for read in range_reads(part, columns)]
                groups = sum(len(part.groups) for part in parts)
                costs.append((groups, len(reads), sum(read.size for read in reads) / 1024))
            means = np.mean(costs, axis=0)
            print("  {:26} {:5.1f} row groups {:4.1f} requests {:7,.0f} KiB".format(name, *means))
        store.close()


def compare(table: Table, rows: pa.Table, queries: Queries) -> None:
    measure("sorted", table, rows, queries)
    measure("Z-order", *z_ordered(table, rows), queries)


def main() -> None:
    spans = spans_over(HOUR)
    services = [
        OneOf("service_name", [name]) for name in spans["service_name"].unique().to_pylist()
    ]
    ids = spans["trace_id"].unique().to_pylist()[:: TRACES // 100]
    window = Between("start_time", START + 20 * MINUTE, START + 25 * MINUTE)
    queries: Queries = {
        "one trace": [[OneOf("trace_id", [each])] for each in ids],
        "one service, 5 minutes": [[window, service] for service in services],
    }
    compare(TRACE_SPANS, spans, queries)

    metrics = DERIVATIONS[SPAN_METRICS.name].rows(spans_over(DAY), load_settings())
    grain = OneOf("grain", ["minute/operation"])
    window = Between("time", START + 9 * HOUR, START + 10 * HOUR)
    queries = {
        "all services, an hour": [[grain, window]],
        "one service, an hour": [[grain, window, service] for service in services],
        "one service, the day": [[grain, service] for service in services],
    }
    compare(SPAN_METRICS, metrics, queries)


if __name__ == "__main__":
    main()
