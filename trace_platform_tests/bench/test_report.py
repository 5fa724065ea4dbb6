"""Targets, tables, comparisons and the chart, from reports with known figures."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from trace_platform import cli
from trace_platform.bench.report import comparison
from trace_platform.bench.results import Measurement, Report, Setting
from trace_platform.bench.scales import SCALES
from trace_platform.bench.targets import judge
from trace_platform.errors import InvalidInputError


def row(name, ms, **more):
    return Measurement(name=name, samples=9, p50_ms=ms, p95_ms=ms, p99_ms=ms, requests=1, **more)


def report(lookup_ms=33, scale="standard", latency_ms=30, replay=None):
    setting = Setting(
        scale=SCALES[scale],
        seed=0,
        replay=replay,
        latency_ms=latency_ms,
        store="minio",
        server_settings={},
        hardware="a machine",
        cpus=2,
        load=0,
        versions={},
        started="2026-01-01T00:00:00Z",
    )
    peers = [
        row("lookup_warm", 5, subject="ClickHouse", layout="local MergeTree"),
        row("lookup_warm", 99, subject="Polars", layout="sorted by day"),
        row("lookup_warm", 60_000, subject="<Polars>", layout="default appends", cut_off=True),
    ]
    made = Report(
        setting=setting,
        seconds=1,
        floor=row("floor", 30),
        scenarios=[row("lookup_warm", lookup_ms)],
        peers=peers,
        lake={},
        notes=[],
    )
    return replace(made, targets=judge(made))


@pytest.fixture
def saved(tmp_path):
    def save(made, name="run.json"):
        (tmp_path / name).write_text(json.dumps(comparison.to_document(made)))
        return str(tmp_path / name)

    return save


def bench(*arguments):
    return CliRunner().invoke(cli.build(), ["bench", *arguments])


def test_targets_are_ratios_within_the_run_and_only_those_it_measured():
    assert [(each.what, each.value, each.met) for each in report().targets] == [
        ("lookup_warm p50 against the floor", 1.1, True),
        ("requests of a warm lookup", 1, True),
        ("lookup_warm p99 against the floor", 1.1, True),
        ("lookup_warm speed against the fastest peer on the store", 3, False),
    ]


def test_targets_for_a_30_ms_store_are_not_judged_at_another_latency():
    assert report(latency_ms=100).targets == []


def test_more_writers_and_workers_are_judged_against_fewer_and_all_cpu_against_tempos():
    cpu = "total_cpu_microseconds_per_span"
    scenarios = [
        row("commit_rate/1", 70, figures={"batches_per_second": 14}),
        row("commit_rate/16", 300, figures={"batches_per_second": 98, "own_requests_per_batch": 1}),
        row("commit_rate/64", 900),
        row("workers/1", 1, figures={"lookups_per_second": 100}),
        row("workers/2", 1, figures={"lookups_per_second": 180}),
        row(
            "questions/storing",
            1,
            figures={
                cpu: 30,
                "index_cpu_microseconds_per_span": 3,
                "index_files_before_indexing": 0,
            },
        ),
    ]
    peers = [row("questions/storing", 0, subject="Tempo", layout="1 block", figures={cpu: 100})]
    verdicts = judge(replace(report(), scenarios=scenarios, peers=peers))
    assert {each.what: (each.value, each.met) for each in verdicts} == {
        "CPU to index a span": (3, False),
        "index files that ingest writes": (0, True),
        "all CPU for a span against Tempo's": (0.3, True),
        "acknowledgement p99 with 16 writers against the floor": (10, True),
        "batches a second, 16 writers against one": (7, False),
        "requests for each batch with 16 writers, besides reading the log": (1, True),
        "acknowledgement p99, 64 writers against 16": (3, False),
        "cached lookups a second, two workers against one": (1.8, True),
    }


def test_a_saved_report_loads_as_it_was(saved, tmp_path):
    saved(report())
    assert comparison.load(tmp_path / "run.json") == report()


def test_the_terminal_shows_losses_and_queries_that_were_cut_off(saved):
    shown = bench("--show", saved(report())).stdout
    assert "missed" in shown
    assert ">60,000" in shown


def test_markdown_keeps_a_file_name_as_text(saved):
    shown = bench("--show", saved(report(replay="a|<b>.json")), "--markdown").stdout
    assert r"a\|\<b>.json" in shown
    assert "| lookup_warm | 9 | 33 | 33 | 33 |" in shown


def test_large_is_compared_with_standard_and_judged_against_it(saved):
    new, old = saved(report(44, "large")), saved(report(33), "old.json")
    document = json.loads(bench("--show", new, "--compare", old, "--json").stdout)
    change = {"name": "lookup_warm", "figure": "p50_ms", "before": 33, "after": 44}
    assert change in document["comparison"]
    verdicts = {each["what"]: each["met"] for each in document["targets"]}
    assert verdicts["lookup_warm p50 at large against standard"] is False
    assert verdicts["lookup_warm requests at large against standard"] is True
    assert document["notes"] == ["The earlier run differs in: scale."]
    assert "33 → 44 (+33%)" in bench("--show", new, "--compare", old).stdout


def test_the_chart_places_slower_engines_further_right(saved, tmp_path):
    bench("--show", saved(report()), "--chart", str(tmp_path / "chart.svg"))
    svg = ElementTree.parse(tmp_path / "chart.svg")
    texts = {text.text: text for text in svg.findall(".//{*}text")}
    places = [float(texts[time].get("x")) for time in ("5 ms", "33 ms", "99 ms", "over 60 s")]
    assert places == sorted(set(places))
    assert {"<Polars>, default appends", "trace-platform, lookup_warm"} <= set(texts)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--only", "lookup"], "no scenario 'lookup'"),
        (["--latency", "-1"], "latency"),
        (["--latency", "nan"], "latency"),
        (["--spans", "0"], "1,000 spans"),
        (["--duration", "90m"], "whole hours"),
        (["--seed", "-1"], "seed"),
        (["--set", "lake_url=somewhere"], "has its own"),
        (["--set", "speed=11"], "no setting `speed`"),
        (["--compare", "absent.json"], "cannot be read"),
        (["--compare", __file__], "not the output"),
        (["--chart", "absent/chart.svg"], "cannot be written"),
    ],
)
def test_bad_options_are_refused_with_their_cause(arguments, cause):
    error = bench(*arguments).exception
    assert isinstance(error, InvalidInputError)
    assert cause in str(error)
