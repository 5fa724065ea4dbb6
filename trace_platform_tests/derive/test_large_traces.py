"""Long prompts and very large traces are derived in bounded memory, with exact counts."""

import random

import pytest

from trace_platform.checks.derived import check_derived
from trace_platform.derive.engine import span_reader, traces
from trace_platform.derive.engine.update import derive
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.runner import TaskOptions, run_task
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.derive.test_update import TABLES, derive_and_check, stored
from trace_platform_tests.genai.calls import WINDOW, call, get, stats
from trace_platform_tests.spans import DAY, HOUR, MS, NOON, ingest, span, trace_id

STUCK, OTHER = trace_id("stuck"), trace_id("other")
ROUTES = ("traces", "service-graph", "stats/genai", "stats/traces", "genai/spans")


def answers(client):
    found = {route: get(client, f"/v1/{route}", **WINDOW) for route in ROUTES}
    found["content"] = get(client, "/v1/genai/spans", content=True, **WINDOW)
    found["named"] = get(client, "/v1/traces", trace_id=STUCK)
    for answer in found.values():
        del answer["source"]
    for row in found["stats/genai"]["rows"]:
        row["cost_usd"] = round(row["cost_usd"] or 0, 9)
    return found


@pytest.mark.parametrize("seed", range(2))
def test_every_way_of_deriving_agrees_as_traces_pass_the_cap(serve, monkeypatch, seed):
    monkeypatch.setattr(traces, "PIECE_SPANS", 9)
    monkeypatch.setattr(span_reader, "KEPT_BYTES", seed * 2**20)
    client = serve(max_linked_spans=8, result_cache_size=0)
    lake, dice, sent, failed, calls = client.platform.lake, random.Random(seed), [], 0, 0
    for commit in range(8):
        batch = dice.sample(sent, min(len(sent), 2))
        for number in range(4 * commit + 1, 4 * commit + 5):
            place = {
                "id": number,
                "parent": dice.choice([None, number - 1, dice.randrange(1, 33)]),
                "start": NOON + dice.randrange(-DAY, DAY),
                "service": dice.choice("abc"),
                "error": dice.random() < 0.3,
            }
            failed += place["error"]
            if dice.random() < 0.5:
                calls += 1
                more = {"gen_ai.prompt": f"question {number}"}
                batch.append(call(trace=STUCK, does="execute_tool", more=more, **place))
            else:
                named = {"entity.id": f"bot{commit}"} if commit > 3 else {}
                batch.append(span(STUCK, attributes=named, **place))
        batch.append(call(commit + 1, commit, 5, trace=OTHER))
        sent += batch
        ingest(lake, batch)
        if commit == 5:
            run_task(lake, "compact", "trace_spans", TaskOptions(thorough=True))
        if commit % 4 == seed:
            pending = answers(client)
            derive_and_check(lake)
            assert answers(client) == pending

    derive_and_check(lake)
    [summary] = [row for row in stored(lake, "trace_summaries") if row["trace_id"] == STUCK]
    assert (summary["span_count"], summary["error_count"]) == (32, failed)
    assert {row["span_count"] for row in stored(lake, "trace_dispatch")} == {32}
    assert stats(client, trace_id=STUCK)[0]["calls"] == calls
    assert all(check_derived(client.platform, each).passed for each in DERIVATIONS.values())
    before = answers(client)
    for name in TABLES:
        derive(
            lake.catalog,
            lake.spans,
            name,
            days=list(lake.catalog.snapshot("trace_spans").partitions),
        )
    assert answers(client) == before


def test_links_lost_past_the_cap_are_flagged_and_tokens_still_add_up(serve):
    client = serve(max_linked_spans=2)
    lake = client.platform.lake
    ingest(lake, [span(STUCK, id=1, service="web"), call(2, 1, 10, trace=STUCK)])
    assert not any("partial" in answer for answer in answers(client).values())
    # A wrapper and its call arrive together, without their parent.
    ingest(lake, [call(3, 1, 7, trace=STUCK), call(4, 3, 7, trace=STUCK, service="llm")])
    for _ in ("pending", "derived"):
        found = answers(client)
        graph, usage = found["service-graph"], found["stats/genai"]
        edges = [(edge["source"], edge["target"], edge["calls"]) for edge in graph["edges"]]
        assert edges == [("shop", "llm", 1), ("web", "shop", 1)]
        assert usage["rows"][0]["input_tokens"] == 17
        flagged = (graph, usage, found["genai/spans"])
        assert [(a["partial"], a["unlinked_spans"]) for a in flagged] == [(True, 1)] * 2 + [
            (True, 2)
        ]
        derive_and_check(lake)


def test_one_more_span_of_a_stuck_trace_reads_only_keys_of_older_ones(serve):
    client = serve(max_linked_spans=10)
    lake = client.platform.lake
    for first in range(1, 100, 10):
        numbers = range(first, first + 10)
        ingest(lake, [call(n, 1, 3, trace=STUCK, start=NOON + n * MS) for n in numbers])
    derive_and_check(lake)
    older = {file.path for file in lake.catalog.snapshot("trace_spans").files()}
    kept = set(lake.catalog.snapshot("gen_ai_spans").files())
    ingest(lake, [call(500, 1, 3, trace=STUCK, start=NOON + HOUR)])
    with profiled("maintenance") as profile:
        for name in TABLES:
            derive(lake.catalog, lake.spans, name)
    read = {name for scan in profile.scans if older & {*scan.files} for name in scan.columns}
    assert read <= {"trace_id", "span_id", "start_time", "commit_version"}
    assert kept < set(lake.catalog.snapshot("gen_ai_spans").files())
    derive_and_check(lake)


def test_prompts_are_not_held_and_statistics_build_no_messages(serve, monkeypatch):
    client = serve(max_query_memory=2**20)
    prompt = {"gen_ai.prompt": "Be brief. " * 20_000}
    spans = [call(n, 1, 3, trace=STUCK, more=prompt) for n in range(2, 42)]
    ingest(client.platform.lake, spans)
    ingest(client.platform.lake, spans[:20])
    monkeypatch.delattr("trace_platform.derive.tables.gen_ai.messages.translate")
    [row] = stats(client)
    assert (row["calls"], row["input_tokens"]) == (40, 120)
    assert get(client, "/v1/traces", **WINDOW)["traces"][0]["span_count"] == 40


@pytest.mark.parametrize("kept", [0, 2**20])
def test_spans_that_differ_only_in_their_prompt_each_keep_their_own(lake, monkeypatch, kept):
    monkeypatch.setattr(span_reader, "KEPT_BYTES", kept)
    twins = [call(1, more={"input.value": text}) for text in ("a", "b")]
    ingest(lake, [*twins, call(2, more={"input.value": "c"})])
    ingest(lake, twins[:1])
    derive(lake.catalog, lake.spans, "gen_ai_spans")
    assert sorted(row["input"] for row in stored(lake, "gen_ai_spans")) == ["a", "b", "c"]
