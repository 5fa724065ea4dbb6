from dataclasses import replace
from datetime import UTC, date, datetime

import orjson
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from trace_platform.checks.partitioning import check_partitioning
from trace_platform.checks.registry import checks_for
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.tables import TABLES
from trace_platform.tables.declaration import (
    TIMESTAMP,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    partition_date,
)

FIRST = datetime(2025, 3, 1, tzinfo=UTC)
LAST = datetime(2025, 3, 1, 23, 59, 59, 999_999, tzinfo=UTC)
NEXT = datetime(2025, 3, 2, tzinfo=UTC)
EVENTS = Table(
    name="events",
    description="",
    schema=pa.schema([("at", TIMESTAMP), partition_date("day", "at")]),
    time_column="at",
    partition_column="day",
    written_by="api",
    profile=WriterProfile(
        version=1,
        reason="",
        sort_by=("at",),
        row_group_rows=2,
        target_file_rows=10,
        statistics=("at",),
    ),
    maintenance=MaintenancePolicy(reason="", merge=Merge.KEEP),
)


def rows(*moments, **columns):
    return pa.table({"at": pa.array(moments, TIMESTAMP), **columns})


def written_by_another_tool(platform, data, partition_by):
    write_deltalake(f"{platform.settings.lake}/events", data, partition_by=partition_by)
    platform.lake.catalog.open([EVENTS], create=False)
    return check_partitioning(platform, "events")


def test_every_table_has_the_blocking_check_and_passes_it_when_new(platform):
    checks = [check for check in checks_for(TABLES) if check.name == "partition_column"]
    assert [check.asset for check in checks] == [table.name for table in TABLES]
    assert all(check.blocking and check.run(platform).passed for check in checks)


def test_rows_at_the_edges_of_a_date_pass_without_a_file_being_read(on_s3, proxy, platform):
    platform.lake.catalog.open([EVENTS])
    platform.lake.catalog.append(
        EVENTS, rows(FIRST, LAST, NEXT, datetime(1969, 5, 1, 12, tzinfo=UTC))
    )
    proxy.reset()
    verdict = check_partitioning(platform, "events")
    assert (verdict.passed, verdict.figures) == (
        True,
        {"sample_size": 3, "files": 3, "offending_files": 0},
    )
    assert not proxy.requests()


@pytest.mark.parametrize("statistics", [True, False])
def test_only_the_file_in_the_wrong_partition_is_named(platform, statistics):
    platform.lake.catalog.open([EVENTS])
    right, wrong = writer.write(platform.lake.store, EVENTS, rows(FIRST, NEXT))
    wrong = replace(wrong, action=wrong.action | {"partitionValues": {"day": "2025-03-01"}})
    files = [right, wrong]
    if not statistics:
        stats = orjson.dumps({"numRecords": 1}).decode()
        files = [replace(file, action=file.action | {"stats": stats}) for file in files]
    platform.lake.catalog.handle(EVENTS).commit(CommitRequest(operation="WRITE", add=files))

    verdict = check_partitioning(platform, "events")
    assert not verdict.passed
    assert [(o.subject, o.fault) for o in verdict.violations] == [
        (wrong.path, "holds rows of 2025-03-02")
    ]
    assert wrong.path in verdict.detail


@pytest.mark.parametrize(
    ("data", "partition_by", "fault"),
    [
        (rows(FIRST, day=[date(2025, 3, 1)]), None, "partitioned by nothing"),
        (rows(FIRST, day=["2025-03-01"]), ["day"], "not as date32"),
        (rows(FIRST, day=pa.nulls(1, pa.date32())), ["day"], "has no partition date"),
        (rows(FIRST, NEXT, day=[date(2025, 3, 1)] * 2), ["day"], "holds rows of 2025-03-02"),
        (rows(None, day=[date(2025, 3, 1)]), ["day"], "holds rows with no at"),
    ],
)
def test_a_table_that_another_tool_laid_out_wrongly_fails(platform, data, partition_by, fault):
    verdict = written_by_another_tool(platform, data, partition_by)
    assert not verdict.passed
    assert fault in verdict.detail


def test_a_table_that_another_tool_laid_out_rightly_passes(platform):
    data = rows(FIRST, LAST, day=[date(2025, 3, 1)] * 2)
    assert written_by_another_tool(platform, data, ["day"]).passed
