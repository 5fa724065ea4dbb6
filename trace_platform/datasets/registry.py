"""The tables that are declared at run time.

`dataset_registry` decides what each dataset is. It has a transaction for each, whose number is the
revision in force: so a snapshot alone tells what has changed, and a commit can require that nothing
has. A dataset's own Delta metadata follows, and the next writer mends it if a crash came between.
"""

import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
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
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest, Origin
from trace_platform.storage.delta.metadata import schema_string
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import DATASET_REVISION, DATASET_REVISION_PROPERTY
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
    revisions = _revisions(dataset_store.catalog)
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
        dataset = evolve(current, wanted) if current else wanted
        if dataset is not current:
            try:
                _record(dataset_store, dataset)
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
        metadata = snapshot.metadata | {
            "schemaString": schema_string(table.schema),
            "configuration": snapshot.properties | {DATASET_REVISION_PROPERTY: str(revision)},
            "format": {"provider": "parquet", "options": {}},
        }
        handle.commit(
            CommitRequest(operation="ADD COLUMNS", metadata=metadata, require=require_older)
        )


def _revision(snapshot: Snapshot) -> int:
    return snapshot.table.dataset.revision if isinstance(snapshot.table, DatasetTable) else 0


def _revisions(catalog: Catalog) -> dict[str, int]:
    handle = catalog.handles.get(DATASET_REGISTRY.name)
    return _revisions_in(handle.snapshot) if handle else {}


def _revisions_in(registry: Snapshot) -> dict[str, int]:
    return {
        name.removeprefix(DATASET_REVISION): revision
        for name, revision in registry.transactions.items()
        if name.startswith(DATASET_REVISION) and revision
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


def _record(dataset_store: DatasetStore, dataset: Dataset) -> None:
    def require_predecessor(registry: Snapshot) -> None:
        revisions, most = _revisions_in(registry), dataset_store.settings.max_datasets
        if revisions.get(dataset.name, 0) != dataset.revision - 1:
            raise CommitConflictError(f"Another writer has registered {dataset.name}.")
        if dataset.revision == 1 and len(revisions) >= most:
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
