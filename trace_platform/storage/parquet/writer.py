"""The one writer of Parquet files. It applies the table's profile, on append and on rewrite."""

import functools
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal
from urllib.parse import quote

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trace_platform import times
from trace_platform.storage.delta.files import UNVERSIONED, Action
from trace_platform.storage.format import (
    DECODED_TAG,
    PROFILE_TAG,
    REWRITES_TAG,
    SIZES_KEY,
    TAIL_TAG,
)
from trace_platform.storage.parquet.ordering import sort_order
from trace_platform.storage.parquet.sizes import cut, row_sizes
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import VERSION_COLUMN, Table, WriterProfile

STAGED_SECONDS = 1800
"""How long an uploaded file may await its commit. Vacuum must spare orphans for much longer."""
_LARGE_ROW_BYTES = 4096
_LONGEST_STATISTIC = 128
_ABRIDGED_CHARACTERS = 3
_LAST_CHARACTER = "\U0010ffff"
_LONGEST_FOLDER_VALUE = 100
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class StagedFile:
    """A file that is in the store, and in no snapshot until it is committed."""

    path: str
    size: int
    rows: int
    action: Action
    newest_version: int | None
    """None if some rows take their version from the commit."""
    staged_at: float

    @property
    def profile_version(self) -> int:
        return int(self.action["tags"][PROFILE_TAG])


@dataclass(frozen=True)
class EncodedFile:
    """A Parquet file in memory, ready to upload."""

    staged: StagedFile
    data: bytes


def write(store: Store, table: Table, rows: pa.Table, *, rewrites: int = 0) -> Sequence[StagedFile]:
    """Upload rows as files that follow the profile. See `encode`."""
    return upload(store, table, encode(table, rows, rewrites=rewrites))


def upload(store: Store, table: Table, files: Sequence[EncodedFile]) -> Sequence[StagedFile]:
    store.map(lambda f: store.put(f"{table.name}/{f.staged.path}", f.data), files)
    return [file.staged for file in files]


def renewed(store: Store, table: Table, files: Sequence[StagedFile]) -> list[StagedFile]:
    """Upload ageing files again, for work that may outlast the time that uploads are spared."""

    def renew(file: StagedFile) -> StagedFile:
        now = times.elapsed()
        if STAGED_SECONDS / 2 < now - file.staged_at < STAGED_SECONDS:
            key = f"{table.name}/{file.path}"
            store.put(key, store.get(key))
            if times.elapsed() - file.staged_at < STAGED_SECONDS:
                return replace(file, staged_at=now)
        return file

    return [renew(file) for file in files]


def encode(table: Table, rows: pa.Table, *, rewrites: int = 0) -> Sequence[EncodedFile]:
    """Rows as sorted files: one for each partition, and more past the profile's target size.

    The partition date is worked out here, and a missing `commit_version` is filled with nulls.
    `rewrites` counts how often the rows have been rewritten; from 1 on, a file also keeps to the
    table's file span.
    """
    span = table.maintenance.file_span if rewrites else "day"
    if not rewrites and (level := table.profile.appended_codec_level):
        table = replace(table, profile=replace(table.profile, codec_level=level))
    profile, files = table.profile, []
    for values, part in _sorted_partitions(table, rows, span):
        for some in cut(part, profile.target_file_bytes, profile.target_file_rows):
            files.append(_encode_file(table, values, some, rewrites))
    return files


def leaf_paths(schema: pa.Schema) -> list[str]:
    """The Parquet path of each leaf column, in file order."""
    return _leaf_paths(schema.serialize().to_pybytes())


@functools.lru_cache(maxsize=256)
def _leaf_paths(schema: bytes) -> list[str]:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.ipc.read_schema(pa.py_buffer(schema)).empty_table(), sink)
    return [leaf.path for leaf in pq.read_metadata(sink.getvalue()).schema]


def _sorted_partitions(
    table: Table, rows: pa.Table, span: Literal["hour", "day"]
) -> Iterator[tuple[dict[str, str | None], pa.Table]]:
    if not len(rows):
        return
    moments = rows[table.time_column].cast(pa.int64()).to_numpy()
    width = times.HOUR if span == "hour" else times.DAY
    groups = {"\0span": pa.array(moments // width)} | {n: rows[n] for n in table.extra_partitions}
    keys = pa.table(groups | {name: rows[name] for name in table.profile.sort_by})
    order = sort_order(keys)
    rows = _conformed(table, rows)
    edges = _edges([keys[name].take(order) for name in groups], len(rows))
    for start, end in pairwise(edges):
        day = times.from_day_number(int(moments[order[start]]) // times.DAY)
        values: dict[str, str | None] = {table.partition_column: day.isoformat()}
        for name in table.extra_partitions:
            values[name] = keys[name][int(order[start])].cast(pa.string()).as_py()
        yield values, _taken(rows, order[start:end])


def _taken(rows: pa.Table, indices: NDArray[np.intp]) -> pa.Table:
    if (np.diff(indices) == 1).all():
        return rows.slice(int(indices[0]), len(indices))
    return rows.take(indices)


def _conformed(table: Table, rows: pa.Table) -> pa.Table:
    schema = table.file_schema
    if VERSION_COLUMN in schema.names:
        versions = pa.nulls(len(rows), pa.int64())
        if VERSION_COLUMN in rows.column_names:
            known = rows[VERSION_COLUMN]
            versions = pc.if_else(pc.equal(known, UNVERSIONED), None, known)
            rows = rows.drop_columns(VERSION_COLUMN)
        rows = rows.append_column(VERSION_COLUMN, versions)
    rows = rows.select(schema.names)
    return rows if rows.schema == schema else rows.cast(schema)


def _edges(columns: Sequence[pa.ChunkedArray], length: int) -> list[int]:
    """Where runs of equal rows begin, and the end of the last."""
    changes = np.zeros(length - 1, dtype=bool)
    for values in columns:
        codes = values.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
        changes |= codes[1:] != codes[:-1]
    return [0, *(np.flatnonzero(changes) + 1).tolist(), length]


def _row_group_breaks(profile: WriterProfile, rows: pa.Table) -> list[int]:
    """The rows at which a row group must begin, and the end of the last."""
    always = [rows[profile.row_group_break]] if profile.row_group_break else []
    breaks = set(_edges(always, len(rows)))
    if profile.large_runs_apart:
        edges = np.array(_edges([rows[name] for name in profile.large_runs_apart], len(rows)))
        sizes = np.add.reduceat(row_sizes(rows), edges[:-1])
        large = np.flatnonzero(sizes >= profile.row_group_bytes // 8)
        breaks.update(edges[large].tolist(), edges[large + 1].tolist())
    return sorted(breaks)


def _encode_file(
    table: Table, values: dict[str, str | None], rows: pa.Table, rewrites: int
) -> EncodedFile:
    profile = table.profile
    groups = [
        fitted
        for start, end in pairwise(_row_group_breaks(profile, rows))
        for group in cut(rows[start:end], profile.row_group_bytes, profile.row_group_rows)
        for fitted in _fitted(profile, group, _guess_stored_bytes(profile, group))
    ]
    key_values = {PROFILE_TAG: str(profile.version)}
    if table.file_metadata:
        key_values |= table.file_metadata(rows)
    while True:  # Only writing tells how well rows compress. Nearly always, once is enough.
        sizes = [[column.nbytes for column in group.columns] for group in groups]
        data = _parquet(table, groups, key_values | {SIZES_KEY: orjson.dumps(sizes).decode()})
        metadata = pq.read_metadata(pa.BufferReader(data))
        ends = [_end(metadata.row_group(index)) for index in range(len(groups))]
        stored = zip(groups, np.diff([0, *ends]).tolist(), strict=True)
        groups = [fitted for group, size in stored for fitted in _fitted(profile, group, size)]
        if len(groups) == len(ends):
            break

    folders = "".join(f"{name}={_folder(value)}/" for name, value in values.items())
    path = f"{folders}{uuid.uuid4().hex}.parquet"
    tags = {
        PROFILE_TAG: profile.version,
        TAIL_TAG: len(data) - ends[-1],
        REWRITES_TAG: rewrites,
        DECODED_TAG: sum(map(sum, sizes)),
    }
    action = {
        "path": quote(path, safe="/="),
        "partitionValues": values,
        "size": len(data),
        "stats": orjson.dumps(_statistics(table, rows)).decode(),
        "tags": {name: str(number) for name, number in tags.items()},
    }
    versioned = VERSION_COLUMN in rows.column_names and not rows[VERSION_COLUMN].null_count
    newest = pc.max(rows[VERSION_COLUMN]).as_py() if versioned else None
    return EncodedFile(
        StagedFile(path, len(data), len(rows), action, newest, times.elapsed()), data
    )


def _guess_stored_bytes(profile: WriterProfile, group: pa.Table) -> int:
    """From a sample of large rows, to spare writing them twice. Small rows are taken to fit."""
    least = max(profile.row_group_stored_bytes, len(group) * _LARGE_ROW_BYTES)
    if group.get_total_buffer_size() <= least or (size := group.nbytes) <= least:
        return 0
    codec, step = pa.Codec(profile.codec, profile.codec_level), max(1, len(group) // 16)
    short, long = (group[: n * step].combine_chunks().to_batches()[0].serialize() for n in (1, 2))
    # The rate at which further rows add to the first: a prompt that they share adds nothing.
    added = len(codec.compress(long)) - len(codec.compress(short))
    return int(size * added / max(1, len(long) - len(short)))


def _fitted(profile: WriterProfile, group: pa.Table, stored_bytes: int) -> list[pa.Table]:
    """The row group, in several if it takes too many bytes as stored."""
    if stored_bytes <= profile.row_group_stored_bytes:
        return [group]
    # Parts compress less well than the whole, so they aim lower.
    return cut(group, group.nbytes * 0.8 * profile.row_group_stored_bytes / stored_bytes)


def _parquet(table: Table, groups: Sequence[pa.Table], key_values: dict[str, str]) -> bytes:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, groups[0].schema, **_options(table)) as writer:
        for group in groups:
            writer.write_table(group, len(group))
        writer.add_key_value_metadata(key_values)
    return bytes(sink.getvalue().to_pybytes())


def _options(table: Table) -> dict[str, Any]:
    profile, leaves = table.profile, leaf_paths(table.file_schema)
    encodings = dict(profile.encodings)
    # Filters are folded down to fit; `ndv` only bounds the memory that building one takes.
    bloom = {"fpp": profile.bloom_fpp, "ndv": profile.row_group_rows * 8}
    return {
        "compression": profile.codec,
        "compression_level": profile.codec_level,
        "use_dictionary": [leaf for leaf in leaves if leaf not in encodings],
        "column_encoding": encodings or None,
        "write_statistics": list(profile.statistics),
        "bloom_filter_options": dict.fromkeys(profile.bloom_filters, bloom) or None,
        "sorting_columns": [pq.SortingColumn(leaves.index(name)) for name in profile.sort_by],
        # Version 1 pages compress the levels of maps and lists too.
        "data_page_version": "1.0",
        "store_schema": False,
    }


def _folder(value: str | None) -> str:
    """The log holds the true value, so a folder's name need only be harmless in every store."""
    if value is None:
        return _NULL_FOLDER
    safe = (char if char.isascii() and (char.isalnum() or char in "-_") else "_" for char in value)
    return "".join(safe)[:_LONGEST_FOLDER_VALUE]


def _end(group: pq.RowGroupMetaData) -> int:
    last = group.column(group.num_columns - 1)
    return int((last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size)


def _statistics(table: Table, rows: pa.Table) -> Action:
    least, greatest, nulls = {}, {}, {}
    for name in table.profile.statistics:
        values = rows[name]
        nulls[name] = values.null_count
        low, high = (limit.as_py() for limit in pc.min_max(values).values())
        if low is None:
            continue
        if name in table.profile.abridged_in_log:
            above = high[:_ABRIDGED_CHARACTERS] + _LAST_CHARACTER
            if above >= high:
                least[name], greatest[name] = low[:_ABRIDGED_CHARACTERS], above
        elif pa.types.is_timestamp(values.type):
            least[name], greatest[name] = (
                moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
                for moment in (low, high)
            )
        elif pa.types.is_integer(values.type) or (
            pa.types.is_string(values.type) and max(len(low), len(high)) <= _LONGEST_STATISTIC
        ):
            least[name], greatest[name] = low, high
    return {"numRecords": len(rows), "minValues": least, "maxValues": greatest, "nullCount": nulls}
