"""Inserting users' rows into their datasets."""

import hashlib
import uuid
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.datasets import registry
from trace_platform.datasets.tabular import ReadOptions, read_rows
from trace_platform.datasets.tabular.options import DEFAULTS
from trace_platform.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.tables.datasets import BATCH_COLUMN, TIME_COLUMN, DatasetTable
from trace_platform.tables.declaration import TIMESTAMP

MAX_KEY_LENGTH = 256
MAX_PARTITION_VALUE_BYTES = 256
_READ_AS_NULL = ("", "__HIVE_DEFAULT_PARTITION__")


@dataclass(frozen=True)
class Insertion:
    """The answer to an insert: how many rows it holds, and whether they were there already."""

    rows: int
    batch_id: str
    inserted_at: datetime
    replayed: bool
    """An earlier insert with this key wrote the rows, and this one wrote nothing."""


class _AlreadyInsertedError(Exception):
    def __init__(self, stored: pa.Table) -> None:
        self.stored = stored


class _DroppedError(NotFoundError):
    pass


def insert(
    dataset_store: registry.DatasetStore,
    name: str,
    data: bytes,
    *,
    key: str | None = None,
    options: ReadOptions = DEFAULTS,
) -> Insertion:
    """Commit all the rows of a JSON, CSV, Arrow or Parquet file, or none.

    The batch id is a hash of the key, so the rows themselves record that a key was used. Nothing
    is kept beside them that could grow, or be lost.
    """
    try:
        return _insert(dataset_store, name, data, key, options)
    except _DroppedError:  # The name may stand for a new dataset by now.
        registry.refresh_registered(dataset_store, "commit")
        return _insert(dataset_store, name, data, key, options)


def _insert(
    dataset_store: registry.DatasetStore,
    name: str,
    data: bytes,
    key: str | None,
    options: ReadOptions,
) -> Insertion:
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InvalidInputError(f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters.")
    settings = dataset_store.settings
    limits = replace(
        options, max_bytes=settings.max_request_size, max_rows=settings.max_insert_rows
    )
    table, rows = _read(dataset_store, name, data, limits)
    _check_partitions(table, rows, settings.max_insert_partitions)
    batch = uuid.uuid4().hex if key is None else _batch_id(key)
    now, checked = dataset_store.catalog.clock(), Snapshot.before_creation(table)

    def require_insertable(snapshot: Snapshot) -> None:
        nonlocal checked
        _require_not_dropped(snapshot, table)
        if key is None:
            return
        since = times.micros(now) - times.micros(settings.idempotency_window)
        filters = OneOf(BATCH_COLUMN, [batch]), Between(TIME_COLUMN, since, times.END_OF_TIME)
        plan = dataset_store.scanner.plan(snapshot, *filters, among=snapshot.added_since(checked))
        if len(stored := dataset_store.scanner.read(plan, [*rows.column_names, TIME_COLUMN])):
            raise _AlreadyInsertedError(stored)
        checked = snapshot

    try:
        dataset_store.catalog.retrying(
            lambda: require_insertable(dataset_store.catalog.snapshot(table))
        )
        if len(rows):
            registry.publish_columns(dataset_store.catalog, table)
            stamped = rows.append_column(
                TIME_COLUMN, pa.repeat(pa.scalar(now, TIMESTAMP), len(rows))
            ).append_column(BATCH_COLUMN, pa.repeat(batch, len(rows)))
            files = writer.write(dataset_store.catalog.store, table, stamped)
            change = CommitRequest(operation="WRITE", add=files, require=require_insertable)
            dataset_store.catalog.handle(table).commit(change)
    except _AlreadyInsertedError as earlier:
        # A replay commits nothing, which would have shown that the dataset is gone.
        _require_not_dropped(dataset_store.catalog.handle(table).refresh("commit"), table)
        if not _same_rows(earlier.stored.select(rows.column_names), rows):
            raise ConflictError(
                f"The idempotency key {key!r} was used for other rows of {name}. Nothing was "
                "written; give each batch a key of its own."
            ) from None
        return Insertion(len(rows), batch, earlier.stored[TIME_COLUMN][0].as_py(), replayed=True)
    return Insertion(len(rows), batch, now, replayed=False)


def _read(
    dataset_store: registry.DatasetStore, name: str, data: bytes, options: ReadOptions
) -> tuple[DatasetTable, pa.Table]:
    """Another server may have registered the dataset, or a column of it, a moment ago."""
    if options.ignore_unknown_columns:
        registry.refresh_registered(dataset_store, "commit")
    table = None
    try:
        table = registry.find(dataset_store.catalog, name)
        return table, read_rows(data, table.dataset.columns, options)
    except (NotFoundError, UnavailableError, InvalidInputError):
        registry.refresh_registered(dataset_store, "commit")
        if (newest := registry.find(dataset_store.catalog, name)) is table:
            raise
    return newest, read_rows(data, newest.dataset.columns, options)


def _require_not_dropped(snapshot: Snapshot, table: DatasetTable) -> None:
    if registry.was_dropped(snapshot, table.dataset):
        raise _DroppedError(f"The dataset {table.dataset.name} has been dropped.")


def _batch_id(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]


def _check_partitions(table: DatasetTable, rows: pa.Table, most: int) -> None:
    names = list(table.extra_partitions)
    for name in names:
        if not pa.types.is_string((values := rows[name]).type):
            continue
        faults = {
            "Delta would read this partition value as null": pc.is_in(
                values, pa.array(_READ_AS_NULL)
            ),
            f"a partition value has at most {MAX_PARTITION_VALUE_BYTES} bytes": pc.greater(
                pc.binary_length(values), MAX_PARTITION_VALUE_BYTES
            ),
        }
        for cause, mask in faults.items():
            if (index := pc.index(mask, True).as_py()) >= 0:
                raise InvalidInputError(f"Row {index + 1}, column {name!r}: {cause}.")
    if names and (count := len(rows.select(names).group_by(names).aggregate([]))) > most:
        raise TooLargeError(
            f"The rows fall in {count:,} partitions, and one insert may touch {most:,}. Send them "
            "in parts, or raise TRACE_PLATFORM_MAX_INSERT_PARTITIONS."
        )


def _same_rows(stored: pa.Table, offered: pa.Table) -> bool:
    """In any order, since partitions and rewrites change it. As text, NaN equals itself."""
    if len(stored) != len(offered):
        return False
    if stored.equals(offered):
        return True
    first, second = (
        Counter(hash(repr(row)) for part in rows.to_batches(4096) for row in part.to_pylist())
        for rows in (stored, offered)
    )
    return first == second
