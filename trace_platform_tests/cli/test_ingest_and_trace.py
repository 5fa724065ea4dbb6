import csv
import json
import re

import polars as pl
from typer.testing import CliRunner

from trace_platform.cli import build
from trace_platform.cli.waterfall import print_waterfall
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.traces.lookup import find_trace
from trace_platform.query.traces.many import find_traces
from trace_platform_tests.spans import MS, NOON, by_trace, ingest, payload, span, trace_id

A = trace_id("a")
# Its ids are base64 of words such as "TRACEID1", which have the wrong length.
UNUSABLE_IDS = "otlp/data-prepper/test-request-multiple-traces.json"


def test_a_file_goes_in_twice_and_its_trace_comes_out_once(deployment, tmp_path):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x\r\n"
    body = payload([span(A, id=1, name=hostile, service=hostile), span(A, parent=1)])
    (tmp_path / "spans").write_bytes(body)
    done = deployment.run("ingest", tmp_path / "spans", "-", "--json", stdin=body)
    assert json.loads(done.stdout) == {"spans": 4, "rejected": 0, "broken": 0}

    as_json = deployment.run("trace", A.upper(), "--json").stdout
    assert by_trace(otlp_json.to_protobuf(as_json.encode())) == by_trace(body)
    drawn = deployment.run("trace", A).stdout
    assert "Spans 2" in drawn
    assert r"\x1b]0;title\x07\x1b[2J\x9b31m[bold]x\r\n" in drawn
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", drawn + as_json)
    assert "There is no trace" in deployment.run("trace", "ff", expect=1).stderr


def test_broken_records_and_bad_spans_are_named_and_the_rest_go_in(deployment, tmp_path):
    def line(trace):
        spans = [{"traceId": trace, "spanId": "01"}]
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    (path := tmp_path / "a.jsonl").write_text("\n".join([line(A), '{"resourceSp', line("0" * 32)]))
    done = deployment.run("ingest", path, "--json", expect=1)
    assert json.loads(done.stdout) == {"spans": 1, "rejected": 1, "broken": 1}
    assert f"{path}, line 2: " in done.stderr
    assert f"{path}, line 3: 1 rejected: a trace id" in done.stderr


def test_the_waterfall_shows_the_tree_in_time(lake, capsys):
    ingest(
        lake,
        [
            span(
                A, id=3, parent=2, name="late", start=NOON + 50 * MS, duration=50 * MS, error=True
            ),
            span(A, id=1, name="root", service="web", duration=100 * MS),
            span(A, id=2, parent=1, name="early", duration=50 * MS),
            span(A, id=4, parent=99, name="orphan", start=0, duration=0),
        ],
    )
    print_waterfall(find_trace(lake.catalog, lake.spans, A).to_otlp())
    _, summary, _, root, early, late, orphan, _, note = capsys.readouterr().out.splitlines()
    assert (
        summary == "Start 2025-03-10T12:00:00Z  Duration 100.00 ms  Spans 4  Services 2  Errors 1"
    )
    labels = [line[:40].rstrip() for line in (root, early, late, orphan)]
    assert labels == ["web root", "  shop early", "    ✗ shop late", "? shop orphan"]
    assert root.index("█") == early.index("█")
    assert late.index("█") == len(early)
    assert abs(len(late) - len(root)) <= 1
    assert "parent is not in the trace" in note


def test_every_public_file_imports_with_its_known_counts(corpus, configure, connect, tmp_path):
    with (corpus / "SOURCES.tsv").open() as file:
        sources = [row for row in csv.DictReader(file, delimiter="\t") if int(row["spans"])]
    assert len(sources) > 60
    app, runner = build(), CliRunner()
    for number, source in enumerate(sources):
        # Some files hold the same trace, so each has a lake of its own.
        configure(lake_url=(lake := tmp_path / f"lake-{number}"))
        done = runner.invoke(app, ["ingest", str(corpus / source["path"]), "--json"])
        report, spans = json.loads(done.stdout), int(source["spans"])
        if source["path"] == UNUSABLE_IDS:
            assert (done.exit_code, report["rejected"]) == (1, spans)
            continue
        assert (done.exit_code, report["spans"]) == (0, spans), source["path"]
        ids = pl.read_delta(str(lake / "trace_spans"), columns=["trace_id"])["trace_id"].unique()
        assert len(ids) == int(source["traces"]), source["path"]
        if repeats := re.search(r"exact duplicate spans=(\d+)", source["quirks"]):
            found = find_traces(connect().engine, ids.to_list())
            assert sum(len(trace.spans) for trace in found) == spans - int(repeats[1])
