"""What an append spares itself, and that compaction makes up for it."""

from dataclasses import replace

from trace_platform.checks.profiles import check_profile
from trace_platform.maintenance.runner import run_task
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.recording import generated, spans_of
from trace_platform_tests.spans import NOON, ingest, span, trace_id


def test_only_appended_files_are_compressed_at_the_quicker_level():
    spans = spans_of(generated(0, 50))
    final = replace(TRACE_SPANS, profile=replace(TRACE_SPANS.profile, appended_codec_level=None))

    def data(table, rewrites):
        return [file.data for file in writer.encode(table, spans, rewrites=rewrites)]

    assert data(TRACE_SPANS, 0) != data(final, 0)
    assert data(TRACE_SPANS, 1) == data(final, 1)


def test_an_appended_file_with_no_neighbour_still_gets_its_final_form(platform):
    ingest(platform.lake, [span(trace_id("a"))])
    assert check_profile(platform, TRACE_SPANS.name).passed
    run_task(platform.lake, "cluster", TRACE_SPANS.name)
    assert [file.rewrites for file in platform.lake.catalog.snapshot(TRACE_SPANS).files()] == [1]
    assert check_profile(platform, TRACE_SPANS.name).passed


def test_a_dates_running_checksum_is_the_sum_over_its_files():
    [file] = writer.encode(TRACE_SPANS, spans_of(generated(0, 1, per_request=1, start_ns=NOON)))
    tags = file.staged.action["tags"] | {"trace_platform.version": "1"}

    def add(name):
        return {"add": file.staged.action | {"path": name, "tags": tags}}

    snapshot = Snapshot.before_creation(TRACE_SPANS)
    commits = [[add("a"), add("b")], [add("a")], [{"remove": {"path": "b"}}, add("c")]]
    for version, actions in enumerate(commits):
        snapshot = snapshot.after(version, actions)
        [partition] = snapshot.partitions.values()
        assert partition.checksum == sum(each.checksum for each in snapshot.files()) > 0
