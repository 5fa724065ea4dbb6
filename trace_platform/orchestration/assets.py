"""What Dagster shows of a table, all of it from the table's declaration."""

from dataclasses import asdict
from datetime import date, timedelta
from enum import Enum

import dagster as dg
import pyarrow as pa

from trace_platform import times
from trace_platform.derive.engine.seals import sealed_days, thinned_days
from trace_platform.maintenance.runner import TASKS
from trace_platform.orchestration.names import asset_key
from trace_platform.settings import Settings
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.tables.datasets import DatasetTable, sql_name
from trace_platform.tables.declaration import MaintenancePolicy, Table, WriterProfile, describe


def is_computed(table: Table) -> bool:
    """Whether a maintenance task writes the table, so that Dagster can materialize it."""
    return table.written_by in TASKS


def has_dates(table: Table) -> bool:
    """Users write their own tables now and then, so a date with no rows means nothing there."""
    return table.written_by != "api"


def code_version(table: Table) -> str:
    """A table's format version rises whenever the same input would give other rows."""
    return str(table.format_version)


def table_spec(table: Table, settings: Settings, first_date: date) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(
            field.name,
            _type_name(field.type),
            describe(field) or None,
            dg.TableColumnConstraints(nullable=field.nullable),
        )
        for field in table.schema
    ]
    return dg.AssetSpec(
        asset_key(table.name),
        deps=[asset_key(name) for name in table.upstream],
        description=table.description,
        group_name=_group(table),
        code_version=code_version(table),
        partitions_def=_dates_from(first_date) if has_dates(table) else None,
        tags={"written_by": table.written_by},
        kinds={"deltalake"},
        metadata={
            "dagster/column_schema": dg.TableSchema(columns),
            "dagster/uri": f"{settings.lake}/{table.name}",
            "dagster/table_name": sql_name(table),
            "partitioned_by": ", ".join(table.partition_columns),
            "writer_profile": _as_json(table.profile),
            "maintenance_policy": _as_json(table.maintenance),
        },
    )


def table_figures(snapshot: Snapshot) -> dict[str, int]:
    """On every event of a table's asset under the same names, so that each makes one plot."""
    retained = {"thinned_dates": thinned_days(snapshot), "sealed_dates": sealed_days(snapshot)}
    return {
        "delta_version": snapshot.version,
        "dagster/row_count": snapshot.row_count,
        "files": snapshot.file_count,
        "bytes": snapshot.size,
        **{name: len(days) for name, days in retained.items() if days},
    }


def _dates_from(first: date) -> dg.DailyPartitionsDefinition:
    """Up to and including today."""
    return dg.DailyPartitionsDefinition(start_date=str(first), timezone="UTC", end_offset=1)


def _group(table: Table) -> str:
    """The graph shows only the last part of a key, so a dataset's group gives the rest."""
    if isinstance(table, DatasetTable):
        return table.name.rpartition("/")[0]
    return "lake" if has_dates(table) else "records"


def _type_name(kind: pa.DataType) -> str:
    """A struct's fields would push the descriptions off the page."""
    if pa.types.is_list(kind):
        return f"list<{_type_name(kind.value_type)}>"
    return "struct" if pa.types.is_struct(kind) else str(kind)


def _as_json(declaration: WriterProfile | MaintenancePolicy) -> dg.JsonMetadataValue:
    return dg.MetadataValue.json({name: _plain(v) for name, v in asdict(declaration).items()})


def _plain(value: object) -> object:
    match value:
        case timedelta():
            return times.format_duration(value)
        case Enum():
            return value.value
        case tuple() if value and isinstance(value[0], tuple):
            return dict(value)
        case tuple():
            return list(value)
    return value
