"""Dropping a dataset, and deleting some of its rows."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.datasets import registry
from trace_platform.datasets.conditions import Condition, parse_condition, passing
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.lake import Lake
from trace_platform.maintenance.erasure import records, rows
from trace_platform.maintenance.erasure.records import Erasure
from trace_platform.maintenance.erasure.rows import RowChoice
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.lease import HeldLease, hold
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import DATASET_DROPPED, DATASET_REVISION
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.datasets import BATCH_COLUMN, TIME_COLUMN, DatasetTable
from trace_platform.telemetry.profile import workload

MOST_ROWS = 1_000_000
"""In one delete by the rows' own values, since its record holds a hash of each."""
_ADDED_COLUMNS = (TIME_COLUMN, BATCH_COLUMN)


@dataclass(frozen=True, kw_only=True)
class DroppedDataset:
    """What dropping a dataset erased, or would erase in a dry run."""

    name: str
    rows: int
    files: int
    bytes: int
    dry_run: bool
    record: str | None = None
    bytes_gone_after: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class DeletedRows:
    """What a delete erased of a dataset, or would erase in a dry run."""

    name: str
    rows: int
    files_rewritten: int
    dry_run: bool
    record: str | None = None
    bytes_gone_after: datetime | None = None


@workload("maintenance")
def drop_dataset(lake: Lake, name: str, options: TaskOptions) -> DroppedDataset:
    """The dataset is gone with one commit to the registry. Its table is emptied after that."""
    with lake.catalog.reading():
        snapshot = _newest(lake, name)
        snapshot.require_writable(removing_rows=True)
        report = DroppedDataset(
            name=name,
            rows=snapshot.row_count,
            files=snapshot.file_count,
            bytes=snapshot.size,
            dry_run=options.dry_run,
        )
        if options.dry_run:
            return report
        with lease(lake, options):
            if (registered_at := _registered_at(lake, name)) is None:
                raise NotFoundError(f"There is no dataset {name}. It has just been dropped.")
            record = records.new_record(lake, "dataset", dataset=name, registered_at=registered_at)
            carry_out_drop(lake, record, options)
    return replace(report, record=record.key, bytes_gone_after=records.bytes_gone_after(lake))


@workload("maintenance")
def delete_rows(
    lake: Lake, name: str, where: Sequence[str], options: TaskOptions, *, everything: bool = False
) -> DeletedRows:
    """In one commit, delete the rows that meet every condition."""
    if bool(where) == everything:
        raise InvalidInputError("Give either conditions, like region=north, or ask for all rows.")
    with lake.catalog.reading():
        snapshot = _newest(lake, name)
        snapshot.require_writable(removing_rows=True)
        table = registry.find(lake.catalog, name)
        conditions = [parse_condition(table, text) for text in where]
        record, counts = _record_of(lake, snapshot, table, conditions)
        if not record or options.dry_run:
            return _report(name, counts, options)
        with lease(lake, options):
            report = _report(name, _delete_recorded(lake, record, options), options)
    return replace(report, record=record.key, bytes_gone_after=records.bytes_gone_after(lake))


def lease(lake: Lake, options: TaskOptions) -> AbstractContextManager[HeldLease]:
    """Held while an erasure of datasets is carried out."""
    return hold(lake, "erase", DATASET_REGISTRY.name, patience=options.patience)


def carry_out_drop(lake: Lake, record: Erasure, options: TaskOptions) -> int:
    """Gives 1 if the dataset was there, and else 0."""
    name = str(record.dataset)
    if options.dry_run:
        return int(_registered_at(lake, name) == record.registered_at)
    job = Job(lake, "delete", DATASET_REGISTRY.name, options)
    with job.lease() as held, records.recording(lake, record):
        dropped = _unregister(job, held, record)
        registry.empty_dropped(lake.catalog, name)
        registry.open_registered(lake.datasets, "commit")
    return int(dropped)


def carry_out_delete(lake: Lake, record: Erasure, options: TaskOptions) -> int:
    """Gives the number of rows that were there."""
    return _delete_recorded(lake, record, options).total()


def _newest(lake: Lake, name: str) -> Snapshot:
    registry.refresh_registered(lake.datasets, "commit")
    return lake.catalog.handle(registry.find(lake.catalog, name)).refresh("commit")


def _registered_at(lake: Lake, name: str) -> datetime | None:
    snapshot = lake.catalog.handle(DATASET_REGISTRY).refresh("commit")
    found = lake.scanner.scan(snapshot, OneOf("name", [name]), columns=["registered_at"])
    first: datetime | None = pc.min(found["registered_at"]).as_py()
    return first


def _unregister(job: Job, held: HeldLease, record: Erasure) -> bool:
    name = str(record.dataset)
    choice, in_force = RowChoice([OneOf("name", [name])]), DATASET_REVISION + name
    for _ in range(rows.ATTEMPTS):
        if _registered_at(job.lake, name) != record.registered_at:
            return False
        snapshot = job.handle.snapshot
        revision = snapshot.transactions[in_force]

        def require_same_revision(base: Snapshot, planned: int = revision) -> None:
            if base.transactions[in_force] != planned:
                raise CommitConflictError(f"{name} has gained a column meanwhile.")

        files = choice.counts(job.lake.scanner, snapshot)
        change = replace(
            rows.rewritten(job, held, snapshot, files, choice),
            transactions={in_force: 0, DATASET_DROPPED + name: revision},
            require=require_same_revision,
        )
        try:
            rows.commit(job, held, change)
        except CommitConflictError:
            continue
        return True
    raise CommitConflictError(f"Too many writers are registering {name}.")


def _record_of(
    lake: Lake, snapshot: Snapshot, table: DatasetTable, conditions: list[Condition]
) -> tuple[Erasure | None, Counter[DataFile]]:
    """Names the rows that meet the conditions without their values. None if there are none."""
    by_value = any(each.column not in _ADDED_COLUMNS for each in conditions)
    counts, hashes, latest = Counter[DataFile](), set[str](), list[datetime]()
    columns = _hashed_columns(table) if by_value else ()
    for file, found in _choice(conditions).found_in(lake.scanner, snapshot, columns):
        counts[file] += len(found)
        latest.append(pc.max(found[TIME_COLUMN]).as_py())
        if by_value and counts.total() > MOST_ROWS:
            raise InvalidInputError(
                f"One delete by values takes {MOST_ROWS:,} rows, and more meet these conditions. "
                f"Take them in parts, with a condition on {TIME_COLUMN}."
            )
        hashes.update(_hashes(found.select(columns)) if by_value else ())
    if not counts:
        return None, counts
    record = records.new_record(
        lake,
        "rows",
        dataset=table.dataset.name,
        inserted_until=max(latest),
        batch_conditions=[_spelled(each) for each in conditions if each.column in _ADDED_COLUMNS],
        row_hashes=sorted(hashes) if by_value else None,
        dates=sorted({times.from_day_number(file.day) for file in counts}),
    )
    return record, counts


def _delete_recorded(lake: Lake, record: Erasure, options: TaskOptions) -> Counter[DataFile]:
    if options.dry_run:
        return _delete(lake, record, options)
    with records.recording(lake, record):
        return _delete(lake, record, options)


def _delete(lake: Lake, record: Erasure, options: TaskOptions) -> Counter[DataFile]:
    registry.refresh_registered(lake.datasets, "commit")
    try:
        table = registry.find(lake.catalog, str(record.dataset))
    except NotFoundError:
        return Counter()
    conditions = [parse_condition(table, text) for text in record.batch_conditions]
    until = pa.scalar(record.inserted_until, table.schema.field(TIME_COLUMN).type)
    conditions.append(Condition(TIME_COLUMN, "<=", until))
    choice = replace(_choice(conditions), days={times.day_number(day) for day in record.dates})
    if record.row_hashes is not None:
        hashes, columns = set(record.row_hashes), _hashed_columns(table)

        def is_named(found: pa.Table) -> pa.Array:
            return pa.array([each in hashes for each in _hashes(found.select(columns))], pa.bool_())

        choice = replace(choice, test=is_named, columns=columns)
    return rows.erase_rows(Job(lake, "delete", table.name, options), choice)


def _choice(conditions: list[Condition]) -> RowChoice:
    return RowChoice(
        [each for condition in conditions for each in condition.filters()],
        test=lambda found: passing(found, conditions),
        columns=[condition.column for condition in conditions],
    )


def _spelled(condition: Condition) -> str:
    """With a time such as `now-1d` made absolute."""
    if condition.value is None:
        return f"{condition.column} is null"
    return f"{condition.column}{condition.operator}{orjson.dumps(condition.value.as_py()).decode()}"


def _hashed_columns(table: DatasetTable) -> list[str]:
    return sorted([*table.dataset.columns.names, *_ADDED_COLUMNS])


def _hashes(found: pa.Table) -> list[str]:
    """They are stored, so they must never change. Nulls are left out: columns may be added."""
    hashes = []
    for row in found.to_pylist():
        values = {name: value for name, value in row.items() if value is not None}
        hashes.append(hashlib.sha256(orjson.dumps(_plain(values), default=str)).hexdigest()[:32])
    return hashes


def _plain(value: object) -> object:
    """JSON would write NaN and both infinities alike."""
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return repr(value) if isinstance(value, float) else value


def _report(name: str, counts: Counter[DataFile], options: TaskOptions) -> DeletedRows:
    return DeletedRows(
        name=name, rows=counts.total(), files_rewritten=len(counts), dry_run=options.dry_run
    )
