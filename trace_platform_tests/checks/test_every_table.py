"""Each declared table, and a dataset, keeps its layout through every way of writing it."""

from dataclasses import MISSING, fields
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow import types

from trace_platform.checks.partitioning import check_partitioning
from trace_platform.checks.profiles import check_profile
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.storage.parquet.writer import leaf_paths
from trace_platform.tables import TABLES
from trace_platform.tables.datasets import declare, define
from trace_platform.tables.declaration import VERSION_COLUMN, MaintenancePolicy, WriterProfile
from trace_platform_tests.maintenance.lakes import files, run
from trace_platform_tests.spans import HOUR, NOON, moment, trace_id

COLUMNS = [("order_id", pa.int64()), ("region", pa.string()), ("tags", pa.list_(pa.string()))]
DATASET = declare(define("shop.sales.orders", pa.schema(COLUMNS), ["region"]))
MIDNIGHT = moment(NOON + 12 * HOUR)
EVERY_TABLE = pytest.mark.parametrize("table", [*TABLES, DATASET], ids=lambda table: table.name)


def value(field, number):
    kind = field.type
    if field.name == VERSION_COLUMN:
        return None
    if types.is_timestamp(kind):  # On both sides of midnight.
        return MIDNIGHT + timedelta(microseconds=number % 4 - 2)
    if types.is_string(kind):
        return trace_id(number % 2 if field.name == "region" else number)
    if types.is_list(kind):
        return [value(kind.value_field, number)]
    if types.is_map(kind):
        return [("key", value(kind.item_field, number))]
    if types.is_struct(kind):
        return {child.name: value(child, number) for child in kind}
    plain = {types.is_boolean: False, types.is_binary: b"", types.is_decimal: Decimal(1)}
    return next((found for test, found in plain.items() if test(kind)), 1)


def rows(table, batch):
    schema = pa.schema(
        f.remove_metadata() for f in table.schema if f.name != table.partition_column
    )
    numbers = range(batch * 8, batch * 8 + 8)
    return pa.Table.from_pylist([{f.name: value(f, n) for f in schema} for n in numbers], schema)


@EVERY_TABLE
def test_a_table_states_its_layout_and_its_maintenance(table):
    profile, policy, leaves = table.profile, table.maintenance, leaf_paths(table.file_schema)
    assert len(profile.reason.split()) > 5 < len(policy.reason.split())
    assert profile.sort_by
    assert table.time_column in profile.statistics
    named = [
        *profile.sort_by,
        *profile.statistics,
        *profile.bloom_filters,
        *dict(profile.encodings),
    ]
    assert set(named) <= set(leaves)
    assert set(policy.key) <= set(table.schema.names)
    assert table.schema.field(table.partition_column).type == pa.date32()


def test_no_decision_of_layout_or_maintenance_has_a_default():
    undecided = {
        field.name
        for declaration in (type(TABLES[0]), WriterProfile, MaintenancePolicy)
        for field in fields(declaration)
        if field.default is MISSING
    }
    assert undecided >= {"profile", "maintenance", "sort_by", "row_group_rows", "merge", "reason"}


@EVERY_TABLE
def test_appends_and_every_kind_of_rewrite_match_the_profile_and_the_partition(platform, table):
    lake, name, seen = platform.lake, table.name, set()
    lake.catalog.open([table])

    def assert_new_files_are_right(total):
        new = [file for file in files(lake, name) if file.path not in seen]
        seen.update(file.path for file in new)
        assert new
        assert lake.catalog.snapshot(name).row_count == total
        for check in (check_profile, check_partitioning):
            assert (verdict := check(platform, name)).passed, verdict.detail
        for file in new:
            stored = pq.ParquetFile(Path(lake.store.url, file.key)).read()
            keys = stored.select(table.profile.sort_by)
            assert keys == keys.sort_by([(column, "ascending") for column in keys.column_names])
            dates = {str(time.date()) for time in stored[table.time_column].to_pylist()}
            assert dates == {file.partition_values[table.partition_column]}

    for batch, task in enumerate([None, "compact", "cluster"]):
        lake.catalog.append(table, rows(table, batch))
        assert_new_files_are_right(total := 8 * (batch + 1))
        if table.written_by == "index":  # Only its own task rewrites it: see `written_layout`.
            return
        if task:
            run(lake, task, name)
            assert_new_files_are_right(total)

    # As erasing and retention do.
    rewrite = Rewrite(lake, lake.catalog.snapshot(name), lambda: None)
    rewrite.filter(files(lake, name)[0], lambda some: some.slice(1))
    lake.catalog.handle(name).commit(rewrite.change("DELETE", erased_days=()))
    assert_new_files_are_right(total - 1)

    misplaced = rows(table, 3).append_column(table.partition_column, pa.repeat(MIDNIGHT.date(), 8))
    write_deltalake(Path(lake.store.url, name), misplaced, mode="append")
    run(lake, "compact", name)
    assert_new_files_are_right(total + 7)
