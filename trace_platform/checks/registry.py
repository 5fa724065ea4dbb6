"""Every check. Dagster's asset checks are built from this list."""

from collections.abc import Iterable
from functools import partial

from trace_platform.checks.model import Check
from trace_platform.checks.partitioning import check_partitioning
from trace_platform.tables.declaration import Table


def checks_for(tables: Iterable[Table]) -> list[Check]:
    return [check for table in tables for check in _table_checks(table)]


def _table_checks(table: Table) -> list[Check]:
    return [
        Check(
            name="partition_column",
            asset=table.name,
            blocking=True,
            description=f"The table is partitioned by `{table.partition_column}`, a date32 that is "
            f"the UTC date of `{table.time_column}` in every file.",
            run=partial(check_partitioning, name=table.name),
        ),
    ]
