"""Which traces stay: by rule, by id, and because something refers to them."""

import time
from datetime import timedelta

import pytest

from trace_platform import Client
from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.retention import kept_traces
from trace_platform.maintenance.retention.preview import changed_policy
from trace_platform.maintenance.runner import needs
from trace_platform.postgres.pins import ReaderPins
from trace_platform.query.traces.lookup import find_trace
from trace_platform_tests.genai.calls import get
from trace_platform_tests.maintenance.lakes import SPANS, outside, run
from trace_platform_tests.retention.lakes import (
    ERRORS,
    OLD,
    POLICY,
    STARTS,
    UNWANTED,
    all_spans,
    maintain,
    stored,
)
from trace_platform_tests.spans import DAY, ingest, span, trace_id

PLAIN, OTHER = trace_id("plain"), trace_id("other")


def versions(lake):
    return {name: each.refresh("commit").version for name, each in lake.catalog.handles.items()}


def test_a_rule_keeps_whole_traces_until_their_last_span_is_too_old(filled, clock):
    client = filled()
    lake, before = client.platform.lake, versions(client.platform.lake)

    planned, effect = run(lake, "retention", dry_run=True).details, changed_policy(lake)
    assert (planned["traces_dropped"], planned["rows_dropped"]) == (2, 4)
    assert planned["kept"][0].startswith("rule 1, { status = error }: 2 traces, ")
    assert (effect.traces, effect.rows, effect.size) == (2, {SPANS: 4}, planned["bytes_dropped"])
    assert f"2 traces and {effect.size:,} bytes" in effect.describe()
    assert 0 < effect.size < lake.catalog.snapshot(SPANS).size
    assert versions(lake) == before

    with hold(lake, "compact", SPANS):
        assert run(lake, "retention").status == "skipped"
    older = ReaderPins(lake.database, "server", timedelta(minutes=5))
    older.hold({(spans := lake.catalog.snapshot(SPANS)).table_id: spans.version})
    with pytest.raises(ConflictError, match="older release"):
        run(lake, "retention")
    older.release()
    assert maintain(lake)[SPANS].details == planned

    assert stored(client) == STARTS.keys() - UNWANTED
    assert outside(lake, "SELECT count(*) AS n FROM t")["n"].to_pylist() == [8]
    assert find_trace(lake.catalog, lake.spans, trace_id("failed")).outcome == "fast_path"
    found = get(client, "/v1/traces", **OLD)["traces"]
    assert {row["trace_id"] for row in found} == {*map(trace_id, stored(client) - {"recent"})}
    assert not needs(lake, "retention", SPANS)
    assert changed_policy(lake) is None

    for clock.days, left in [(91, {"failed before midnight"}), (92, set())]:
        assert needs(lake, "retention", SPANS)
        maintain(lake)
        assert stored(client) == left


def test_kept_traces_keep_their_bounds_when_their_weeks_table_is_dropped(connect):
    lake, today = connect(**POLICY).lake, time.time_ns()  # Only recent weeks have such a table.
    ingest(
        lake, [span(PLAIN, start=today - 30 * DAY, error=True), span(OTHER, start=today - 9 * DAY)]
    )
    assert run(lake, "retention").details["traces_dropped"] == 1
    assert find_trace(lake.catalog, lake.spans, PLAIN).outcome == "fast_path"


def test_a_rule_keeps_the_traces_that_its_query_finds(filled, connect, clock):
    filled()
    expected = {
        '{ span.user.id = "plain" }': 1,
        '{ status = error } > { resource.service.name = "model" }': 2,
        '{ status = error } < { resource.service.name = "model" }': 0,
        '{ span.user.id =~ "o.*" } && { span.gen_ai.usage.input_tokens > 5 }': 1,
        '{ traceDuration > 1h && trace:rootService = "shop" } | count() = 2': 1,
        "{} | count() > 2": 0,
    }
    rules = [{"query": query, "for": "30d"} for query in expected]
    lake = connect(clock=clock, retention="7d", keep=rules).lake
    lines = run(lake, "retention", dry_run=True).details["kept"]
    for line, (query, count) in zip(lines, expected.items(), strict=False):
        assert f"{query}: {count} traces" in line
    assert len(lines) == len(expected) + 1


def test_settings_that_cannot_be_followed_stop_retention_before_it_deletes(lake, connect, clock):
    ingest(lake, all_spans())
    before = versions(lake)
    for settings, cause in [
        (
            {"keep": [ERRORS, {"query": "{ status = ", "for": "9d"}]},
            "Rule 2 of TRACE_PLATFORM_KEEP",
        ),
        ({"keep": [{"query": '{ name =~ "(" }', "for": "9d"}]}, "Rule 1"),
        ({"keep": [{"query": "{} | rate()", "for": "9d"}]}, "must choose traces"),
        ({"table_retention": {"span_metrics": "1d"}}, "no longer than"),
        ({"table_retention": {"trace_summaries": "30d"}}, "only span_metrics"),
    ]:
        mistaken = connect(clock=clock, **POLICY | settings).lake
        for attempt in (maintain, changed_policy):
            with pytest.raises(InvalidInputError, match=cause):
                attempt(mistaken)
    for rule in [{"query": "{}"}, {"for": "9d"}, {"query": "{}", "for": "9d", "four": 1}]:
        with pytest.raises(InvalidInputError, match="KEEP"):
            connect(keep=[rule])
    assert versions(lake) == before


def test_a_trace_is_kept_by_id_until_it_is_released_or_its_time_is_up(filled, clock, command):
    client = filled(keep=[], table_retention={})
    lake, path = client.platform.lake, "/v1/kept-traces"
    assert client.put(f"{path}/{trace_id('unknown')}").status_code == 404
    for period in ("0s", "soon", "99999999d"):
        assert client.put(f"{path}/{PLAIN}", params={"for": period}).status_code == 400
    assert f"{PLAIN} until it is released" in command("keep", PLAIN.upper())
    with Client(str(client.base_url)) as api:
        assert api.kept.keep(OTHER, "2d").until == clock() + timedelta(days=2)
        assert api.kept.list()["trace_id"].to_list() == [OTHER, PLAIN]

    maintain(lake)
    assert stored(client) == {"plain", "other", "goes on", "recent"}

    assert client.delete(f"{path}/{PLAIN}").json()["kept"] is False
    run(lake, "compact", "kept_traces")
    assert [get(client, f"{path}/{each}")["kept"] for each in (PLAIN, OTHER)] == [False, True]
    maintain(lake)
    assert stored(client) == {"other", "goes on", "recent"}

    clock.days = 12
    maintain(lake)
    assert stored(client) == {"goes on", "recent"}


def test_scores_and_scenarios_keep_their_traces(filled, clock):
    rules = [{"referred_to_by": "scores", "for": "30d"}, {"referred_to_by": "eval_scenarios"}]
    client = filled(keep=rules)
    score = {"trace_id": PLAIN, "name": "quality", "value": 1}
    client.post("/v1/scores", json={"scores": [score]}).raise_for_status()
    scenario = {"input": "Hello", "trace_id": OTHER}
    client.put("/v1/eval-scenarios/greeting", json=scenario).raise_for_status()

    maintain(client.platform.lake)
    assert stored(client) == {"plain", "other", "goes on", "recent"}

    clock.days = 400
    maintain(client.platform.lake)
    assert stored(client) == {"other"}


@pytest.mark.parametrize("settings", [{}, {"keep": [], "table_retention": {}}])
def test_a_trace_that_is_kept_just_before_retention_commits_stays(filled, connect, settings):
    client, other = filled(**settings), connect().lake
    handle = client.platform.lake.catalog.handle(SPANS)
    commit = handle.commit

    def after_a_request(change):
        handle.commit = commit
        kept_traces.keep(other, PLAIN)
        return commit(change)

    handle.commit = after_a_request
    run(client.platform.lake, "retention")
    assert stored(client) & UNWANTED == {"plain"}
