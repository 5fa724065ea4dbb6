"""Users' own tables: what a user registers, and the declaration that follows from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow import types
from pydantic import BaseModel

from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.tables import json_schema
from trace_platform.tables.dataset_columns import (
    checked_description,
    spelled,
    storable,
    type_name,
)
from trace_platform.tables.declaration import (
    COMMIT_VERSION,
    TIMESTAMP,
    VERSION_COLUMN,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    column,
    partition_date,
)

SchemaSource: TypeAlias = pa.Schema | Mapping[str, Any] | type[BaseModel]

OWN_CATALOG = "trace_platform"
"""In SQL, the catalog of the tables that are not datasets."""
TIME_COLUMN, BATCH_COLUMN = "inserted_at", "insert_batch_id"
MAX_PARTITION_COLUMNS = 4

_ADDED_COLUMNS = (
    column(TIME_COLUMN, TIMESTAMP, "When the row was inserted.", nullable=False),
    column(BATCH_COLUMN, pa.string(), "Shared by the rows of one insert.", nullable=False),
    COMMIT_VERSION,
    partition_date("partition_date", TIME_COLUMN),
)
_LAYOUT_VERSION = 2
"""Raise it with any change to how `declare` makes a profile."""
_COLUMNS_WITH_STATISTICS = 32
_NAME = re.compile(r"[a-z][a-z0-9_]{0,62}(\.[a-z][a-z0-9_]{0,62}){2}")
_FOLDER_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
_ID_LIKE = re.compile(r"(?i:(^|[_-])(id|uuid|guid|key))$|[a-z0-9](Id|ID|Uuid|UUID|Key)$")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A user's own table, as it was registered."""

    name: str
    """`catalog.schema.name`."""
    columns: pa.Schema
    partition_by: tuple[str, ...] = ()
    description: str = ""
    revision: int = 1
    """Rises each time columns are added, and goes on if the name is dropped and used again."""


@dataclass(frozen=True, kw_only=True)
class DatasetTable(Table):
    """The table declaration that follows from a registered dataset."""

    dataset: Dataset


def table_name(name: str) -> str:
    """A dataset's path below the lake. Only a name that is safe as one gets through."""
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{name[:200]!r} is not a dataset name. Write catalog.schema.name, each part up to 63 "
            "lower-case letters, digits and underscores, starting with a letter."
        )
    catalog, schema, _ = parts = name.split(".")
    if catalog == OWN_CATALOG or schema == "information_schema":
        raise InvalidInputError(
            f"The catalog {OWN_CATALOG} and the schema information_schema are reserved."
        )
    return "/".join(["datasets", *parts])


def sql_name(table: Table) -> str:
    return table.dataset.name if isinstance(table, DatasetTable) else table.name


def define(
    name: str, schema: SchemaSource, partition_by: Sequence[str] = (), description: str = ""
) -> Dataset:
    """A dataset from an Arrow schema, a JSON Schema or a Pydantic model. Raises if it is unfit."""
    table_name(name)
    if isinstance(schema, type):
        schema = schema.model_json_schema(mode="serialization")  # type: ignore[attr-defined]
    columns = storable(schema if isinstance(schema, pa.Schema) else json_schema.columns_of(schema))
    for added in _ADDED_COLUMNS:
        if added.name in map(str.lower, columns.names):
            raise InvalidInputError(f"Every dataset gets a column {added.name}; rename yours.")
    _check_partitions(columns, partition_by)
    return Dataset(
        name=name,
        columns=columns,
        partition_by=tuple(partition_by),
        description=checked_description(description, name),
    )


def evolve(current: Dataset, wanted: Dataset) -> Dataset:
    """`current` itself if nothing differs, or its next revision if nullable columns are added."""
    old, new = ({field.name: field for field in each.columns} for each in (current, wanted))
    added = [field for name, field in new.items() if name not in old]
    refused = [
        *(
            f"- {name}: {spelled(field)} (removed)"
            for name, field in old.items()
            if name not in new
        ),
        *(
            f"~ {name}: {spelled(field)} -> {spelled(new[name])}"
            for name, field in old.items()
            if name in new and spelled(field) != spelled(new[name])
        ),
        *(f"+ {f.name}: {spelled(f)} (must be nullable)" for f in added if not f.nullable),
    ]
    if current.partition_by != wanted.partition_by:
        refused.append(f"~ partition_by: {[*current.partition_by]} -> {[*wanted.partition_by]}")
    if refused:
        heading = f"{current.name} is registered already, and only nullable columns can be added:"
        raise ConflictError("\n".join([heading, *refused]))
    if not added:
        return current
    columns = pa.schema([*current.columns, *added])
    return replace(current, columns=columns, revision=current.revision + 1)


def declare(dataset: Dataset) -> DatasetTable:
    comparable = [
        field
        for field in dataset.columns
        if field.name not in dataset.partition_by
        and (type_name(field) in ("string", "timestamp", "date") or types.is_integer(field.type))
    ]
    ids = [f.name for f in comparable if _ID_LIKE.search(f.name) and not types.is_temporal(f.type)]
    measured = [field.name for field in comparable[:_COLUMNS_WITH_STATISTICS]]
    return DatasetTable(
        dataset=dataset,
        name=table_name(dataset.name),
        description=dataset.description or f"The dataset {dataset.name}.",
        schema=pa.schema([*dataset.columns, *_ADDED_COLUMNS]),
        time_column=TIME_COLUMN,
        extra_partitions=dataset.partition_by,
        written_by="api",
        profile=WriterProfile(
            version=_LAYOUT_VERSION + dataset.revision - 1,
            reason="Rows stay in the order of their arrival, so time filters prune. Blooms find a "
            "row by any id-like column, and a retried insert by its batch id.",
            sort_by=(TIME_COLUMN,),
            row_group_rows=16_384,
            target_file_rows=500_000,
            statistics=(TIME_COLUMN, BATCH_COLUMN, VERSION_COLUMN, *measured),
            abridged_in_log=tuple(f.name for f in comparable if types.is_string(f.type)),
            bloom_filters=(BATCH_COLUMN, *ids),
        ),
        maintenance=MaintenancePolicy(
            reason="Each insert adds a file to each partition that it touches. Equal rows may be "
            "meant, and users' records do not expire with traces.",
            merge=Merge.KEEP,
            expires=False,
        ),
    )


def _check_partitions(columns: pa.Schema, names: Sequence[str]) -> None:
    if len(set(names)) < len(names) or len(names) > MAX_PARTITION_COLUMNS:
        raise InvalidInputError(f"Partition by up to {MAX_PARTITION_COLUMNS} different columns.")
    for name in names:
        if name not in columns.names:
            raise InvalidInputError(f"The partition column {name[:200]!r} is not in the schema.")
        field = columns.field(name)
        if not (type_name(field) in ("string", "date", "bool") or types.is_integer(field.type)):
            raise InvalidInputError(
                f"The partition column {name!r} is {type_name(field)}; it must be text, an "
                "integer, a boolean or a date."
            )
        if not _FOLDER_NAME.fullmatch(name):
            raise InvalidInputError(
                f"The partition column {name!r} names folders, so it must be up to 63 ASCII "
                "letters, digits and underscores, starting with a letter."
            )
