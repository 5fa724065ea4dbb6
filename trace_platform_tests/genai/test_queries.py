import gzip
import json
import re

import pytest

from trace_platform.derive.engine.update import derive
from trace_platform.ingest.files import read_traces
from trace_platform.ingest.importer import import_records
from trace_platform_tests.genai.calls import TRACE, WINDOW, call, get, stats
from trace_platform_tests.spans import DAY, HOUR, MS, NOON, SECOND, post, span, trace_id


def turn(name, start=NOON, conversation="c/1"):
    """An agent that repeats the usage of its two model calls, and a tool that fails."""
    trace = trace_id(name)
    agent = {"gen_ai.agent.name": "support", "gen_ai.conversation.id": conversation}
    said = {"gen_ai.input.messages": json.dumps([{"role": "user", "parts": [name]}])}
    tool = {"gen_ai.tool.name": "find", "error.type": "Timeout"}
    return [
        call(9, None, 1000, does="invoke_agent", trace=trace, more=agent, start=start),
        call(2, 9, 400, trace=trace, more=said, start=start, duration=100 * MS),
        call(3, 9, does="execute_tool", trace=trace, more=tool, start=start + SECOND),
        call(4, 9, 600, trace=trace, start=start + 2 * SECOND, duration=300 * MS),
    ]


def test_tokens_cost_and_latency_are_the_same_before_and_after_deriving(client):
    post(client, [*turn("a"), *turn("b", NOON + HOUR), span(trace_id("plain"))])
    post(client, turn("a"))
    before = stats(client, step="1h", group_by="agent,model")
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    answer = get(client, "/v1/stats/genai", step="1h", group_by="agent,model", **WINDOW)

    assert (answer["rows"], answer["source"]) == (before, "rollup")
    models, others = before[:2]
    assert len(before) == 4
    assert (models["time"], models["agent"]) == ("2025-03-10T12:00:00Z", "support")
    assert (models["model"], models["calls"], models["input_tokens"]) == ("gpt-4o", 2, 1000)
    assert models["cost_usd"] == pytest.approx(1000 * 2.5e-6)
    assert (models["p50_ns"], models["p99_ns"]) == pytest.approx((100 * MS, 300 * MS), rel=0.01)
    assert (others["model"], others["calls"], others["model_calls"]) == (None, 2, 0)
    assert (others["errors"], others["input_tokens"], others["cost_usd"]) == (1, 0, None)


def test_late_children_take_their_tokens_from_a_parent_derived_the_day_before(client):
    def by_day():
        return [row["input_tokens"] for row in stats(client, step="1d")]

    post(client, [call(1, None, 1000, does="invoke_agent")])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    assert by_day() == [1000]
    post(client, [call(2, 1, 400, start=NOON + DAY), call(3, 1, 600, start=NOON + DAY)])
    assert by_day() == [0, 1000]
    assert stats(client, end="2025-03-11")[0]["input_tokens"] == 0
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    assert by_day() == [0, 1000]


def test_an_unknown_model_has_no_cost_until_it_is_given_a_price(serve):
    client = serve()
    post(client, [call(1, None, 2000, more={"gen_ai.request.model": "ours-7b"}), call(2, None, 10)])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    [ours] = stats(client, model="ours-7b")
    assert (ours["cost_usd"], ours["unpriced_calls"]) == (None, 1)

    [priced] = stats(serve(model_prices={"Ours-*": {"input": 0.5}}), model="ours-7b")
    assert (priced["cost_usd"], priced["unpriced_calls"]) == (pytest.approx(0.001), 0)


@pytest.mark.parametrize(
    ("filters", "spans"),
    [
        ({"tool": "find"}, [3]),
        ({"errors": "true"}, [3]),
        ({"errors": "false", "operation": ["chat", "execute_tool"]}, [4, 2]),
        ({"error_type": "Timeout", "agent": "support", "service": "shop"}, [3]),
        ({"model": "gpt-4o", "provider": "openai", "conversation": "c/1"}, [4, 2]),
        ({"trace_id": trace_id("a").upper(), "agent": ""}, [4, 3, 2, 9]),
        ({"entity": "nobody"}, []),
    ],
)
def test_filters_choose_the_same_calls_for_lists_and_statistics(client, filters, spans):
    post(client, turn("a"))
    listed = get(client, "/v1/genai/spans", **WINDOW, **filters)["spans"]
    assert [int(each["span_id"], 16) for each in listed] == spans
    assert sum(row["calls"] for row in stats(client, **filters)) == len(spans)


def test_pages_give_every_span_once_though_times_and_ids_tie(client):
    post(client, [call(n, trace=trace_id(n % 3), start=NOON + n // 7) for n in range(1, 30)])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    post(client, [call(1, name=str(n), start=NOON + SECOND) for n in range(6)])
    whole = get(client, "/v1/genai/spans", **WINDOW)["spans"]
    paged, cursor = [], ""
    while cursor is not None:
        page = get(client, "/v1/genai/spans", **WINDOW, limit=4, cursor=cursor)
        paged, cursor = paged + page["spans"], page["next_cursor"]
    assert len(whole) == 35
    assert "input_messages" not in whole[0]
    assert paged == whole


def test_a_conversation_is_whole_and_in_order_across_traces_and_years(client):
    post(client, [*turn("second", NOON + 400 * DAY), *turn("other", conversation="c/2")])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    post(client, turn("first"))
    first = get(client, "/v1/genai/conversations/c/1", limit=5)
    rest = get(client, "/v1/genai/conversations/c/1", cursor=first["next_cursor"])
    spans = first["spans"] + rest["spans"]

    assert [int(each["span_id"], 16) for each in spans] == [9, 2, 3, 4] * 2
    said = [each["input_messages"][0]["parts"] for each in spans if each["input_messages"]]
    assert (said, rest["next_cursor"]) == ([["first"], ["second"]], None)
    assert client.get("/v1/genai/conversations/c/3").status_code == 404


def test_messages_that_were_cut_short_come_as_text(client):
    post(client, [call(1, more={"gen_ai.output.messages": '[{"role": "assis'})])
    [only] = get(client, "/v1/genai/spans", trace_id=TRACE, content=True)["spans"]
    assert only["output_messages"][0]["parts"] == [{"type": "text", "content": '[{"role": "assis'}]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("/v1/stats/genai?group_by=colour", "cannot be grouped by 'colour'"),
        ("/v1/genai/spans?limit=0", "limit must be from 1"),
        ("/v1/genai/spans?cursor=nonsense", "cursor"),
        ("/v1/genai/spans?trace_id=xyz", "not a trace id"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(client, url, cause):
    response = client.get(url)
    assert (response.status_code, cause in response.json()["detail"]) == (400, True)


def _model_calls(path, names):
    """The usage on the spans with these names, read from the file with none of the product."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    found = []

    def visit(node):
        if node.get("name", node.get("operationName")) in names:
            pairs = {pair["key"]: pair["value"] for pair in node.get("attributes") or node["tags"]}
            found.append(
                {k: next(iter(v.values())) if type(v) is dict else v for k, v in pairs.items()}
            )
        return node

    for document in text.splitlines() if ".jsonl" in path.name else [text]:
        json.loads(document, object_hook=visit)

    def total(pattern):
        return sum(int(v) for pairs in found for k, v in pairs.items() if re.fullmatch(pattern, k))

    return (
        len(found),
        total(r"gen_ai\.usage\.(input|prompt)_tokens|llm\.token_count\.prompt"),
        total(r"gen_ai\.usage\.(output|completion)_tokens|llm\.token_count\.completion"),
        total(r"gen_ai\.usage\.cache_read_input_tokens"),
    )


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("agent-prism/rag_earnings_agent.json", ["ChatOpenAI"]),
        ("agentevals/helm.json.gz", ["openai.chat"]),
        ("agentevals/helm_2.json", ["openai.chat"]),
        ("agentevals/tempo_export_with_batches.json", ["openai.chat"]),
        (
            "sideseat/traces-vercel.jsonl.gz",
            [
                *("ai.generateText.doGenerate", "ai.generateObject.doGenerate"),
                "BedrockRuntime.InvokeModel",
            ],
        ),
    ],
)
def test_recordings_total_what_their_model_calls_used(client, corpus, file, names):
    path = corpus / "genai" / file
    import_records(client.platform.lake.appender, read_traces([str(path)]), pytest.fail)
    derive(client.platform.lake.catalog, client.platform.lake.spans, "gen_ai_spans")
    [row] = stats(client, start="2020-01-01", end="2030-01-01")
    figures = ("model_calls", "input_tokens", "output_tokens", "cache_read_tokens")
    assert tuple(row[name] for name in figures) == _model_calls(path, names)
    assert row["cost_usd"] > 0


def test_the_commands_show_statistics_lists_and_transcripts(client, deployment):
    said = {"gen_ai.prompt": "Hi\x1b[2J", "gen_ai.completion": "Hello"}
    post(client, [*turn("a"), call(7, 9, trace=trace_id("a"), more=said)])
    window = ("--start", WINDOW["start"], "--end", WINDOW["end"])

    table = deployment.run("genai", "stats", *window, "--group-by", "model,tool").stdout
    assert re.search(r"gpt-4o +3 .* 1000 ", table)
    listed = deployment.run(
        "genai", "spans", *window, "--errors", "--tool", "find", "--json"
    ).stdout
    assert [each["error_type"] for each in json.loads(listed)["spans"]] == ["Timeout"]
    transcript = deployment.run("genai", "conversation", "c/1").stdout
    assert "    user: Hi\\x1b[2J\n    assistant: Hello\n" in transcript
