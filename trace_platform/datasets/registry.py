"""The tables that are declared at run time.

`dataset_registry` decides what each dataset is. It has a transaction for each, whose number is the
revision in force: so a snapshot alone tells what has changed, and a commit can require that nothing
has. A dataset's own Delta metadata follows, and the next writer mends it if a crash came between.

A dropped dataset keeps its empty Delta table, and its revisions go on if its name is used again. So
a process that has not heard of the drop can never write into the dataset that follows it.
"""

import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from trace_platform.errors import (
    IncompatibleError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from trace_platform.settings import Settings
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.damage import DamagedFileError
from trace_platform.storage.delta.files import Action, DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest, Origin
from trace_platform.storage.delta.metadata import schema_string
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import (
    DATASET_DROPPED,
    DATASET_REVISION,
    DATASET_REVISION_PROPERTY,
    LAST_ERASURE,
)
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import MissingObjectError
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.datasets import Dataset, DatasetTable, declare, evolve, table_name

_ATTEMPTS = 20

_redeclaring = threading.Lock()
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registration:
    """The answer to registering a dataset: its table, and what the request changed."""

    table: DatasetTable
    outcome: Literal["created", "changed", "unchanged"]


@dataclass(frozen=True)
class DatasetStore:
    """The parts that registering datasets and inserting their rows work with."""

    catalog: Catalog
    scanner: Scanner
    settings: Settings
    creates_tables: bool
    """Whether this process makes a registered dataset's table where it is missing."""


def open_registered(dataset_store: DatasetStore, origin: Origin = "background") -> None:
    """Open the datasets, and the columns, that the registry's snapshot has and this process lacks.

    Only servers and writers make what is missing, so that a check can leave the lake as it is.
    """
    create = dataset_store.creates_tables or origin == "commit"
    dataset_store.catalog.open([DATASET_REGISTRY], create=create, origin=origin)
    revisions, dropped = _revisions(dataset_store.catalog), _dropped(dataset_store.catalog)
    for table in datasets(dataset_store.catalog):
        if table.dataset.revision <= dropped.get(table.dataset.name, 0):
            dataset_store.catalog.close(table)
    known = {
        table.dataset.name: table.dataset.revision for table in datasets(dataset_store.catalog)
    }
    behind = [name for name, revision in revisions.items() if known.get(name, 0) < revision]
    if not behind:
        return
    tables = [declare(dataset) for dataset in _read(dataset_store, behind).values()]
    try:
        dataset_store.catalog.open(tables, create=create, origin=origin)
    except IncompatibleError:
        for table in tables:  # One user's damaged table must not stop the platform.
            try:
                dataset_store.catalog.open([table], create=create, origin=origin)
            except IncompatibleError as error:
                _log.warning("Could not open a dataset", extra={"cause": str(error)})
    with _redeclaring:
        for table in tables:
            handle = dataset_store.catalog.handles.get(table.name)
            if handle and _revision(handle.snapshot) < table.dataset.revision:
                handle.redeclare(table)


def open_readable(dataset_store: DatasetStore, origin: Origin = "background") -> None:
    """`open_registered`, except that a damaged registry leaves the other tables usable."""
    try:
        open_registered(dataset_store, origin)
    except (DamagedFileError, MissingObjectError) as error:
        _log.warning("Could not open the datasets", extra={"cause": str(error)})


def revisions_without(dataset_store: DatasetStore, lost: Collection[DataFile]) -> dict[str, int]:
    """The registry's transactions once it has lost these files.

    Each dataset goes back to its last revision that is left, or to none, to be registered anew.
    """
    registry, paths = (
        dataset_store.catalog.handle(DATASET_REGISTRY).snapshot,
        {file.path for file in lost},
    )
    kept = [file for file in registry.files() if file.path not in paths]
    rows = dataset_store.scanner.read(
        dataset_store.scanner.plan(registry, among=kept), ["name", "revision"]
    )
    left = {row["name"]: row["revision"] for row in rows.sort_by("revision").to_pylist()}
    return {DATASET_REVISION + name: left.get(name, 0) for name in _revisions_in(registry)}


def refresh_registered(dataset_store: DatasetStore, origin: Origin) -> None:
    """`open_registered` on the newest registry, for writers and processes that do not follow."""
    if handle := dataset_store.catalog.handles.get(DATASET_REGISTRY.name):
        handle.refresh(origin)
    open_registered(dataset_store, origin)


def datasets(catalog: Catalog) -> list[DatasetTable]:
    tables = (handle.table for _, handle in sorted(catalog.handles.items()))
    return [table for table in tables if isinstance(table, DatasetTable)]


def find(catalog: Catalog, name: str) -> DatasetTable:
    handle = catalog.handles.get(table_name(name))
    if handle and isinstance(table := handle.table, DatasetTable):
        return table
    if name in _revisions(catalog):
        raise UnavailableError(f"The dataset {name} is not open yet. If this lasts, see the log.")
    raise NotFoundError(f"There is no dataset {name}. Register it first.")


def register(dataset_store: DatasetStore, wanted: Dataset) -> Registration:
    """Make the dataset, or add nullable columns to it. Any other difference is a conflict."""
    for _ in range(_ATTEMPTS):
        refresh_registered(dataset_store, "commit")
        current = _read(dataset_store, [wanted.name]).get(wanted.name)
        try:
            dataset = evolve(current, wanted) if current else _first(dataset_store.catalog, wanted)
            if dataset is not current:
                _record(dataset_store, dataset, current.revision if current else 0)
        except CommitConflictError:
            continue
        open_registered(dataset_store, "commit")
        table = find(dataset_store.catalog, wanted.name)
        publish_columns(dataset_store.catalog, table)
        if current is None:
            return Registration(table, "created")
        return Registration(table, "unchanged" if dataset is current else "changed")
    raise UnavailableError(f"Too many writers are registering {wanted.name}.")


def publish_columns(catalog: Catalog, table: DatasetTable) -> None:
    """Bring the table's Delta schema, which outside readers go by, up to its declaration."""
    handle, revision = catalog.handle(table), table.dataset.revision

    def require_older(snapshot: Snapshot) -> None:
        if int(snapshot.properties.get(DATASET_REVISION_PROPERTY, 1)) >= revision:
            raise CommitConflictError("The columns are published already.")

    with suppress(CommitConflictError):
        require_older(snapshot := handle.snapshot)
        metadata = _metadata(snapshot, table)
        handle.commit(
            CommitRequest(operation="ADD COLUMNS", metadata=metadata, require=require_older)
        )


def was_dropped(snapshot: Snapshot, dataset: Dataset) -> bool:
    """Whether a dataset's own table has been emptied since this revision of it."""
    return snapshot.transactions.get(DATASET_DROPPED + dataset.name, 0) >= dataset.revision


def open_dropped(catalog: Catalog) -> Catalog:
    """The tables of the datasets that are dropped now, in a catalog of their own."""
    registered = _revisions(catalog)
    dropped = (each for each in _dropped(catalog).items() if each[0] not in registered)
    return catalog.aside([_without_columns(name, revision) for name, revision in dropped])


def empty_dropped(catalog: Catalog, name: str) -> None:
    """If the registry says that a dataset was dropped, take the rows and columns from its table."""
    if not (revision := _dropped(catalog).get(name)):
        return
    table = _without_columns(name, revision)
    if not (handle := catalog.aside([table]).handles.get(table.name)):
        return
    for _ in range(_ATTEMPTS):
        if was_dropped(planned := handle.refresh("commit"), table.dataset):
            return

        def require_unchanged(base: Snapshot, version: int = planned.version) -> None:
            if base.version != version:
                raise CommitConflictError(f"{name} has changed meanwhile.")

        with suppress(CommitConflictError):
            handle.commit(
                CommitRequest(
                    operation="DROP",
                    remove=list(planned.files()),
                    metadata=_metadata(planned, table),
                    transactions={DATASET_DROPPED + name: revision},
                    version_markers=[LAST_ERASURE],
                    require=require_unchanged,
                )
            )
            return
    raise UnavailableError(f"Too many writers are committing to {name}.")


def _first(catalog: Catalog, wanted: Dataset) -> Dataset:
    """The first revision of a new dataset, which may have the name of a dropped one."""
    empty_dropped(catalog, wanted.name)  # In case the drop was cut short.
    return replace(wanted, revision=_dropped(catalog).get(wanted.name, 0) + 1)


def _without_columns(name: str, revision: int) -> DatasetTable:
    return declare(Dataset(name=name, columns=pa.schema([]), revision=revision))


def _metadata(snapshot: Snapshot, table: DatasetTable) -> Action:
    revision = {DATASET_REVISION_PROPERTY: str(table.dataset.revision)}
    return snapshot.metadata | {
        "description": table.description,
        "schemaString": schema_string(table.schema),
        "partitionColumns": list(table.partition_columns),
        "configuration": snapshot.properties | revision,
        "format": {"provider": "parquet", "options": {}},
    }


def _revision(snapshot: Snapshot) -> int:
    return snapshot.table.dataset.revision if isinstance(snapshot.table, DatasetTable) else 0


def _revisions(catalog: Catalog) -> dict[str, int]:
    handle = catalog.handles.get(DATASET_REGISTRY.name)
    return _revisions_in(handle.snapshot) if handle else {}


def _dropped(catalog: Catalog) -> dict[str, int]:
    handle = catalog.handles.get(DATASET_REGISTRY.name)
    return _revisions_in(handle.snapshot, DATASET_DROPPED) if handle else {}


def _revisions_in(registry: Snapshot, kind: str = DATASET_REVISION) -> dict[str, int]:
    return {
        name.removeprefix(kind): revision
        for name, revision in registry.transactions.items()
        if name.startswith(kind) and revision
    }


def _read(dataset_store: DatasetStore, names: Collection[str]) -> dict[str, Dataset]:
    rows = dataset_store.scanner.scan(
        dataset_store.catalog.snapshot(DATASET_REGISTRY), OneOf("name", names)
    )
    return {
        row["name"]: Dataset(
            name=row["name"],
            columns=pa.ipc.read_schema(pa.py_buffer(row["columns"])),
            partition_by=tuple(row["partition_by"]),
            description=row["description"],
            revision=row["revision"],
        )
        for row in rows.sort_by("revision").to_pylist()
    }


def _record(dataset_store: DatasetStore, dataset: Dataset, previous: int) -> None:
    def require_predecessor(registry: Snapshot) -> None:
        revisions, most = _revisions_in(registry), dataset_store.settings.max_datasets
        dropped = registry.transactions.get(DATASET_DROPPED + dataset.name, 0)
        if revisions.get(dataset.name, 0) != previous or dropped >= dataset.revision:
            raise CommitConflictError(f"Another writer has registered {dataset.name}.")
        if not previous and len(revisions) >= most:
            raise TooLargeError(f"A lake holds {most:,} datasets; see TRACE_PLATFORM_MAX_DATASETS.")

    row = {
        "name": dataset.name,
        "revision": dataset.revision,
        "registered_at": dataset_store.catalog.clock(),
        "description": dataset.description,
        "columns": dataset.columns.serialize().to_pybytes(),
        "partition_by": dataset.partition_by,
    }
    handle = dataset_store.catalog.handle(DATASET_REGISTRY)
    require_predecessor(handle.snapshot)
    rows = pa.Table.from_pylist([row], DATASET_REGISTRY.file_schema)
    handle.commit(
        CommitRequest(
            operation="WRITE",
            add=writer.write(dataset_store.catalog.store, DATASET_REGISTRY, rows),
            transactions={DATASET_REVISION + dataset.name: dataset.revision},
            require=require_predecessor,
        )
    )
