"""Finding the data files that cannot be read, and taking them out of their tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from enum import IntEnum

from trace_platform import times
from trace_platform.datasets import registry
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.lake import Lake
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.maintenance.tasks import derive, index
from trace_platform.storage.delta.damage import DamagedFileError, wrong_size
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.paths import is_outside
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.footer import read_footer
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import MissingObjectError
from trace_platform.tables import TABLES
from trace_platform.tables.dataset_registry import DATASET_REGISTRY

_MISSING = "it is missing"


class Inspection(IntEnum):
    """How closely files are examined. Each level includes those before it."""

    SIZES = 1
    """One listing of the table."""
    FOOTERS = 2
    """A request for each file."""
    ROWS = 3
    """Every byte is read and decoded."""


@dataclass(frozen=True, kw_only=True)
class DamagedFile:
    """A file that cannot be read, and what the log says that it held."""

    table: str
    path: str
    cause: str
    rows: int | None
    date: date | None
    first_time: datetime | None
    last_time: datetime | None
    rows_lost: bool
    """False where the rows can be derived again."""


def damaged_files(
    lake: Lake, table_name: str, inspection: Inspection = Inspection.SIZES
) -> list[DamagedFile]:
    """The table's live files that cannot be read. This changes nothing."""
    with lake.catalog.reading():
        snapshot = lake.catalog.handle(table_name).snapshot
        return _described(snapshot, _causes(lake, snapshot, inspection))


def repair(
    lake: Lake, table_name: str | None, inspection: Inspection, options: TaskOptions
) -> list[DamagedFile]:
    """Drop the damaged files of one table, or of all, and derive again what that affects."""
    found: list[DamagedFile] = []
    repaired: list[Job] = []
    for name in _tables(lake, table_name):
        job = Job(lake, "delete", name, options)  # It takes the lease of a delete.
        options.progress(f"repair {name}: examining files")
        with lake.catalog.reading():
            snapshot = job.handle.refresh("maintenance")
            causes = _causes(lake, snapshot, inspection)
        found += _described(snapshot, causes)
        if causes and not options.dry_run:
            hooks_of(job).drop_damaged(list(causes))
            repaired.append(job)
    # Only now, since what follows an erasure reads tables that may have been damaged too.
    for job in repaired:
        hooks_of(job).after_erasure()
    return found


def _tables(lake: Lake, wanted: str | None) -> Iterator[str]:
    """Spans come before what is derived from them, and the registry before the datasets."""
    if wanted and wanted in lake.catalog.handles:
        yield wanted
        return
    built_in = [*dict.fromkeys(table.name for table in (*TABLES, DATASET_REGISTRY))]
    if not wanted:
        yield from (name for name in built_in if name in lake.catalog.handles)
    registry.open_readable(lake.datasets, "maintenance")
    yield from (
        [wanted] if wanted else [name for name in lake.catalog.handles if name not in built_in]
    )


def _causes(lake: Lake, snapshot: Snapshot, inspection: Inspection) -> dict[DataFile, str]:
    store, table = lake.store, snapshot.table
    sizes = {stored.key: stored.size for stored in store.list(table.name)}
    uncached = Scanner(store, 0, 0)

    def by_footer(file: DataFile) -> str | None:
        if is_outside(file.path):
            return "it is outside the table's folder"
        if file.key not in sizes:
            return _MISSING
        if sizes[file.key] != file.size:
            return wrong_size(file, sizes[file.key])
        if inspection < Inspection.FOOTERS:
            return None
        return _failure(lambda: read_footer(store, table, file))

    def by_rows(file: DataFile) -> str | None:
        if inspection < Inspection.ROWS:
            return None
        plan = uncached.plan(snapshot, among=[file])
        return _failure(lambda: sum(map(len, uncached.batches(plan))))

    files = sorted(snapshot.files(), key=lambda file: file.path)
    return {
        file: cause
        for file, first in zip(files, store.map(by_footer, files), strict=True)
        if (cause := first or by_rows(file))
    }


def _failure(read: Callable[[], object]) -> str | None:
    """An outage is raised, since it says nothing of the file."""
    try:
        read()
    except DamagedFileError as error:
        return error.cause
    except MissingObjectError:
        return _MISSING
    return None


def _described(snapshot: Snapshot, causes: dict[DataFile, str]) -> list[DamagedFile]:
    table, sealed, described = snapshot.table, sealed_days(snapshot), []
    for file, cause in causes.items():
        dated, (first, last) = file.day != NO_DAY, file.time_span(table)
        described.append(
            DamagedFile(
                table=table.name,
                path=file.path,
                cause=cause,
                rows=file.rows,
                date=times.from_day_number(file.day) if dated else None,
                first_time=times.from_micros(first) if dated else None,
                last_time=times.from_micros(last) if dated else None,
                rows_lost=file.day in sealed or not (derive.applies(table) or index.applies(table)),
            )
        )
    return described
