"""Derived tables that outlive the spans, and answers that need spans which are gone."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from trace_platform import Client
from trace_platform.checks.derived import check_derived
from trace_platform.client import IncompleteAnswerWarning
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.update import derive
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.retention.preview import changed_policy
from trace_platform.maintenance.runner import TaskOptions, needs
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform.maintenance.tasks.repair import Inspection, repair
from trace_platform.storage.delta.handle import TableHandle
from trace_platform.storage.format import OLDEST_READER_PROPERTY
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES
from trace_platform_tests.genai.calls import call, get
from trace_platform_tests.maintenance.lakes import SPANS, files, outside, run
from trace_platform_tests.retention.lakes import (
    HISTORY,
    OLD,
    POLICY,
    STARTS,
    THINNED,
    UNWANTED,
    all_spans,
    dashboards,
    maintain,
    spans_of,
    sql,
    stored,
)
from trace_platform_tests.spans import DAY, NOON, ingest, post, span, trace_id

FIRST_DAY = NOON // DAY


def prompts(lake):
    """The names of the traces whose prompts another reader finds in `gen_ai_spans`."""
    texts = str(outside(lake, "SELECT * FROM t", "gen_ai_spans").to_pylist())
    return {name for name in STARTS if f"Prompt of {name}." in texts}


def test_nothing_shrinks_or_doubles_sealed_rows(filled, connect, clock):
    client = filled(result_cache_size=0)
    lake, whole = client.platform.lake, dashboards(client)
    assert whole[4][0]["cost_usd"] > 0

    maintain(lake)
    assert stored(client) == STARTS.keys() - UNWANTED
    assert prompts(lake) == stored(client)
    assert dashboards(client) == whole

    late = [call(3, 1, 500, trace=trace_id("failed")), span(trace_id("new"))]
    post(client, [*all_spans(), *late]).raise_for_status()
    assert dashboards(client, late=THINNED) == whole
    maintain(lake, "derive")
    assert dashboards(client, late=THINNED) == whole

    rebuild(lake, TaskOptions())
    maintain(lake, "derive", days=[FIRST_DAY], only_days=[FIRST_DAY])
    assert dashboards(client, late=THINNED) == whole

    maintain(lake, "all", thorough=True)
    assert client.get(f"/v1/traces/{trace_id('new')}").status_code == 404
    assert dashboards(client, late=THINNED) == whole
    assert all(check_derived(client.platform, each).passed for each in DERIVATIONS.values())

    upgraded = connect(clock=clock).lake
    for name in HISTORY:
        handle = upgraded.catalog.handle(name)
        handle.redeclare(replace(handle.table, format_version=3))
        assert derive(upgraded.catalog, upgraded.spans, name).rebuilt_days
        properties = lake.catalog.handle(name).refresh("commit").properties
        assert properties[OLDEST_READER_PROPERTY] == "2"
    assert dashboards(client, late=THINNED) == whole

    # Erasure takes a user's calls, whether or not their spans are left, and no rollup's rows.
    for user in ("failed", "other"):
        delete_traces(lake, TracesToDelete(attributes=[("user.id", user)]), TaskOptions())
    erased = dashboards(client, late=THINNED)
    assert erased[:4] == whole[:4]
    assert erased[4][0]["calls"] == whole[4][0]["calls"] - 2


def test_dashboards_tell_of_a_late_span_even_once_it_is_thinned_away(filled, command):
    client = filled()
    lake, whole = client.platform.lake, dashboards(client)
    maintain(lake, "all", thorough=True)
    assert dashboards(client) == whole

    ingest(lake, [span(trace_id("new"), start=NOON + DAY)])
    second_date = [{"start": "2025-03-11T00:00:00Z", "end": "2025-03-12T00:00:00Z"}]
    assert dashboards(client, late=second_date) == whole
    assert maintain(lake)[SPANS].details["traces_dropped"] == 1
    assert dashboards(client, late=second_date) == whole
    assert "partial" not in get(client, "/v1/stats/spans", start="2025-03-10", end="2025-03-11")
    assert sql(client, "SELECT sum(count) FROM span_metrics")["late_spans"] == second_date
    assert "not counted" in command("stats", "spans", "--start", OLD["start"], "--end", OLD["end"])


def test_history_stays_when_the_last_spans_go_and_then_expires(filled, connect, clock):
    client = filled()
    lake, whole = client.platform.lake, dashboards(client)
    maintain(lake)

    shorter = connect(
        clock=clock, **POLICY | {"table_retention": dict.fromkeys(HISTORY, "7d")}
    ).lake
    assert changed_policy(shorter).rows.keys() == HISTORY.keys()

    clock.days = 100
    maintain(lake)
    assert not files(lake)
    assert not prompts(lake)
    assert dashboards(client) == whole

    clock.days = 400
    assert all(needs(lake, "retention", name) for name in HISTORY)
    maintain(lake)
    assert not any(files(lake, name) or needs(lake, "retention", name) for name in HISTORY)
    answer = get(client, "/tempo/api/metrics/query", q="{} | rate()", **THINNED[0])
    assert answer["status"] == "PARTIAL"


def test_an_answer_that_needs_spans_which_are_gone_says_so(filled, command):
    client = filled()
    lake = client.platform.lake
    score = {"trace_id": trace_id("plain"), "name": "quality", "value": 1}
    client.post("/v1/scores", json={"scores": [score]}).raise_for_status()
    questions = [
        ("/v1/traces", {}),
        ("/v1/traces", {"q": "{ status = error }"}),
        ("/v1/traces", {"score": "quality"}),
        ("/v1/stats/traces", {}),
        ("/v1/stats/spans", {"group_by": "attribute:user.id"}),
        ("/v1/stats/spans", {"step": "90s"}),
        ("/v1/stats/scores", {"group_by": "model"}),
        ("/v1/service-graph", {"where": "user.id = plain"}),
        ("/v1/attribute-values", {"key": "user.id"}),
        ("/v1/genai/spans", {"content": "true"}),
    ]
    assert not any("thinned" in get(client, path, **OLD, **more) for path, more in questions)

    maintain(lake)

    for path, more in questions:
        answer = get(client, path, **OLD, **more)
        assert (answer.get("partial"), answer.get("thinned")) == (True, THINNED), (path, more)
        assert "thinned" not in get(client, path, start="2025-03-12", **more), (path, more)
    assert "thinned" in get(client, "/v1/genai/conversations/plain")
    assert "thinned" not in get(client, "/v1/genai/conversations/recent")
    assert "retention" in client.get(f"/v1/traces/{trace_id('plain')}").json()["detail"]

    by_user = {"q": "{} | rate() by (span.user.id)", **THINNED[0]}
    assert get(client, "/tempo/api/metrics/query_range", **by_user)["status"] == "PARTIAL"
    header = client.get("/tempo/api/search", params=THINNED[0]).headers["Thinned"]
    assert header == "{start}/{end}".format(**THINNED[0])

    for arguments in (["search"], ["stats", "traces"]):
        assert "were kept" in command(*arguments, "--start", OLD["start"], "--end", OLD["end"])
    with Client(str(client.base_url)) as api:
        for ask in (lambda: api.search(**OLD), lambda: api.sql("SELECT count(*) FROM trace_spans")):
            with pytest.warns(IncompleteAnswerWarning, match="were kept"):
                ask()

    # A rollup cannot tell which spans of a minute fall before the end of the window.
    ragged = get(client, "/v1/stats/spans", start="2025-03-10", end="2025-03-11T18:00:30Z")
    assert ragged["thinned"] == [{"start": "2025-03-11T18:00:00Z", "end": "2025-03-11T18:00:30Z"}]

    post(client, spans_of("plain")).raise_for_status()  # Which must not be counted again.
    for query, total, is_partial in [
        ("count(*) AS n FROM trace_spans", 10, True),
        ("count(*) AS n FROM stored.trace_spans", 10, True),
        ("count(*) AS n FROM trace_spans WHERE start_time >= '2025-03-12T00:00:00Z'", 3, False),
        ("count(*) AS n FROM trace_summaries", 5, True),
        ("sum(count) AS n FROM span_metrics WHERE grain = 'hour/total'", 12, False),
        ("sum(count) AS n FROM service_edges WHERE grain = 'hour'", 6, False),
        ("sum(input_tokens) AS n FROM gen_ai_spans", 6000, False),
        ("count(input_messages) AS n FROM gen_ai_spans", 4, True),
    ]:
        answer = sql(client, f"SELECT {query}")
        assert (answer["rows"], "thinned" in answer) == ([{"n": total}], is_partial), query

    lost = next(file for file in files(lake, "span_metrics") if file.day == FIRST_DAY)
    Path(lake.store.url, lost.key).unlink()
    [damaged] = repair(lake, "span_metrics", Inspection.SIZES, TaskOptions())
    assert damaged.rows_lost
    assert get(client, "/v1/stats/spans", **OLD)["thinned"][0]["end"] == "2025-03-11T00:00:00Z"


def test_rules_alone_keep_the_rollups_but_not_the_calls(filled, serve, connect, clock):
    client = filled(table_retention={})
    post(
        client, [span(trace_id("many"), name=f"step {n}") for n in range(MAX_SPAN_NAMES)]
    ).raise_for_status()
    # Sealing repeats the table's metadata, which this process has from a checkpoint.
    for task in ("derive", "checkpoint"):
        assert run(client.platform.lake, task, "span_metrics").status == "done"
    lake = connect(clock=clock, **POLICY | {"table_retention": {}}).lake
    maintain(lake)
    assert len(outside(lake, "SELECT * FROM t", "span_metrics"))

    client = serve(clock=clock)
    totals, calls = (get(client, f"/v1/stats/{what}", **OLD) for what in ("spans", "genai"))
    assert (totals["rows"][0]["count"], "thinned" in totals) == (9 + MAX_SPAN_NAMES, False)
    assert (calls["rows"][0]["calls"], calls["thinned"]) == (2, THINNED)
    # Names past the cap can no longer be told apart, but their spans still count.
    by_name = get(client, "/v1/stats/spans", **OLD, group_by="operation")
    assert sum(row["count"] for row in by_name["rows"]) == 9 + MAX_SPAN_NAMES
    assert by_name["partial"]


class KilledError(BaseException):
    """Stands for the end of the process, so nothing may catch it."""


def test_a_run_that_is_killed_after_any_commit_is_finished_by_the_next(filled, monkeypatch):
    client = filled(result_cache_size=0)
    lake, whole, commit = client.platform.lake, dashboards(client), TableHandle.commit
    maintain(lake, "derive")

    def commit_and_die(handle, change):
        commit(handle, change)
        raise KilledError(change.operation)

    monkeypatch.setattr(TableHandle, "commit", commit_and_die)
    operations = []
    for _ in itertools.takewhile(lambda _: needs_retention(lake), range(30)):
        with pytest.raises(KilledError) as killed:
            maintain(lake)
        operations.append(str(killed.value))
        assert dashboards(client) == whole, operations
        assert stored(client) >= STARTS.keys() - UNWANTED, operations

    assert {"SEAL", "DELETE", "THIN", "UPDATE"} <= {*operations}
    assert not needs_retention(lake)
    assert stored(client) == prompts(lake) == STARTS.keys() - UNWANTED
    assert all(sealed_days(lake.catalog.snapshot(name)) for name in HISTORY)


def needs_retention(lake):
    return any(needs(lake, "retention", name) for name in (SPANS, *HISTORY))
