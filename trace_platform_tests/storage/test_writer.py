import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.errors import IncompatibleError
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.cache import ByteCache
from trace_platform.storage.parquet import thrift
from trace_platform.storage.parquet.bloom import hash_texts
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.spans import ingest, span, trace_id


@pytest.fixture
def written(lake):
    ingest(lake, [span(trace_id(n // 2), attributes={"n": n}) for n in range(5000)])
    [file] = lake.catalog.snapshot(TRACE_SPANS).files()
    return file, f"{lake.store.url}/{file.key}"


def test_the_footer_shows_the_profile(written):
    parquet = pq.ParquetFile(written[1])
    groups = [parquet.metadata.row_group(n) for n in range(parquet.metadata.num_row_groups)]
    assert [group.num_rows for group in groups] == [4096, 904]
    assert (
        parquet.metadata.metadata[b"trace_platform.profile"] == b"%d" % TRACE_SPANS.profile.version
    )
    for group in groups:
        chunks = {
            (chunk := group.column(n)).path_in_schema: chunk for n in range(group.num_columns)
        }
        assert {chunk.compression for chunk in chunks.values()} == {"ZSTD"}
        assert {p for p, c in chunks.items() if c.bloom_filter_offset} == {
            *TRACE_SPANS.profile.bloom_filters
        }
        assert {p for p, c in chunks.items() if c.is_stats_set} == {*TRACE_SPANS.profile.statistics}
        assert "DELTA_LENGTH_BYTE_ARRAY" in chunks["span_id"].encodings
        assert chunks["span_name"].has_dictionary_page
        assert not chunks["duration_ns"].has_dictionary_page
        order = [parquet.schema.column(each.column_index).path for each in group.sorting_columns]
        assert order == ["trace_id", "service_name", "span_name", "start_time"]
    ids = parquet.read(["trace_id"])["trace_id"].to_pylist()
    assert ids == sorted(ids)


def test_blooms_hold_every_value_and_few_others(lake, written):
    [footer] = lake.scanner.footers(TRACE_SPANS, [written[0]])
    blooms = footer.blooms["trace_id"]
    present = pq.read_table(written[1])["trace_id"].to_pylist()
    assert blooms.may_hold(np.arange(5000) // 4096, hash_texts(present)).all()
    absent = hash_texts(trace_id(-n) for n in range(1, 20_001))
    assert blooms.may_hold(np.zeros(20_000, int), absent).mean() < 0.005


@settings(max_examples=30)
@given(st.integers(1, 20), st.integers(1, 17), st.booleans(), st.data())
def test_a_split_footer_joins_into_any_of_its_row_groups(groups, columns, mimic, data):
    # A statistic may hold the very bytes that open a row group.
    value = (
        b"\x19"
        + bytes([columns << 4 | 12] if columns < 15 else [0xFC, columns])
        + b"\x26\x00\x1c\x15\x0c\x19"
    )
    sink = io.BytesIO()
    pq.write_table(pa.table({f"c{n}": [value * mimic] * groups for n in range(columns)}), sink, 1)
    whole, content = pq.read_metadata(sink), sink.getvalue()
    parts = thrift.split(content[-8 - whole.serialized_size : -8])
    chosen = data.draw(st.lists(st.integers(0, groups - 1), unique=True).map(sorted))
    some = pq.read_metadata(pa.BufferReader(parts.join(chosen)))
    described = [some.row_group(n).to_dict() for n in range(some.num_row_groups)]
    assert described == [whole.row_group(n).to_dict() for n in chosen]


def test_a_damaged_file_is_named(lake, written):
    file, path = written
    with open(path, "r+b") as damaged:
        damaged.seek(-4, io.SEEK_END)
        damaged.write(b"oops")
    with pytest.raises(IncompatibleError, match=f"{file.path} is damaged"):
        find_trace(lake.catalog, lake.spans, trace_id(1))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6000))))
def test_a_cache_never_passes_its_size(puts):
    cache = ByteCache("test", 5000, len)
    for key, size in puts:
        assert cache.put(key, bytes(size)) == (cache.get(key) == bytes(size))
        assert sum(len(cache.get(each) or b"") for each in range(10)) <= 5000
