"""Rewrites go by the declaration alone."""

import uuid
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.maintenance.compaction.key_ranges import KeyRanges, RangeLimits
from trace_platform.maintenance.runner import run_tasks
from trace_platform.tables import TABLES
from trace_platform.tables.declaration import (
    COMMIT_VERSION,
    TIMESTAMP,
    VERSION_COLUMN,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    partition_date,
)
from trace_platform_tests.maintenance.lakes import files, fill, outside, run
from trace_platform_tests.spans import NOON, moment

COLUMNS = ("region", "name", "number", "value")
ROW = st.tuples(
    st.sampled_from([None, "eu", "a/b %"]),
    st.sampled_from([None, "", "a", "b", "é", "z"]),
    st.none() | st.integers(0, 3),
    st.integers(0, 2),
)
COMMITS = st.lists(st.lists(ROW, min_size=1, max_size=20), min_size=2, max_size=4)


def declare(lake, merge, **policy):
    fields = [("region", pa.string()), ("name", pa.string()), ("number", pa.int64())]
    fields += [("value", pa.int64()), ("at", TIMESTAMP), COMMIT_VERSION]
    table = Table(
        name=f"records/{uuid.uuid4().hex}",
        description="Records.",
        schema=pa.schema([*fields, partition_date("partition_date", "at")]),
        time_column="at",
        extra_partitions=("region",),
        written_by="api",
        profile=WriterProfile(
            version=1,
            reason="So small that a few rows take several ranges.",
            sort_by=("name", "number"),
            row_group_rows=2,
            target_file_rows=6,
            statistics=("name", "at"),
        ),
        maintenance=MaintenancePolicy(
            reason="As the test asks.", merge=merge, key=("region", "name", "number"), **policy
        ),
    )
    lake.catalog.open([table])
    return table


def append(lake, table, rows):
    records = [dict(zip(COLUMNS, row, strict=True), at=moment(NOON)) for row in rows]
    schema = pa.schema(table.schema.field(name) for name in (*COLUMNS, "at"))
    lake.catalog.append(table, pa.Table.from_pylist(records, schema))


def stored(lake, table):
    rows = lake.scanner.scan(lake.catalog.snapshot(table), columns=COLUMNS)
    return Counter(tuple(row.values()) for row in rows.to_pylist())


@pytest.mark.parametrize("merge", [Merge.KEEP, Merge.DISTINCT, Merge.LATEST])
def test_clustering_merges_as_the_policy_says(lake, merge):
    @settings(max_examples=12)
    @given(COMMITS)
    def check(commits):
        if merge is Merge.LATEST:
            commits = [list({row[:3]: row for row in rows}.values()) for rows in commits]
        table = declare(lake, merge)
        for rows in commits:
            append(lake, table, rows)
        sent = [row for rows in commits for row in rows]
        latest = {row[:3]: row for row in sent}.values()
        expected = {Merge.KEEP: sent, Merge.DISTINCT: set(sent), Merge.LATEST: list(latest)}[merge]

        run(lake, "cluster", table.name)

        assert stored(lake, table) == Counter(expected)
        assert len(outside(lake, "SELECT value FROM t", table.name)) == len(expected)
        assert {run(lake, t, table.name).status for t in ("cluster", "compact")} == {
            "nothing_to_do"
        }

    check()


def test_ranges_hold_every_row_once_and_keep_to_their_limit(lake):
    @settings(max_examples=25)
    @given(COMMITS, st.integers(1, 30))
    def check(commits, most):
        table = declare(lake, Merge.DISTINCT)
        for rows in commits:
            append(lake, table, rows)
        ranges = KeyRanges(
            lake.store, lake.catalog.snapshot(table), files(lake, table), lambda: None
        )
        seen = Counter()
        for pieces in ranges.read(RangeLimits(rows=most, size=2**30)):
            keys = [(row["name"], row["number"]) for piece in pieces for row in piece.to_pylist()]
            assert not seen.keys() & set(keys)
            assert len(keys) <= most or len(set(keys)) == 1
            seen.update(keys)
        assert seen == Counter(row[1:3] for rows in commits for row in rows)

    check()


def test_rollups_are_added_together(lake):
    for _ in range(3):
        fill(lake, commits=1)
        run(lake, "derive", "span_metrics")
    query = "SELECT count FROM t WHERE grain = 'hour/total'"
    assert outside(lake, query, "span_metrics")["count"].to_pylist() == [3, 3, 3]
    list(run_tasks(lake, "compact"))
    assert outside(lake, query, "span_metrics")["count"].to_pylist() == [9]


def test_an_older_profile_is_rewritten_and_a_newer_one_left(lake):
    table = declare(lake, Merge.KEEP)
    append(lake, table, [("eu", "a", 1, 1)])
    lake.catalog.handle(table).redeclare(replace(table, profile=replace(table.profile, version=2)))
    run(lake, "compact", table.name, thorough=False)
    assert [file.profile_version for file in files(lake, table)] == [2]

    lake.catalog.handle(table).redeclare(table)
    append(lake, table, [("eu", "b", 1, 1)])
    assert run(lake, "cluster", table.name).status == "nothing_to_do"


def test_a_table_that_keeps_the_latest_row_can_tell_which_that_is():
    latest = [table for table in TABLES if table.maintenance.merge is Merge.LATEST]
    assert [table.name for table in latest if VERSION_COLUMN not in table.schema.names] == []
