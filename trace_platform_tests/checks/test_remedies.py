"""Each fault is planted on S3, named by its check, and mended by the command that is printed."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from datetime import date

import pytest
from deltalake import write_deltalake
from typer.testing import CliRunner

from trace_platform import cli
from trace_platform.maintenance.erasure import records
from trace_platform.postgres import state
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.checks.lakes import maintain, replace_rows
from trace_platform_tests.maintenance.lakes import append_as_another_tool, files, fill, later
from trace_platform_tests.spans import span, trace_id

IDENTITY = "trace_spans:lake_identity"
CORRECTNESS = ("lake_identity", "data_files", "writer_profile", "partition_column", "fast_path")


def follow_remedy(detail):
    [command] = re.findall(r"`trace-platform (.*?)`", detail)
    result = CliRunner().invoke(cli.build(), shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def damage(table, content):
    def plant(lake):
        file = files(lake, table)[0]
        if content is None:
            lake.store.delete([file.key])
        else:
            lake.store.put(file.key, content(bytes(lake.store.get_range(file.key, 0, file.size))))
        return file.path

    return plant


def foreign_file(lake):
    append_as_another_tool(lake, [span(trace_id(1))])
    return "not written by trace-platform"


def misplaced_file(lake):
    rows = lake.scanner.scan(lake.catalog.snapshot(TRACE_SPANS))
    [file] = writer.write(lake.store, TRACE_SPANS, rows)
    action = file.action | {"partitionValues": {"partition_date": str(date(2001, 1, 1))}}
    change = CommitRequest(operation="WRITE", add=[replace(file, action=action)])
    lake.catalog.handle(TRACE_SPANS).commit(change)
    return "rows of 2025-03-10"


def lost_bounds(lake):
    with lake.database.connection() as connection:
        connection.execute("DELETE FROM trace_bounds")
    return "a lookup does not find it"


def lost_summary(lake):
    replace_rows(lake, "trace_summaries", lambda rows: rows.slice(1))
    return "lacks 1"


def lost_index_file(lake):
    for task in ("compact", "index"):
        maintain(lake, task)
    return damage("attribute_index", None)(lake)


def foreign_index_file(lake):
    for task in ("compact", "index"):
        maintain(lake, task)
    rows = lake.scanner.scan(lake.catalog.snapshot("attribute_index"))
    rows = rows.append_column("partition_date", rows["span_day"].cast("date32"))
    write_deltalake(f"{lake.store.url}/attribute_index", rows, mode="append")
    return "not written by trace-platform"


def older_copy_of_the_lake(lake):
    state.advance(lake.database, lake.catalog.snapshot(TRACE_SPANS).table_id, "trace_spans", 99)
    return "at 99 in Postgres"


@pytest.mark.parametrize(
    ("check", "plant"),
    [
        ("trace_spans:data_files", damage("trace_spans", None)),
        ("trace_spans:data_files", damage("trace_spans", lambda data: data[:100])),
        ("span_metrics:data_files", damage("span_metrics", None)),
        ("trace_spans:writer_profile", damage("trace_spans", lambda data: bytes(len(data)))),
        ("trace_spans:writer_profile", foreign_file),
        ("trace_spans:partition_column", misplaced_file),
        ("trace_spans:fast_path", lost_bounds),
        ("trace_summaries:matches_spans", lost_summary),
        ("attribute_index:data_files", lost_index_file),
        ("attribute_index:writer_profile", foreign_index_file),
        (IDENTITY, older_copy_of_the_lake),
    ],
)
def test_the_printed_remedy_mends_the_fault(on_s3, lake, gate, check, plant):
    fill(lake, commits=2)
    maintain(lake, "derive")
    evidence = plant(lake)
    run = gate(check)
    run.assert_blocked_by(check, evidence)
    follow_remedy(run[check]["detail"])
    gate(check, *CORRECTNESS).assert_passed(check)


def test_an_erasure_that_was_cut_short_warns_until_the_printed_remedy_finishes_it(connect, gate):
    lake, name = connect(clock=later(hours=-2)).lake, "trace_spans:erasures_finished"
    record = records.new_record(lake, "scrub", attribute_keys=["email"])
    with suppress(KeyboardInterrupt), records.recording(lake, record):
        raise KeyboardInterrupt
    run = gate(name)
    run.assert_warned_by(name, record.id)
    follow_remedy(run[name]["detail"])
    gate(name).assert_passed(name)


def test_no_check_blames_a_lost_file_on_anything_else(lake, gate):
    fill(lake, commits=2)
    path = damage("trace_spans", None)(lake)
    failures = gate(*CORRECTNESS).having("failed", "error")
    assert "trace_spans:data_files" in failures
    for detail in failures.values():
        assert path in detail
        assert "`trace-platform repair" in detail


def test_a_mistyped_lake_fails_whichever_checks_are_chosen(on_s3, bucket, lake, gate, configure):
    configure(lake_url=f"{bucket}x")
    run = gate("schema")
    run.assert_blocked_by(IDENTITY, "trace_spans is missing from the lake", "LAKE_URL")
    assert not run.having("passed")


def test_a_mistyped_lake_fails_even_after_a_command_has_made_tables_in_it(
    connect, gate, configure, tmp_path
):
    fill(connect().lake, commits=1)
    connect(lake_url=str(tmp_path / "typo"))
    gate(IDENTITY).assert_passed(IDENTITY)

    configure(lake_url=tmp_path / "typo")
    run = gate(IDENTITY)
    run.assert_blocked_by(IDENTITY, "trace_spans is empty here")
    follow_remedy(run[IDENTITY]["detail"])
    gate(IDENTITY).assert_passed(IDENTITY)


def test_the_postgres_of_another_lake_fails_and_a_new_one_warns(connect, gate, configure, tmp_path):
    schema = connect().settings.postgres_schema
    connect(lake_url=str(tmp_path / "other"), postgres_schema=f"{schema}_other")
    configure(postgres_schema=f"{schema}_other")
    gate(IDENTITY).assert_blocked_by(IDENTITY, "has another id in this lake")
    configure(postgres_schema=f"{schema}_new")
    gate(IDENTITY).assert_warned_by(IDENTITY, "Postgres knows none of them")
