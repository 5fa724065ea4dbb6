"""An asset for each table, generated from its declaration."""

import dagster as dg

from trace_platform.tables.declaration import Table


def table_spec(table: Table) -> dg.AssetSpec:
    return dg.AssetSpec(table.name, deps=table.upstream, description=table.description)
