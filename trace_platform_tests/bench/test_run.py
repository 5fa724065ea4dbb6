"""Whole runs, with real servers, on very little data."""

import json
import os
from dataclasses import replace
from datetime import timedelta

import pytest

from trace_platform.bench.options import Options
from trace_platform.bench.peers import clickhouse
from trace_platform.bench.run import run
from trace_platform.bench.s3 import find_minio
from trace_platform.bench.scales import SCALES, Scale
from trace_platform.bench.scenarios import SCENARIOS
from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import WrongAnswerError

pytestmark = pytest.mark.timeout(900)
needs_minio = pytest.mark.skipif(not find_minio(), reason="only MinIO keeps a lake between runs")

EFFORT = replace(
    SCALES["smoke"].effort,
    pool_traces=100,
    lookups=4,
    queries=1,
    small_files=3,
    ingest_spans=1500,
    llm_calls=30,
    writer_seconds=0.2,
    live_seconds=0.5,
    mixed_seconds=0.5,
    past_commits=(1, 5),
)
TINY = Scale("tiny", Shape(spans=2000, duration=timedelta(hours=2)), EFFORT)


def test_a_run_measures_every_scenario_and_leaves_the_users_settings_alone(tmp_path, monkeypatch):
    theirs = {
        "TRACE_PLATFORM_HOME": str(tmp_path / "home"),
        "TRACE_PLATFORM_LAKE_URL": str(tmp_path / "lake"),
        "TRACE_PLATFORM_POSTGRES_URL": f"postgresql:///postgres?host={tmp_path}",
        "TRACE_PLATFORM_READ_TOKENS": "a-token-that-the-benchmark-lacks",
        "AWS_SESSION_TOKEN": "not-for-this-store",
    }
    for name, value in theirs.items():
        monkeypatch.setenv(name, value)

    report = run(Options(scale=TINY, latency_ms=5))

    assert {row.name.partition("/")[0] for row in report.scenarios} == set(SCENARIOS)
    assert not list(tmp_path.iterdir())
    assert theirs.items() <= os.environ.items()
    assert not any(row.request_refreshes for row in report.scenarios)
    row = report.scenario
    assert report.floor.requests_by_kind == {"get": 1}
    assert row("lookup_cold").requests_by_kind == {"get_range": 2}
    assert row("warmup").requests_by_kind == {"get_range": 1}
    assert row("lookup_warm").requests_by_kind == {"get_range": 1}
    assert row("lookup_warm").cache_hit_rates["footers"] == 1
    assert row("lookup_repeated").requests == row("lookup_miss").requests == 0
    for name in ("dashboard_all", "dashboard_service", "search"):
        assert row(name).requests >= 1, "no cache may answer"
    files = [row(name).tables["trace_spans"].files for name in ("small_files", "compacted")]
    assert files[0] > files[1] == 1
    assert row("ingest_four_writers").figures["sdk_spans_dropped"] == 0
    assert row("commit_rate/1").figures["own_requests_per_batch"] == 2
    assert row("commit_rate/3").figures["log_reads_per_batch"] > 0
    assert row("llm/cost_dashboard").figures["read_of_spans_and_calls_bytes"] == 0
    assert row("llm/compaction").requests_by_kind["put"] > 0
    assert "llm/compaction peak memory" in {verdict.what for verdict in report.targets}
    lookups = {(peer.subject, peer.layout) for peer in report.peers if peer.name == "lookup_warm"}
    assert row("questions/storing").figures["index_bytes_per_span"] > 0
    assert row("questions/storing").figures["index_files_before_indexing"] == 0
    assert len(lookups) == (10 if clickhouse.is_installed() else 6)
    on_llm_traffic = [peer.name for peer in report.peers if peer.name.startswith("llm/")]
    assert len(on_llm_traffic) == (5 if clickhouse.is_installed() else 0)
    assert all(peer.requests for peer in report.peers if peer.layout != "local MergeTree")


def test_only_the_peers_that_are_named_are_measured():
    options = Options(scale=TINY, scenarios=["dashboard_all"], latency_ms=0, only_peers=["polars"])
    assert [peer.subject for peer in run(options).peers] == ["Polars"]


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"only_peers": ["spark"]}, "no peer 'spark'"),
        ({"only_peers": ["tempo"]}, "give --tempo"),
        ({"only_peers": ["polars"], "peers": False}, "--no-peers or --only-peers"),
    ],
)
def test_a_choice_of_peers_that_cannot_be_met_is_refused(choices, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Options(scale=TINY, **choices)


@needs_minio
def test_a_kept_lake_is_reused_as_it_was_prepared_and_its_answers_are_checked(tmp_path):
    shape = Shape(spans=3000, duration=timedelta(minutes=2), streamed=True, stragglers=True)
    options = Options(
        scale=replace(TINY, shape=shape), peers=False, latency_ms=0, keep=tmp_path / "kept"
    )
    first = run(replace(options, scenarios=["dashboard_late_span"]))
    assert first.lake["compaction_peak_memory_bytes"] > 0

    with pytest.raises(ConflictError, match="another scale, seed"):
        run(replace(options, scenarios=["lookup_warm"], seed=1))

    manifest = json.loads((path := options.keep / "prepared.json").read_text())
    manifest["truth"]["searches"][0]["page"].reverse()
    path.write_text(json.dumps(manifest))
    steps = []
    with pytest.raises(WrongAnswerError, match="The search for newest"):
        run(replace(options, scenarios=["dashboard_all", "search"]), steps.append)
    assert "reusing the prepared lake" in steps


@needs_minio
def test_a_folder_with_other_files_is_not_taken_for_a_kept_lake(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InvalidInputError, match="holds other files"):
        run(Options(scale=TINY, keep=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
