import json
import math

import pytest
from typer.testing import CliRunner

from trace_platform.cli import build
from trace_platform.cli.commands import export as command
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.files import read_traces
from trace_platform.query.traces import export
from trace_platform_tests.spans import MS, NOON, by_trace, ingest, payload, span, trace_id

ODD = {"nan": math.nan, "bytes": b"\x00", "nested": [{"k": None}], "text": "\x00\x9b"}
TRACES = [
    [
        span(trace_id(n), id=1, start=NOON + n * MS + 1, attributes=ODD),
        span(trace_id(n), id=1, start=NOON + n * MS + 1, service="db", error=n % 2 == 1),
    ]
    for n in range(7)
]


@pytest.fixture
def run(lake):
    for _ in range(2):
        ingest(lake, [each for trace in TRACES for each in trace])
    return lambda *arguments: CliRunner().invoke(build(), ["export", *map(str, arguments)])


def read_back(path):
    return by_trace(*(record.payload for record in read_traces([str(path)])))


def sent(*numbers):
    return by_trace(*(payload(TRACES[n]) for n in numbers))


def test_what_is_exported_reads_back_equal_in_every_format(run, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_PAGE_TRACES", 3)
    monkeypatch.setattr(command, "_SPANS_AT_ONCE", 3)
    monkeypatch.setattr(export, "_REQUEST_BYTES", 10)
    for name, encoding in [
        ("a", "json"),
        ("b.gz", "json"),
        ("c", "protobuf"),
        ("d.zst", "protobuf"),
    ]:
        done = run("--start", "2025-03-10", "-o", tmp_path / name, "--format", encoding, "--json")
        assert json.loads(done.stdout) == {"traces": 7, "spans": 14, "missing": []}
        assert read_back(tmp_path / name) == sent(*range(7))
    assert (tmp_path / "b.gz").read_bytes().startswith(b"\x1f\x8b")
    assert run("--start", "2025-03-10", "--limit", 4, "-o", tmp_path / "a").exit_code == 0
    assert read_back(tmp_path / "a") == sent(3, 4, 5, 6)


def test_a_search_exports_whole_traces_to_standard_output(run, tmp_path):
    done = run("--start", "2025-03-10", "--errors", "--service", "db")
    (tmp_path / "out").write_bytes(done.stdout_bytes)
    assert (len(done.stdout_bytes.splitlines()), read_back(tmp_path / "out")) == (3, sent(1, 3, 5))
    assert "--start goes further back" in run().stderr


def test_an_unknown_id_is_reported_and_the_rest_are_written(run, tmp_path):
    done = run(trace_id(2), "ff", trace_id(2).upper(), "-o", tmp_path / "out")
    assert (done.exit_code, read_back(tmp_path / "out")) == (1, sent(2))
    assert "no trace 000000000000000000000000000000ff" in done.stderr
    assert run(trace_id(2), "--service", "db").exit_code == 2


def test_a_failure_leaves_an_earlier_file_as_it_was(run, tmp_path):
    (folder := tmp_path / "exports").mkdir()
    (folder / "out").write_text("earlier")
    assert isinstance(run("--start", "never", "-o", folder / "out").exception, InvalidInputError)
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]
    for path in (folder, folder / "none" / "out"):
        assert "Cannot write" in str(run(trace_id(1), "-o", path).exception)
