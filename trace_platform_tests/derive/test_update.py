"""After each awkward history, the stored rows alone equal those derived from scratch."""

import random

import pyarrow as pa
import pytest

from trace_platform import times
from trace_platform.derive.engine import slices
from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.engine.span_reader import DistinctSpanReader
from trace_platform.derive.engine.update import derive, derive_together, is_behind
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import add_up
from trace_platform.errors import UnavailableError
from trace_platform.maintenance.runner import TaskOptions, run_task
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.storage.parquet.writer import STAGED_SECONDS
from trace_platform.storage.scan import decoding
from trace_platform.storage.scan.expressions import Committed
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.genai.calls import call
from trace_platform_tests.spans import DAY, HOUR, MINUTE, NOON, ingest, span, trace_id

A, B = trace_id("a"), trace_id("b")
TABLES = tuple(DERIVATIONS)


def normal(name, rows):
    table = DERIVATIONS[name].table
    rows = rows.select(table.file_schema.names)
    return sorted(
        (add_up(table, rows) if DERIVATIONS[name].additive else rows).to_pylist(), key=repr
    )


def stored(lake, name):
    return normal(name, lake.scanner.scan(lake.catalog.snapshot(name)))


def derive_and_check(lake):
    list(derive_together(lake.catalog, lake.spans, TABLES))
    for name in TABLES:
        assert not is_behind(lake.catalog, name)
        derivation = DERIVATIONS[name]
        rows = Deriver(lake.spans, derivation).rows(
            NewSpans(lake.spans, lake.catalog.snapshot("trace_spans"))
        )
        scratch = pa.concat_tables([derivation.table.file_schema.empty_table(), *rows])
        assert stored(lake, name) == normal(name, scratch)


def touched_traces(changes):
    for traces in changes.touched():
        for piece in changes.pieces_of(traces):
            yield piece.spans(DistinctSpanReader(changes.source.scanner, []))


def summaries(lake):
    return {row["trace_id"]: row["span_count"] for row in stored(lake, "trace_summaries")}


def hourly_calls(lake):
    return [
        (row["source"], row["count"])
        for row in stored(lake, "service_edges")
        if row["grain"] == "hour"
    ]


@pytest.mark.parametrize(
    "shift",
    [0, -2 * MINUTE, -13 * HOUR, 12 * HOUR],
    ids=["late", "other slice", "day before", "midnight"],
)
def test_a_parent_that_arrives_after_its_child_was_derived(lake, shift):
    ingest(lake, [span(A, parent=1, service="db"), span(B, start=NOON + 3 * DAY)])
    derive_and_check(lake)
    ingest(lake, [span(A, id=1, service="web", start=NOON + shift)])
    derive_and_check(lake)
    assert (summaries(lake), hourly_calls(lake)) == ({A: 2, B: 1}, [("web", 1)])


def test_an_edge_is_taken_back_when_a_nearer_parent_turns_up(lake):
    ingest(lake, [span(A, id=1, service="web"), span(A, parent=1, service="db")])
    derive_and_check(lake)
    ingest(lake, [span(A, id=1, service="db")])
    derive_and_check(lake)
    assert hourly_calls(lake) == []


def test_a_new_file_and_a_repeat_compacted_before_they_were_derived(lake):
    first = [span(A)]
    ingest(lake, first)
    derive_and_check(lake)
    ingest(lake, [*first, span(A), span(B)])
    run_task(lake, "compact", "trace_spans", TaskOptions(thorough=True))
    assert lake.catalog.snapshot("trace_spans").file_count == 1
    derive_and_check(lake)
    assert summaries(lake) == {A: 2, B: 1}


def test_compaction_alone_leaves_nothing_to_derive(lake):
    for trace in (A, B):
        ingest(lake, [span(trace)])
    derive_and_check(lake)
    run_task(lake, "compact", "trace_spans", TaskOptions(thorough=True))
    assert not any(derive(lake.catalog, lake.spans, name).changed for name in TABLES)


def test_a_crash_just_after_the_commit_counts_nothing_twice(lake, connect, monkeypatch):
    def crash(_):
        raise KeyboardInterrupt

    ingest(lake, [span(A)])
    monkeypatch.setattr(lake.catalog.handle("span_metrics"), "_after_commit", crash)
    with pytest.raises(KeyboardInterrupt):
        derive(lake.catalog, lake.spans, "span_metrics")
    successor = connect().lake
    assert not derive(successor.catalog, successor.spans, "span_metrics").changed
    assert {row["count"] for row in stored(successor, "span_metrics")} == {1}


def test_a_rival_that_commits_first_is_not_doubled(lake, connect):
    ingest(lake, [span(A)])
    rival = connect().lake
    derive(
        lake.catalog,
        lake.spans,
        "span_metrics",
        check=lambda: derive(rival.catalog, rival.spans, "span_metrics"),
    )
    assert {row["count"] for row in stored(lake, "span_metrics")} == {1}


def test_a_deleted_trace_leaves_every_table(lake):
    ingest(lake, [span(A, id=1), span(A, parent=1, service="db", start=NOON + DAY), span(B)])
    derive_and_check(lake)
    delete_traces(lake, TracesToDelete(trace_ids=[A]), TaskOptions())
    derive_and_check(lake)
    assert (summaries(lake), hourly_calls(lake)) == ({B: 1}, [])


def test_rebuilding_a_date_mends_it_and_leaves_other_dates_alone(lake):
    ingest(lake, [span(A), span(B, start=NOON + DAY)])
    derive_and_check(lake)
    table, day = DERIVATIONS["trace_summaries"].table, NOON // DAY
    lake.catalog.append(
        table, lake.scanner.scan(lake.catalog.snapshot(table)).sort_by("start_time").slice(0, 1)
    )
    other = lake.catalog.snapshot(table).partitions[day + 1]
    assert derive(lake.catalog, lake.spans, table.name, days=[day]).rebuilt_days == ["2025-03-10"]
    assert lake.catalog.snapshot(table).partitions[day + 1] is other
    derive_and_check(lake)


def test_deriving_goes_on_without_bounds(lake, monkeypatch):
    def down(*_):
        raise UnavailableError("down")

    ingest(lake, [span(A, start=NOON - 90 * DAY)])
    derive_and_check(lake)
    ingest(lake, [span(A)])
    monkeypatch.setattr(lake.time_index.bounds, "find", down)
    derive_and_check(lake)
    assert summaries(lake) == {A: 2}


def test_a_late_span_reads_one_row_group_of_its_hour(lake):
    ingest(lake, [span(trace_id(n), start=NOON + n * 10**8) for n in range(20_000)])
    derive_and_check(lake)
    ingest(lake, [span(trace_id(7), start=NOON + 7 * 10**8)])
    late = NewSpans(lake.spans, lake.catalog.snapshot("trace_spans"), Committed(1))
    for read in (late.new_spans(["duration_ns"]), touched_traces(late)):
        with profiled("stats") as profile:
            assert len(list(read)) == 1
        groups = {(path, *chosen) for scan in profile.scans for path, chosen in scan.files.items()}
        assert [len(each) for each in groups] == [2, 2]


def test_a_trace_is_given_once_even_if_its_earliest_new_span_is_in_no_slice(lake, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 1)
    for day in range(3):
        ingest(lake, [span(A, start=NOON + day * DAY), span(trace_id(day), start=NOON + day * DAY)])
    spans = lake.catalog.snapshot("trace_spans")
    later = [file for file in spans.files() if file.version > 1]
    pieces = touched_traces(NewSpans(lake.spans, spans, among=later))
    assert [each for piece in pieces for each in piece["trace_id"].to_pylist()].count(A) == 3


def test_a_large_hour_is_cut_into_slices_that_share_no_trace(lake, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 1250)
    for offset in (0, HOUR):
        ingest(
            lake, [span(trace_id(n // 2), start=NOON + offset + n * 10**8) for n in range(12_000)]
        )
    pieces = list(touched_traces(NewSpans(lake.spans, lake.catalog.snapshot("trace_spans"))))
    assert len(pieces) > 2
    assert sum(map(len, pieces)) == 24_000
    assert sum(len(piece["trace_id"].unique()) for piece in pieces) == 6000


def test_a_long_run_renews_its_uploads(lake, monkeypatch):
    ingest(lake, [span(trace_id(day), start=NOON + day * DAY) for day in range(6)])
    real, paused = times.elapsed, [0]
    monkeypatch.setattr(times, "elapsed", lambda: real() + paused[0])
    monkeypatch.setattr("trace_platform.derive.engine.table_update._BUFFERED_BYTES", 0)

    def dawdle():
        paused[0] += STAGED_SECONDS / 4

    derive(
        lake.catalog,
        lake.spans,
        "trace_summaries",
        days=list(lake.catalog.snapshot("trace_spans").partitions),
        check=dawdle,
    )
    assert paused[0] > STAGED_SECONDS
    assert lake.catalog.snapshot("trace_summaries").row_count == 6


def test_late_spans_and_repeats_give_the_same_rows_however_row_groups_are_decoded(
    lake, monkeypatch
):
    monkeypatch.setattr(decoding, "_NARROWED_ROWS", 1)
    monkeypatch.setattr(decoding, "_FEW_SHARE", 0.5)
    monkeypatch.setattr(slices, "SLICE_BYTES", 12_000)
    dice, sent = random.Random(0), []
    kinds = [{}] * 6 + [{"entity.id": "bot"}, {"gen_ai.conversation.id": "c"}, None]
    for number in range(1, 5):
        batch = dice.sample(sent, min(len(sent), 3))
        for trace in map(trace_id, dice.sample(range(40), 20)):
            place = {"id": number, "parent": number - 1, "start": NOON + dice.randrange(DAY)}
            kind = dice.choice(kinds)
            batch += [
                call(trace=trace, **place)
                if kind is None
                else span(trace, attributes=kind, **place)
            ]
        sent += batch
        ingest(lake, batch)
        if number == 3:
            run_task(lake, "compact", "trace_spans", TaskOptions(thorough=True))
        derive_and_check(lake)
    assert all(lake.catalog.snapshot(name).row_count for name in ("gen_ai_spans", "trace_dispatch"))
