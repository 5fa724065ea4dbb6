"""Faults in how a table is stored."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from trace_platform.checks.latency import scratch as scratch_lake
from trace_platform.ingest.decode import decode
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.metadata import schema_string
from trace_platform.storage.parquet import writer
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.checks.lakes import (
    DATASET,
    add_orders,
    add_traffic,
    maintain,
    set_properties,
    stored_objects,
)
from trace_platform_tests.maintenance.lakes import fill, later
from trace_platform_tests.spans import DAY, NOON, ingest, moment, payload, span, trace_id

LAYOUT = ("format_version", "schema", "partition_column", "writer_profile")
PROFILE = "trace_spans:writer_profile"


def append_with(lake, spans=3, **changes):
    table = replace(TRACE_SPANS, profile=replace(TRACE_SPANS.profile, **changes))
    return lake.catalog.append(
        table, decode([payload([span(trace_id(n)) for n in range(spans)])]).spans
    )


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        (
            {"codec": "snappy", "codec_level": None, "appended_codec_level": None},
            "compressed with snappy",
        ),
        ({"bloom_filters": ()}, "no bloom filter on trace_id"),
        ({"statistics": ("start_time",)}, "no statistics on trace_id"),
        ({"sort_by": ("start_time",)}, "is sorted by start_time"),
        ({"encodings": ()}, "does not encode trace_id"),
        ({"row_group_rows": 2}, "a row group of 2 rows"),
        ({"row_group_rows": 9999, "spans": 4097}, "a row group of 4,097 rows"),
    ],
)
def test_a_footer_that_differs_from_the_profile_it_records_is_named(lake, gate, changes, fault):
    [file] = append_with(lake, **changes).files()
    gate(PROFILE).assert_blocked_by(PROFILE, file.path, fault)


def test_an_older_profile_only_warns_until_maintenance_rewrites_it(lake, gate):
    append_with(lake, version=TRACE_SPANS.profile.version - 1, bloom_filters=())
    gate(PROFILE).assert_warned_by(PROFILE, "not of profile version")
    maintain(lake)
    gate(PROFILE).assert_clean()


def test_only_a_sample_of_footers_is_read_and_the_newest_is_among_them(lake, gate, configure):
    fill(lake, commits=6)
    append_with(lake, bloom_filters=())
    configure(gate_sample_files=4)
    run = gate(PROFILE)
    run.assert_blocked_by(PROFILE, "1 of 4 sampled files")


def test_a_dataset_is_checked_like_any_table(lake, gate):
    add_orders(lake)
    gate(DATASET).assert_clean()
    table = lake.catalog.handle(DATASET).table
    plain = replace(table, profile=replace(table.profile, bloom_filters=()))
    lake.catalog.append(plain, lake.scanner.scan(lake.catalog.snapshot(table)))
    gate(DATASET).assert_blocked_by(f"{DATASET}:writer_profile", "no bloom filter on order_id")


def test_an_unpartitioned_eval_scenarios_is_named_and_stops_no_other_check(lake, gate):
    folder = Path(lake.store.url, "eval_scenarios")
    shutil.rmtree(folder)
    row = {"collection": "c", "created_at": moment(NOON), "position": 0, "scenario_id": "s"}
    row |= {"scenario": "{}", "created_date": moment(NOON).date()}
    write_deltalake(folder, pa.Table.from_pylist([row], EVAL_SCENARIOS.schema))

    run = gate("eval_scenarios", *LAYOUT)
    run.assert_blocked_by("eval_scenarios:partition_column", "partitioned by nothing")
    assert set(run.having("failed", "error")) == {
        "eval_scenarios:partition_column",
        "eval_scenarios:writer_profile",
        "trace_spans:lake_identity",
    }


def test_a_log_that_cannot_be_parsed_fails_only_its_own_table(lake, gate):
    Path(lake.store.url, lake.catalog.handle("eval_scenarios").log.key(1)).write_text("{")
    run = gate("schema")
    run.assert_blocked_by("eval_scenarios:schema", "Could not run")
    assert [*run.having("failed", "error")] == ["eval_scenarios:schema"]


@pytest.mark.parametrize("table", ["span_metrics", DATASET])
def test_a_newer_format_fails_by_name_unless_it_allows_this_release(lake, gate, table):
    add_orders(lake)
    set_properties(lake, table, format_version="9", oldest_format_reader="1")
    gate("format_version").assert_clean()

    lake.catalog.handle(table).refresh("maintenance")
    set_properties(lake, table, format_version="9", oldest_format_reader="9")
    run = gate("format_version")
    run.assert_blocked_by(f"{table}:format_version", "format version 9", "Upgrade")
    assert len(run.having("failed", "error")) == 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda s: s.set(1, pa.field("span_id", pa.int64())), "span_id is stored as long"),
        (lambda s: s.remove(1), "span_id is missing"),
        (lambda s: s.append(pa.field("extra", pa.int64())), "extra is unknown"),
    ],
)
def test_a_column_that_differs_from_its_declaration_is_named(lake, gate, change, fault):
    stored = {"schemaString": schema_string(change(TRACE_SPANS.schema))}
    metadata = lake.catalog.snapshot(TRACE_SPANS).metadata | stored
    lake.catalog.handle(TRACE_SPANS).commit(CommitRequest(operation="ALTER", metadata=metadata))
    gate("schema").assert_blocked_by("trace_spans:schema", fault)


def test_an_unsafe_vacuum_setting_blocks_even_a_first_deployment(gate, configure):
    configure(vacuum_grace="5m", unsafe_vacuum=True)
    run = gate("vacuum_safety")
    run.assert_blocked_by("trace_spans:vacuum_safety", "TRACE_PLATFORM_VACUUM_GRACE is 5m")


def test_small_files_warn_once_they_are_overdue_or_very_many(connect, gate, configure):
    name, many = "trace_spans:small_files", TRACE_SPANS.maintenance.compact_min_files
    fill(connect().lake, commits=many)
    gate(name).assert_clean()
    configure(gate_small_files=many)
    gate(name).assert_warned_by(name, "maintain compact")

    configure(gate_small_files=1000)
    lake = connect(clock=later(hours=-2)).lake
    fill(lake, commits=many, start=NOON + DAY)
    gate(name).assert_warned_by(name, "await compaction")
    maintain(lake, "compact")
    gate(name).assert_clean()


def test_old_spans_and_lagging_derived_tables_warn(connect, gate):
    lake = connect(clock=later(hours=-2)).lake
    ingest(lake, [span(trace_id(1))])
    run = gate("freshness")
    run.assert_warned_by("trace_spans:freshness", "newest span")
    run.assert_warned_by("span_metrics:freshness", "behind the spans")

    add_traffic(lake := connect().lake, commits=1)
    maintain(lake, "derive")
    gate("freshness").assert_clean()


def test_a_release_whose_writer_ignores_the_profile_is_stopped_before_it_writes(gate, monkeypatch):
    monkeypatch.setattr(scratch_lake, "_POOL_TRACES", 20)
    monkeypatch.setattr(scratch_lake, "_SHAPE", replace(scratch_lake._SHAPE, spans=300))
    options = writer._options
    monkeypatch.setattr(writer, "_options", lambda t: options(t) | {"bloom_filter_options": None})
    run = gate("written_layout")
    run.assert_blocked_by("trace_spans:written_layout", "no bloom filter on trace_id")


def test_a_changed_retention_warns_of_what_it_would_delete_until_it_is_applied(
    lake, connect, gate, configure
):
    name = "trace_spans:retention_policy"
    ingest(lake, [span(trace_id(n), error=n == 0) for n in range(3)])
    gate(name).assert_passed(name)
    configure(retention="1d", keep='[{"query": "{ status = error }", "for": "36500d"}]')
    before = stored_objects(lake)
    gate(name).assert_warned_by(name, "2 traces", "2 rows of trace_spans")
    assert stored_objects(lake) == before
    maintain(connect().lake, "retention")
    gate(name).assert_passed(name)


def test_a_keep_rule_that_does_not_parse_blocks_even_a_first_deployment(gate, configure):
    configure(retention="1d", keep='[{"query": "{ status = }", "for": "90d"}]')
    gate("retention_policy").assert_blocked_by("trace_spans:retention_policy", "KEEP")
