import gzip
import io
import os
import sys
import tarfile

import pytest
import zstandard

from trace_platform.errors import NotFoundError
from trace_platform.ingest.files import (
    BrokenRecord,
    Origin,
    Record,
    json_documents,
    read_traces,
    records,
    streams,
)
from trace_platform.ingest.formats import otlp_json
from trace_platform.ingest.importer import ImportReport, import_records
from trace_platform_tests.ingest.files import samples
from trace_platform_tests.ingest.files.samples import dumps, framed, protobuf, request, tar
from trace_platform_tests.ingest.formats.reading import placed_spans

GOOD = (["1", "2"], [])
PACKINGS = {
    "plain": lambda data: data,
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]) + bytes(9),
    "zstd frames": lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
    "tar.gz of zst": lambda data: gzip.compress(tar({"a": zstandard.compress(data), "._a": b"x"})),
}


def outcome(items):
    """The names of the spans, and the broken records."""
    items = list(items)
    payloads = [item.payload for item in items if isinstance(item, Record)]
    names = [span.name for payload in payloads for span, _, _ in placed_spans(payload)]
    return names, [item for item in items if isinstance(item, BrokenRecord)]


@pytest.fixture
def read(tmp_path):
    def read(data):
        path = tmp_path / "traces"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return outcome(read_traces([str(path)]))

    return read


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("kind", samples.FILES)
def test_every_format_is_told_by_content(read, kind, packing):
    assert read(PACKINGS[packing](samples.FILES[kind])) == GOOD


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_blank_lines(read, encoding, line_end):
    text = "\n" + samples.TEXTS["lines"].replace("\n", "\n \n") + "oops\n"
    names, [broken] = read(text.replace("\n", line_end).encode(encoding))
    assert (names, broken.origin.line) == (["1", "2"], 6)


@pytest.mark.parametrize("kind", samples.FILES)
@pytest.mark.parametrize("size", [1, 7])
def test_chunk_boundaries_make_no_difference(read, monkeypatch, kind, size):
    monkeypatch.setattr(streams, "CHUNK_BYTES", size)
    assert read(samples.FILES[kind]) == GOOD


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda numbers: {"data": list(map(samples.jaeger_trace, numbers)), "errors": None},
        lambda numbers: list(map(samples.zipkin_span, numbers)),
        lambda numbers: {"result": {"batches": [request(n)["resourceSpans"][0] for n in numbers]}},
    ],
)
def test_an_export_may_be_larger_than_a_record(read, monkeypatch, wrap, indent):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 2000)
    monkeypatch.setattr(json_documents, "_SPLIT_BYTES", 2000)
    text = dumps(wrap(range(1, 100)), request(100), indent=indent)
    names, broken = read(text)
    assert (sorted(map(int, names)), broken) == (list(range(1, 101)), [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"resourceSpans": [', "cut short"),
        (b'{"resourceSpans": "ab', "not valid JSON"),
        (b"2024-01-01 collector restarted", "not valid JSON"),
        (b'{"a":' * 5000, "nested too deeply"),
        (b"[" * 5000, "nested too deeply"),
        (b'{"resourceSpans": 3}', "resourceSpans: expected an array"),
        (b'{"resourceLogs": []}', "logs or metrics"),
        (b'{"data": [{"x": 1}]}', "data[0]: not an OTLP request"),
        (b'{"x": "' + b"x" * 600_000 + b'"}', "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_reported_and_the_rest_go_on(read, monkeypatch, line, cause):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 100_000)
    names, [broken] = read(dumps(request(1)).encode() + line + b"\n" + dumps(request(2)).encode())
    assert (names, broken.origin.line) == (["1", "2"], 2)
    assert cause in broken.cause


def test_a_first_line_that_is_only_a_tail_costs_only_itself(read):
    names, [broken] = read('me": "x"}]}]}]}\n' + samples.TEXTS["lines"])
    assert (names, broken.origin.line) == (["1", "2"], 1)


def test_a_broken_element_of_an_indented_array_costs_only_itself(read):
    text = dumps([samples.zipkin_span(n) for n in (1, 3, 2)], indent=2).replace('"3",', '"3"', 1)
    names, [broken] = read(text)
    assert names == ["1", "2"]
    assert '"name": "3"' in text.splitlines()[broken.origin.line - 1]


def test_an_array_that_is_cut_short_gives_what_it_has(read):
    names, [broken] = read(samples.TEXTS["array"].rstrip("]\n"))
    assert (names, broken.cause) == (["1", "2"], "the file ends before the closing ]")


def test_frames_are_judged_one_by_one(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    bomb = zstandard.compress(bytes(10**6))
    packed = zstandard.compress(dumps(request(2)).encode())
    data = framed(protobuf(1), b"\n\x7f", bytes(2000), bomb, packed, protobuf(3))[:-1]
    names, broken = read(data)
    assert (names, [record.origin.frame for record in broken]) == (["1", "2"], [2, 3, 4, 6])


def test_a_request_that_is_cut_short_gives_its_whole_resources(read):
    names, [broken] = read((protobuf(1) + protobuf(2))[:-1])
    assert names == ["1"]
    assert f"byte {len(protobuf(1))}" in broken.cause


def test_attributes_too_deep_for_the_protobuf_library_are_left_to_the_decoder(tmp_path):
    document, value = request(1), {}
    for _ in range(32):
        value = {"kvlistValue": {"values": [{"key": "k", "value": value}]}}
    document["resourceSpans"][0]["resource"] = {"attributes": [{"key": "k", "value": value}]}
    (tmp_path / "deep").write_bytes(payload := otlp_json.convert(document))
    assert [record.payload for record in read_traces([str(tmp_path)])] == [payload]


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_truncated_compression_gives_what_came_before_and_says_so(read, compress):
    names, broken = read(compress(dumps(*map(request, range(1, 3000))).encode())[:-20])
    assert names[:500] == [str(n) for n in range(1, 501)]
    assert "data is cut short" in broken[-1].cause


@pytest.mark.parametrize("size", [1024, 1100, 1600])
def test_a_truncated_archive_says_so(read, size):
    names, broken = read(tar({"a": protobuf(1), "b": dumps(request(2)).encode()})[:size])
    assert names == ["1"]
    assert "tar archive" in broken[-1].cause


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_broken_member_is_named_in_full(read, tar_format):
    name = "é" * 120
    names, [broken] = read(tar({"a": protobuf(1), name: b"{", "c": protobuf(2)}, tar_format))
    assert (names, broken.origin.member, broken.origin.line) == (["1", "2"], name, 1)


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_bomb_is_expanded_in_small_chunks(compress):
    data = compress(bytes(2**26))
    sizes = list(map(len, streams.decompress(streams.Stream([data]), streams.compression(data))))
    assert (sum(sizes), max(sizes) < 2**25) == (2**26, True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"name,age\n", "not a trace file"),
        (bytes(100), "not a trace file"),
        (b"PK\x03\x04....", "zip archive: unpack it first"),
        (tar({"a": tar({"b": tar({"c": tar({"d": gzip.compress(b"{}")})})})}), "4 layers"),
        (tar({"n" * 2**21: b"{}"}), "extended header"),
        (b'{"x": 1}\n' * 2000, "1,000 records in a row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused_with_its_cause(read, data, cause):
    names, broken = read(data)
    assert not names
    assert cause in broken[-1].cause
    assert len(broken) <= 1001


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (b"", "the file is empty"),
        (gzip.compress(b"", mtime=0), "the file is empty"),
        (b"\xef\xbb\xbf\r\n", "the file holds no spans"),
        (b'{"data": []}', "the file holds no spans"),
        (samples.FILES["lines"].replace("é".encode(), b"\xc3"), "stored as U+FFFD"),
    ],
)
def test_an_import_warns_of_an_empty_or_repaired_file(lake, tmp_path, data, warning):
    (path := tmp_path / "traces.json").write_bytes(data)
    complaints = []
    report = import_records(lake.appender, read_traces([str(path)]), complaints.append)
    assert report == ImportReport(spans=2 if "U+FFFD" in warning else 0)
    [complaint] = complaints
    assert complaint.startswith(str(path))
    assert warning in complaint


def test_folders_are_read_in_order_with_progress(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "b" / "two").write_bytes(protobuf(2))
    (tmp_path / "a").write_bytes(protobuf(1))
    (tmp_path / "empty").touch()
    (tmp_path / ".DS_Store").write_bytes(b"junk")
    os.mkfifo(tmp_path / "pipe")
    calls = []
    assert outcome(read_traces([str(tmp_path)], lambda *call: calls.append(call))) == GOOD
    size = len(protobuf(1))
    assert sorted(set(calls)) == [(size, 2 * size), (2 * size, 2 * size)]


def test_standard_input_is_read_with_no_total(monkeypatch):
    data = gzip.compress(samples.FILES["framed"])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    calls = []
    assert outcome(read_traces(["-"], lambda *call: calls.append(call))) == GOOD
    assert calls[-1] == (len(data), None)


def test_a_missing_source_is_refused_before_anything_is_read(tmp_path):
    with pytest.raises(NotFoundError, match="typo"):
        read_traces([str(tmp_path), str(tmp_path / "typo")])


def test_an_unreadable_file_in_a_folder_is_reported(tmp_path):
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    [broken] = read_traces([str(tmp_path)])
    assert broken.cause.startswith("cannot be read")


def test_an_origin_prints_without_escape_codes():
    assert str(Origin("a.tar", "\x1b[2Jé", 3)) == r"a.tar, member \x1b[2Jé, line 3"
