"""Spans with prompts: every bound counts decoded bytes."""

import base64
import io
import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.checks.profiles import check_profile
from trace_platform.derive.engine import slices
from trace_platform.ingest.decode import decode
from trace_platform.maintenance.compaction.key_ranges import KeyRanges, RangeLimits
from trace_platform.query.traces.lookup import find_trace
from trace_platform.spans import duplicates
from trace_platform.spans.reading import KEY, read_distinct
from trace_platform.storage.parquet import thrift, writer
from trace_platform.storage.parquet.sizes import GroupSizes, cut, row_sizes
from trace_platform.storage.scan import ranges, scanner
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import profiled
from trace_platform.times import END_OF_TIME
from trace_platform_tests.maintenance.lakes import append_as_another_tool, files, run
from trace_platform_tests.spans import ingest, payload, span, trace_id

MIB = 2**20
PROFILE = TRACE_SPANS.profile


def prompt(seed, size):
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def chats(count, size=100_000):
    """Spans that share one prompt."""
    shared = prompt(0, size)
    return [span(trace_id(n), attributes={"prompt": shared}) for n in range(count)]


def append_in_one_row_group(lake, spans, monkeypatch):
    """As profile version 1 did, which recorded no sizes."""
    old = replace(PROFILE, version=1, row_group_bytes=2**40, row_group_stored_bytes=2**40)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "SIZES_KEY", "unknown")
        patch.setattr(writer, "DECODED_TAG", "unknown")
        lake.catalog.append(replace(TRACE_SPANS, profile=old), decode([payload(spans)]).spans)


def whole_plan(lake):
    return lake.scanner.plan(lake.catalog.handle(TRACE_SPANS).refresh("maintenance"))


@pytest.fixture(params=["an older profile", "another tool"])
def oversized(request, lake, monkeypatch):
    """The plan of one row group that decodes to 10 MB, which is ten pieces."""
    monkeypatch.setattr(ranges, "PIECE_BYTES", MIB)
    monkeypatch.setattr(scanner, "PIECE_BYTES", MIB)
    if request.param == "another tool":
        append_as_another_tool(lake, chats(100))
    else:
        append_in_one_row_group(lake, chats(100), monkeypatch)
    plan = whole_plan(lake)
    assert [part.footer.rows for part in plan.parts] == [[100]]
    return plan


def test_a_tiny_trace_between_prompts_is_one_small_read(platform):
    lake, spans = platform.lake, []
    # Prompts that compress well come first, and mislead the writer's sample.
    for n in range(1, 61):
        text = "a" * 200_000 if n < 8 else prompt(n, 200_000)
        spans += [span(f"{2 * n:032x}", attributes={"prompt": text}), span(f"{2 * n + 1:032x}")]
    spans.append(span(f"{500:032x}", attributes={"image": prompt(0, 6_000_000)}))
    ingest(lake, [*spans, span(f"{501:032x}")])
    run(lake, "compact")
    whole_plan(lake)
    for number in (*range(3, 122, 14), 121, 501):
        lake.scanner.range_cache.clear()
        with profiled("lookup") as profile:
            assert len(find_trace(lake.catalog, lake.spans, f"{number:032x}").spans) == 1
        assert sum(profile.requests.values()) == 1
        assert 0 < profile.bytes <= PROFILE.row_group_stored_bytes
    assert check_profile(platform, TRACE_SPANS.name).passed


def test_row_groups_and_files_end_at_their_decoded_sizes(lake):
    small = replace(PROFILE, row_group_bytes=MIB, target_file_bytes=4 * MIB)
    lake.catalog.append(replace(TRACE_SPANS, profile=small), decode([payload(chats(100))]).spans)
    plan = whole_plan(lake)
    assert sorted(part.rows for part in plan.parts) == [18, 41, 41]
    for part in plan.parts:
        assert max(part.footer.rows) == 10
        rows = lake.scanner.read(replace(plan, parts=[part]))
        assert part.file.decoded_bytes == pytest.approx(rows.nbytes, rel=0.01)
        assert part.decoded_size() == pytest.approx(rows.nbytes, rel=0.01)
        assert part.decoded_size(["trace_id"]) == pytest.approx(rows["trace_id"].nbytes, rel=0.1)


def test_an_oversized_row_group_is_sized_and_read_in_pieces(lake, oversized):
    assert oversized.decoded_size() == pytest.approx(10_000_000, rel=0.01)
    assert oversized.decoded_size(["trace_id", "start_time"]) == 100 * (36 + 8)
    pieces = list(lake.scanner.batches(oversized))
    assert max(piece.nbytes for piece in pieces) < 2.1 * MIB
    ids = pa.concat_tables(pieces)["trace_id"].to_pylist()
    assert sorted(ids) == sorted(trace_id(n) for n in range(100))


def test_an_oversized_row_group_is_sliced_by_the_columns_wanted(lake, oversized, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 3 * MIB)

    def read(columns):
        pieces = slices.slices(oversized, 0, END_OF_TIME, columns, lake.scanner)
        return [lake.scanner.read(piece.plan, columns) for piece in pieces]

    assert [len(rows) for rows in read(["trace_id"])] == [100]
    pieces = read(["trace_id", "attributes"])
    assert [len(rows) for rows in pieces] == [31, 31, 31, 7]
    assert len(pa.concat_tables(pieces)["trace_id"].unique()) == 100


def test_an_oversized_row_group_is_rewritten_within_the_memory_limit(lake, oversized):
    key_ranges = KeyRanges(lake.store, oversized.snapshot, files(lake), lambda: None)
    sizes = [sum(p.nbytes for p in some) for some in key_ranges.read(RangeLimits(10**6, 4 * MIB))]
    assert max(sizes) <= 4 * MIB
    run(lake, "compact")
    [part] = whole_plan(lake).parts
    assert part.footer.rows == [83, 17]


def test_files_that_are_full_of_prompts_are_not_merged_again(lake):
    small = replace(PROFILE, target_file_bytes=MIB)
    lake.catalog.handle(TRACE_SPANS).redeclare(replace(TRACE_SPANS, profile=small))
    ingest(lake, chats(50))
    run(lake, "compact")
    full = {file.path for file in files(lake)}
    ingest(lake, [span(trace_id("late"))])
    run(lake, "compact")
    assert len(full) == 5
    assert full < {file.path for file in files(lake)}


def test_repeats_are_found_across_pieces(lake, monkeypatch):
    monkeypatch.setattr(scanner, "PIECE_BYTES", 1)
    monkeypatch.setattr(duplicates, "_HASHED_BYTES", 1)
    sent = chats(5, 1000)
    ingest(lake, sent)
    ingest(lake, [*sent[:3], span(trace_id(0), id=sent[0].id, attributes={"prompt": "other"})])
    expected = Counter(trace_id(n) for n in (0, 0, 1, 2, 3, 4))
    plan = whole_plan(lake)
    streamed = read_distinct(lake.scanner, plan, ["trace_id"])
    for rows in (streamed, duplicates.distinct(lake.scanner.read(plan), KEY)):
        assert Counter(rows["trace_id"].to_pylist()) == expected


def test_a_file_without_size_statistics_still_has_a_size():
    sink = io.BytesIO()
    pq.write_table(pa.table({"text": ["x" * 100] * 1000}), sink)
    content, length = sink.getvalue(), pq.read_metadata(sink).serialized_size
    [group] = thrift.split(content[-8 - length : -8]).groups
    assert GroupSizes([group], {"text": range(1)}, None).of([0]) == [104_000]
    # The same row group, with its size statistics under a field number that means nothing.
    unmarked = group.replace(b"\x3c\x16\xc0\x9a\x0c", b"\xfc\x16\xc0\x9a\x0c")
    assert next(thrift.chunks(unmarked)).unencoded_bytes is None
    assert 104_000 <= GroupSizes([unmarked], {"text": range(1)}, None).of([0])[0] < 300_000


_TEXTS = st.none() | st.text("aé", max_size=40)
_MAPS = st.none() | st.lists(st.tuples(st.just("key"), _TEXTS), max_size=3)


@settings(max_examples=50)
@given(st.lists(st.tuples(_TEXTS, st.lists(_MAPS, max_size=3)), max_size=12), st.integers(1, 400))
def test_cuts_keep_every_row_and_stay_within_the_bytes(values, most):
    def length(text):
        return 4 + len((text or "").encode())

    kind = pa.list_(pa.map_(pa.string(), pa.string()))
    texts, lists = ([row[n] for row in values] for n in (0, 1))
    rows = pa.table({"text": pa.array(texts, pa.string()), "maps": pa.array(lists, kind)})[1:]
    assert row_sizes(rows).tolist() == [
        length(text) + 4 + sum(4 + sum(length(k) + length(v) for k, v in m or ()) for m in maps)
        for text, maps in values[1:]
    ]
    pieces = cut(rows, most, 5)
    assert [row for piece in pieces for row in piece.to_pylist()] == rows.to_pylist()
    assert all(len(p) == 1 or (len(p) <= 5 and row_sizes(p).sum() <= most) for p in pieces)
