"""Rows of counts, errors and histograms: making them, adding them up, and reading them out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.derive.datafusion_sql import execute
from trace_platform.errors import IncompatibleError
from trace_platform.tables import histogram
from trace_platform.tables.declaration import TIMESTAMP, Table
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES

MEASURES = pa.schema(field.remove_metadata() for field in histogram.MEASURES)
PERCENTILES = (50.0, 95.0, 99.0)
_SUM = MEASURES.field("duration_sum_ns").type
_DENSE_CELLS = 4_000_000

Int64s = NDArray[np.int64]


def roll_up(keys: pa.Table, durations: pa.ChunkedArray, failed: pa.ChunkedArray) -> pa.Table:
    """One row for each distinct key, of at least one event."""
    nanos = np.maximum(durations.fill_null(0).to_numpy(), 0)
    aliases = [f"k{index}" for index in range(keys.num_columns)]
    events = pa.table(
        [*keys.columns, histogram.bucket_of(nanos), nanos >> 32, nanos & 0xFFFFFFFF, failed],
        [*aliases, "bucket", "high", "low", "failed"],
    )
    group = ", ".join([*aliases, "bucket"])
    # The sum is taken in halves, so that it cannot overflow.
    cells = execute(
        f"SELECT {group}, count(*) AS n, count(*) FILTER (WHERE failed) AS errors, "
        f"sum(high) AS high, sum(low) AS low FROM events GROUP BY {group}",
        events=events,
    ).combine_chunks()
    high, low = (cells[half].cast(pa.decimal128(19, 0)) for half in ("high", "low"))
    total = pc.add(pc.multiply(high, pa.scalar(2**32, pa.decimal128(10, 0))), low).cast(_SUM)
    singly = np.arange(len(cells) + 1, dtype=np.int32)
    lists = [pa.ListArray.from_arrays(singly, cells[name].chunk(0)) for name in ("bucket", "n")]
    scheme = np.full(len(cells), histogram.SCHEME, np.int32)
    columns = [*(cells[alias] for alias in aliases), cells["n"], cells["errors"], total, scheme]
    rows = pa.table([*columns, *lists], schema=pa.schema([*keys.schema, *MEASURES]))
    return add_by(rows, keys.column_names)


def add_up(table: Table, rows: pa.Table) -> pa.Table:
    """A rollup table's rows with one row for each key."""
    rows = add_by(rows, table.maintenance.key)
    if "overflow" in rows.column_names:
        rows = fold_names(rows, "span_name", ["grain", "time", "service_name"])
    return rows


def add_by(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Add together the rows that agree on `keys`, and drop those that cancel out."""
    if not len(rows):
        return rows.select([*keys, *MEASURES.names])
    if pc.any(pc.not_equal(rows["histogram_scheme"], histogram.SCHEME)).as_py():
        raise IncompatibleError("A rollup has a newer histogram scheme. Upgrade trace-platform.")
    groups, firsts = _groups(rows, keys)
    if len(firsts) == len(rows):
        return rows.select([*keys, *MEASURES.names])
    totals = ("count", "errors", "duration_sum_ns")
    sums = pa.table({"group": groups, **{name: rows[name] for name in totals}})
    sums = sums.group_by("group", use_threads=False).aggregate([(name, "sum") for name in totals])
    sums = sums.sort_by("group")
    offsets, buckets, counts = _merge_histograms(rows, groups, len(firsts))
    measures = [
        *(sums[f"{name}_sum"] for name in totals),
        np.full(len(firsts), histogram.SCHEME, np.int32),
        pa.ListArray.from_arrays(offsets, buckets),
        pa.ListArray.from_arrays(offsets, counts),
    ]
    schema = pa.schema([*(rows.schema.field(key) for key in keys), *MEASURES])
    added = pa.table([*(rows[key].take(firsts) for key in keys), *measures], schema=schema)
    keep = (np.diff(offsets) > 0) | (added["errors"].to_numpy() != 0)
    return (
        added
        if keep.all()
        else added.filter(pc.or_(keep, pc.not_equal(added["duration_sum_ns"], 0)))
    )


def negated(rows: pa.Table) -> pa.Table:
    counts = rows["histogram_counts"].combine_chunks()
    opposite = {name: pc.negate(rows[name]) for name in ("count", "errors", "duration_sum_ns")}
    opposite["histogram_counts"] = pa.ListArray.from_arrays(
        counts.offsets, pc.negate(counts.values)
    )
    return with_columns(rows, **opposite)


def fold_names(rows: pa.Table, name: str, within: Sequence[str]) -> pa.Table:
    """Keep the most frequent names of each group; the rest become null, flagged `overflow`."""
    if len(rows) <= MAX_SPAN_NAMES or len(rows[name].unique()) <= MAX_SPAN_NAMES:
        return rows
    pairs, firsts = _groups(rows, [*within, name])
    names = pa.table(
        {
            "group": _groups(rows, within)[0][firsts],
            "count": np.bincount(pairs, rows["count"].to_numpy()) * _named(rows[name])[firsts],
            "name": rows[name].take(firsts),
        }
    )
    ranking = [("group", "ascending"), ("count", "descending"), ("name", "ascending")]
    order = pc.sort_indices(names, ranking).to_numpy()
    groups = names["group"].to_numpy()[order]
    past_cap = np.zeros(len(firsts), dtype=bool)
    past_cap[order] = np.arange(len(order)) - np.searchsorted(groups, groups) >= MAX_SPAN_NAMES
    folded = past_cap[pairs] & _named(rows[name])
    changes = {name: pc.if_else(folded, None, rows[name])}
    rows = with_columns(rows, overflow=pc.or_(rows["overflow"], folded), **changes)
    return add_by(rows, [key for key in rows.column_names if key not in MEASURES.names])


def statistics(rows: pa.Table, percentiles: Sequence[float] = PERCENTILES) -> pa.Table:
    """Added-up rows with their mean and nearest-rank percentiles in place of their histograms."""
    rows = rows.filter(pc.greater(rows["count"], 0))
    count = rows["count"].to_numpy()
    buckets = pc.list_flatten(rows["histogram_buckets"]).to_numpy()
    running = np.cumsum(pc.list_flatten(rows["histogram_counts"]).to_numpy())
    before = np.cumsum(count) - count
    figures = {"mean_ns": rows["duration_sum_ns"].cast(pa.float64()).to_numpy() / count}
    for percent in percentiles:
        ranks = np.maximum(-(-count * round(percent * 1000) // 100_000), 1)
        at = np.searchsorted(running, before + ranks)
        nanos = np.minimum(histogram.value_of(buckets[at]), np.nextafter(2.0**63, 0))
        figures[f"p{percent:g}_ns"] = np.rint(nanos).astype(np.int64)
    return with_columns(rows.drop_columns(MEASURES.names[2:]), **figures)


def floor_time(times: pa.ChunkedArray, step: int) -> pa.Array:
    return pa.array(times.cast(pa.int64()).to_numpy() // step * step, TIMESTAMP)


def with_columns(rows: pa.Table, **columns: object) -> pa.Table:
    """Replace columns in place, and add the others at the end."""
    for name, values in columns.items():
        at = rows.schema.get_field_index(name)
        if at < 0:
            rows = rows.append_column(name, pa.table({name: values})[name])
        else:
            rows = rows.set_column(at, rows.schema.field(at), values)
    return rows


def _named(names: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.asarray(names.is_valid().to_numpy())


def _groups(rows: pa.Table, keys: Sequence[str]) -> tuple[Int64s, Int64s]:
    """Each row's group, numbered from 0, and one row of each group."""
    groups, count = np.zeros(len(rows), np.int64), 1
    for key in keys:
        encoded = rows[key].combine_chunks().dictionary_encode(null_encoding="encode")
        if len(encoded.dictionary) > 1:
            combined = groups * len(encoded.dictionary) + encoded.indices.to_numpy()
            renumbered = pa.array(combined).dictionary_encode()
            groups = renumbered.indices.to_numpy().astype(np.int64)
            count = len(renumbered.dictionary)
    members = np.empty(count, np.int64)
    members[groups] = np.arange(len(rows))
    return groups, members


def _merge_histograms(
    rows: pa.Table, groups: Int64s, count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], Int64s]:
    lengths = pc.list_value_length(rows["histogram_buckets"]).to_numpy()
    cells = np.repeat(groups * histogram.BUCKETS, lengths)
    cells += pc.list_flatten(rows["histogram_buckets"]).to_numpy()
    weights = pc.list_flatten(rows["histogram_counts"]).to_numpy()
    if count * histogram.BUCKETS <= min(_DENSE_CELLS, 16 * len(cells)):
        totals = np.bincount(cells, weights)
        distinct = np.flatnonzero(totals)
        totals = totals[distinct]
    else:
        order = np.argsort(cells, kind="stable")
        starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        totals = np.add.reduceat(weights[order], starts) if len(starts) else weights
        distinct, totals = cells[order[starts]][totals != 0], totals[totals != 0]
    owners, buckets = np.divmod(distinct, histogram.BUCKETS)
    offsets = np.searchsorted(owners, np.arange(count + 1))
    return offsets.astype(np.int32), buckets.astype(np.int32), totals.astype(np.int64)
