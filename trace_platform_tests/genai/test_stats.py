"""Cost by attribute and by agent, ranked, and from the footers' hourly sums."""

import random
from dataclasses import replace

import pytest

from trace_platform.derive.engine import update
from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.tables import gen_ai_summary
from trace_platform_tests.genai.calls import TRACE, WINDOW, call, get, stats
from trace_platform_tests.spans import DAY, HOUR, MINUTE, MS, NOON, post, span, trace_id

EVERY_CALL = "NOT absent = 1"
"""No sums can test an attribute, so with this the calls themselves are read."""


def derive(client):
    lake = client.platform.lake
    return update.derive(lake.catalog, lake.spans, "gen_ai_spans")


def agent(id, parent, name, **fields):
    return call(id, parent, does="invoke_agent", more={"gen_ai.agent.name": name}, **fields)


def request(name, tokens, **attributes):
    trace = trace_id(name)
    return [
        span(trace, id=1, attributes=attributes),
        span(trace, id=2, parent=1),
        call(3, 2, tokens, trace=trace),
    ]


def costs(client, name, figure="cost_usd", **parameters):
    return {row[name]: row[figure] for row in stats(client, group_by=name, **parameters)}


def test_cost_is_grouped_and_filtered_by_what_a_call_inherits(client):
    post(
        client,
        request("a", 1000, **{"user.id": "u-1", "session.id": "s-1", "seats": 5, "no": None}),
    )
    post(client, request("b", 2000, **{"user.id": "u-2", "seats": 50, "long": "x" * 600}))
    post(client, [call(4, 2, 4000, trace=trace_id("b"), more={"user.id": "u-3"})])
    for _ in range(2):
        assert costs(client, "attribute:user.id") == {"u-1": 0.0025, "u-2": 0.005, "u-3": 0.01}
        assert costs(client, "user", where="seats > 9") == {"u-2": 0.005, "u-3": 0.01}
        assert costs(client, "conversation") == {"s-1": 0.0025, None: 0.015}
        assert costs(client, "attribute:service.name", where='@service = "shop"') == {
            "shop": 0.0175
        }
        assert costs(client, "attribute:no") == {"": 0.0025, None: 0.015}
        listed = get(client, "/v1/genai/spans", where='user.id = "u-1"', **WINDOW)["spans"]
        assert [each["input_tokens"] for each in listed] == [1000]
        derive(client)

    for asked, cause in [
        ({"group_by": "attribute:long"}, "too long"),
        ({"where": 'long ~ "x"'}, "too long"),
        ({"where": 'gen_ai.input.messages ~ "x"'}, "holds messages"),
        ({"where": '@status_message = "x"'}, "@status_message"),
        ({"order_by": "inclusive_cost_usd"}, "order_by"),
        ({"cursor": "x"}, "cursor"),
    ]:
        refusal = client.get("/v1/stats/genai", params=WINDOW | asked)
        assert (refusal.status_code, cause in refusal.text) == (400, True), refusal.text


def test_an_agent_has_its_own_cost_and_that_with_its_sub_agents(client):
    ours = {"gen_ai.request.model": "ours"}
    post(
        client,
        [
            *(agent(1, None, "planner"), call(2, 1, 100_000), agent(3, 1, "worker")),
            *(call(4, 3, 600_000), agent(5, 3, "planner"), agent(6, 5, "worker")),
            *(call(7, 6, 400_000), call(8, 3, 5, more=ours), call(9, None, 4000)),
        ],
    )
    for _ in range(2):
        assert costs(client, "agent") == {"planner": 0.25, "worker": 2.5, None: 0.01}
        inclusive = costs(client, "agent", "inclusive_cost_usd")
        assert inclusive == {"planner": 2.75, "worker": 2.5, None: 0.01}
        assert costs(client, "agent", "inclusive_cost_usd", agent="planner") == {"planner": 2.75}
        unpriced = costs(client, "agent", "inclusive_unpriced_calls", model="ours")
        assert unpriced == {"planner": 1, "worker": 1}
        derive(client)


def test_users_are_ranked_over_the_whole_window_and_paged(serve):
    client = serve(max_query_rows=4)
    post(
        client, [each for n in range(9) for each in request(n, n // 2 * 10, **{"user.id": f"u{n}"})]
    )
    ranked, cursor = [], ""
    while cursor is not None:
        query = {"group_by": "user", "order_by": "cost_usd", "limit": 4, "cursor": cursor}
        page = get(client, "/v1/stats/genai", **query, **WINDOW)
        ranked, cursor = ranked + [row["user"] for row in page["rows"]], page["next_cursor"]
    assert ranked == [f"u{n}" for n in (8, 6, 7, 4, 5, 2, 3, 0, 1)]


def test_a_model_can_be_chosen_as_it_is_grouped(client):
    dated = "gpt-4o-2024-08-06"
    post(
        client,
        [
            call(1, more={"gen_ai.response.model": dated}),
            call(2, more={"gen_ai.request.model": dated}),
        ],
    )
    assert costs(client, "model", "calls", model=dated) == {"gpt-4o": 1, dated: 1}
    assert costs(client, "model", "calls", exact_model=dated) == {dated: 1}


def test_a_conversation_has_its_totals_on_every_page(client):
    talk = {"gen_ai.conversation.id": "c", "gen_ai.input.messages": '[{"parts": ["\\ud83d"]}, {}]'}
    odd = talk | {"gen_ai.request.model": "ours", "gen_ai.usage.audio_tokens": 3}
    post(client, [call(1, None, 1000, more=talk), call(2, None, 7, more=odd, trace=trace_id("b"))])
    whole, page = (get(client, "/v1/genai/conversations/c", limit=limit) for limit in (9, 1))
    figures = (
        "traces",
        "calls",
        "input_tokens",
        "cost_usd",
        "unpriced_calls",
        "unknown_usage_calls",
    )
    assert [page["totals"][name] for name in figures] == [2, 2, 1007, 0.0025, 1, 1]
    assert page["totals"] == whole["totals"]
    assert page["unknown_usage"] == {"gen_ai.usage.audio_tokens": 1}
    assert page["spans"][0]["input_messages"] == [{"parts": ["\ufffd"]}, {}]


def traffic(rng, traces):
    """Prices that depend on the input's size and on the time of day, and calls that have none."""
    models = [("anthropic", "claude-sonnet-4-5"), ("deepseek", "deepseek-chat"), ("x", "ours")]
    for trace in map(trace_id, traces):
        start = NOON + rng.randrange(30 * 60) * MINUTE
        yield agent(1, None, "planner", trace=trace, start=start)
        yield call(
            2,
            1,
            400_000,
            does="invoke_agent",
            trace=trace,
            start=start,
            more={"gen_ai.agent.name": "worker"},
        )
        for id in (3, 4):
            provider, model = rng.choice(models)
            more = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
            more |= rng.choice([{}, {"gen_ai.usage.audio_tokens": 1}, {"error.type": "429"}])
            more |= rng.choice([{}, {}, {"langfuse.observation.cost_details": '{"total": 2}'}])
            tokens, took = rng.choice([None, 10, 150_000, 200_001]), rng.randrange(999) * MS
            yield call(
                id, id - 2, tokens, trace=trace, more=more, start=start + took, duration=took
            )


@pytest.mark.parametrize("most_rows", [4096, 40])
def test_hourly_sums_give_what_the_calls_give(client, monkeypatch, most_rows):
    monkeypatch.setattr(gen_ai_summary, "_MOST_ROWS", most_rows)
    spans = [*traffic(random.Random(1), range(150))]
    late = spans[3::40]
    post(client, [each for each in spans if each not in late])
    derive(client)
    post(client, late)
    for source in ("mixed", "rollup"):
        for query in (
            {"group_by": "agent,model", "step": "6h"},
            {"start": "2025-03-10T13:20:00Z", "end": "2025-03-11T09:10:00Z", "errors": False},
        ):
            summed, read = (
                get(client, "/v1/stats/genai", **WINDOW | query, where=where)
                for where in ("", EVERY_CALL)
            )
            assert summed["rows"] == [pytest.approx(row) for row in read["rows"]]
            assert (summed["source"], summed["unknown_usage"]) == (source, read["unknown_usage"])
        derive(client)


def test_a_dashboard_of_whole_hours_reads_no_rows(client):
    post(client, [call(n, None, 1000, start=NOON + n * HOUR) for n in range(1, 30)])
    derive(client)
    answer = get(client, "/v1/stats/genai", **WINDOW, explain=True)
    assert answer["rows"][0]["cost_usd"] == 29 * 2500 / 1e6
    assert not any(scan["files"] for scan in answer["explain"]["scans"])


def test_rows_of_an_older_release_are_not_trusted_and_are_derived_again(serve, monkeypatch):
    client = serve()
    lake = client.platform.lake
    handle, table = lake.catalog.handle("gen_ai_spans"), GEN_AI.table

    def derive_as_before():
        """That release found no calls in these spans."""
        older = replace(table, format_version=1)
        blind = replace(GEN_AI, table=older, compute=lambda spans, s: GEN_AI.compute(spans, s)[:0])
        with monkeypatch.context() as patch:
            patch.setitem(update.DERIVATIONS, table.name, blind)
            handle.redeclare(older)
            derive(client)
            handle.redeclare(table)

    post(client, [call(1, None, 10, trace=trace_id(n), start=NOON + n * DAY) for n in range(3)])
    derive_as_before()
    assert lake.catalog.snapshot(table).row_count == 0
    assert stats(client)[0]["input_tokens"] == 30

    monkeypatch.setattr(update, "_SPANS_A_COMMIT", 1)
    assert derive(client).commits == 3
    assert lake.catalog.snapshot(table).row_count == 3
    assert not update.is_behind(lake.catalog, table.name)

    monkeypatch.setattr(update, "_SPANS_A_COMMIT", 100)
    post(client, [call(1, None, 5, trace=TRACE, start=NOON + 2 * DAY)])
    derive_as_before()
    assert stats(client)[0]["input_tokens"] == 35
    assert derive(client).rebuilt_days == ["2025-03-11", "2025-03-12"]
