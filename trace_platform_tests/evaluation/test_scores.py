import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from trace_platform import Client
from trace_platform.cli import build
from trace_platform.evaluation.scores import saving
from trace_platform.evaluation.scores.records import Score
from trace_platform.maintenance.runner import run_task
from trace_platform_tests.genai.calls import WINDOW, call, get
from trace_platform_tests.spans import DAY, MS, NOON, SECOND, post, span, trace_id

A, B, C = map(trace_id, "abc")


def score(name, value, trace=A, **more):
    return {"name": name, "value": value, "trace_id": trace, **more}


def of_conversation(name, value):
    return {"name": name, "value": value, "conversation_id": "chat"}


def send(client, *scores):
    response = client.post("/v1/scores", json={"scores": scores})
    assert response.status_code == 200, response.text
    return response.json()


def listed(client, **parameters):
    scores = get(client, "/v1/scores", **parameters)["scores"]
    return sorted((each["name"], each["value"]) for each in scores)


def figures(client, *columns, **parameters):
    rows = get(client, "/v1/stats/scores", **WINDOW | parameters)["rows"]
    return [tuple(row[name] for name in (*columns, "count", "mean")) for row in rows]


def send_traces(client):
    """A and B are one conversation, a day apart. A uses two models, and C none."""
    chat, small = {"gen_ai.conversation.id": "chat"}, {"gen_ai.request.model": "small"}
    new = {"resource": {"service.version": "2"}}
    spans = [
        call(1, does="invoke_agent", trace=A, more={"gen_ai.agent.name": "planner", **chat}),
        call(2, 1, trace=A),
        call(3, 1, trace=A, more=small),
        call(4, 1, trace=A, does="execute_tool"),
        call(1, trace=B, more=small | chat, start=NOON + DAY, error=True, **new),
        span(C, start=NOON + SECOND),
    ]
    post(client, spans).raise_for_status()


@pytest.fixture
def command(monkeypatch):
    # The handler would outlive the stream that the runner captures.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)

    def run(*arguments):
        result = CliRunner().invoke(build(), arguments)
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    return run


def test_a_score_is_sent_again_corrected_and_deleted(client):
    scores = [score("quality", 0, id=7), score("ok", False), score("tone", "1", span_id="0xA")]
    ids = send(client, *scores)["ids"]
    assert send(client, *scores) == {"saved": 3, "replaced": 3, "ids": ids}
    assert [type(value) for _, value in listed(client, trace_id=A)] == [bool, float, str]
    run_task(client.platform.lake, "cluster", "scores")

    send(client, score("quality", 0.1, B, id="7"), score("quality", 0.9, B, id="7"))
    assert listed(client, trace_id=B) == listed(client, name="quality") == [("quality", 0.9)]
    page = get(client, "/v1/scores", limit=2)
    assert len(get(client, "/v1/scores", cursor=page["next_cursor"])["scores"]) == 1
    assert send(client, *page["scores"])["replaced"] == 2
    for deleted in (2, 0):
        assert client.delete("/v1/scores", params={"id": ids[:2]}).json() == {"deleted": deleted}
    [left] = get(client, "/v1/scores")["scores"]
    assert (left["value"], left["span_id"]) == ("1", "a".zfill(16))
    assert client.delete("/v1/scores").status_code == 400


def test_servers_that_save_the_same_score_at_once_leave_one(connect):
    lakes = [connect().lake for _ in range(2)]

    def save(n):
        scores = [Score(**score("quality", n, id=key)) for key in ("shared", f"own {n}")]
        saving.save(lakes[n % 2].catalog, lakes[n % 2].scanner, scores)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(4)))
    stored = lakes[0].scanner.scan(lakes[0].catalog.handle("scores").refresh("maintenance"))
    assert sorted(stored["id"].to_pylist()) == [*(f"own {n}" for n in range(4)), "shared"]


def test_a_bad_score_is_named_and_nothing_is_saved(client):
    for bad, cause in [
        (score("q", None), "scores.1.value: give a number"),
        (score("q", float("nan")), "scores.1.value"),
        (score("q", 10**400), "scores.1.value"),
        (score("q<", 1), "scores.1.name"),
        (score("q", 1, "xyz"), "is not a trace id"),
        (score("q", 1, span_id="xyz"), "16 hex digits"),
        (score("q", 1, None), "give a trace_id"),
        (score("q", 1, coment="x"), "scores.1.coment"),
        (score("q", "\ud800"), "The body"),
    ]:
        response = client.post("/v1/scores", content=json.dumps({"scores": [score("q", 1), bad]}))
        assert (response.status_code, cause in response.text) == (400, True), response.text
    assert listed(client) == []


def test_scores_count_at_their_traces_time_though_they_came_first(client):
    assert figures(client, group_by="model,label", step="1h") == []
    send(
        client,
        *(score("quality", 0.25), score("quality", 0.75, B), score("quality", 0.5, C)),
        *(score("grounded", True, span_id="2"), score("grounded", False, span_id="4")),
        *(score("tone", "rude", B), of_conversation("solved", True)),
    )
    assert figures(client) == []
    send_traces(client)
    for _ in ("from spans", "from derived tables"):
        assert figures(client, "name") == [
            ("grounded", 2, 0.5),
            ("quality", 3, 0.5),
            ("solved", 1, 1),
            ("tone", 1, None),
        ]
        assert figures(client, "name", start="2025-03-11") == [
            ("quality", 1, 0.75),
            ("tone", 1, None),
        ]
        assert figures(client, "time", name="quality", step="1d") == [
            ("2025-03-10T00:00:00Z", 2, 0.375),
            ("2025-03-11T00:00:00Z", 1, 0.75),
        ]

        def by(group, name):
            return figures(client, *group.split(","), name=name, group_by=group)

        assert by("model", "quality") == [("gpt-4o", 1, 0.25), ("small", 2, 0.5), (None, 1, 0.5)]
        assert by("model", "grounded") == [("gpt-4o", 2, 0.5), ("small", 1, 0)]
        assert by("model,version", "grounded") == [("gpt-4o", None, 2, 0.5), ("small", None, 1, 0)]
        assert by("model", "solved") == [("gpt-4o", 1, 1), ("small", 1, 1)]
        assert by("agent", "quality") == [("planner", 1, 0.25), (None, 2, 0.625)]
        assert by("version,label", "tone") == [("2", "rude", 1, None)]
        assert len(listed(client, conversation="chat")) == 6
        for table in ("trace_summaries", "gen_ai_spans"):
            run_task(client.platform.lake, "derive", table)
    assert client.get("/v1/stats/scores?group_by=colour").status_code == 400


def test_traces_are_found_by_score_in_the_api_the_client_and_the_command(client, command):
    def found(*conditions, **parameters):
        answer = get(client, "/v1/traces", score=conditions, **WINDOW | parameters)
        return [trace["trace_id"] for trace in answer["traces"]]

    send_traces(client)
    many = [score("quality", 0.3, trace_id(n)) for n in range(1001)]
    send(client, score("quality", 0.25), score("quality", 0.75, B), *many)
    send(client, score("tone", "very rude", C), of_conversation("solved", False))
    assert found("quality<0.5") == found("quality = 0.25") == found("quality != 0.75") == [A]
    assert found("quality") == found("solved=false") == [B, A]
    assert found("solved", "quality>=0.75") == found("quality", q="{ status = error }") == [B]
    assert found("tone=very rude") == found('tone="very rude"') == [C]
    assert found("nothing") == found("solved=true", q="{}") == found("tone", trace_id=A) == []
    assert found("quality", end="2025-03-11") == [A]
    for bad in ("quality<low", "quality==1", "=1"):
        assert client.get("/v1/traces", params={"score": bad}).status_code == 400

    window = ["--start", WINDOW["start"], "--end", WINDOW["end"]]
    with Client(str(client.base_url)) as api:
        [saved] = api.scores.save([score("ok", True, C)]).ids
        assert api.search(score="ok=true", **WINDOW)["trace_id"].to_list() == [C]
        assert api.scores.list("ok").select("number", "boolean").rows() == [(None, True)]
        assert api.scores.stats("ok", group_by="model", **WINDOW)["mean"].to_list() == [1]
        assert api.scores.delete(saved) == 1
    command("scores", "add", "mood", "-1", "--trace-id", B, "--id", "m", "--comment", "Sour")
    assert B in command("search", "--score", "mood<0", *window)
    assert "Sour" in command("scores", "list", "--name", "mood")
    assert "mood" in command("scores", "stats", *window)
    assert "Deleted 1" in command("scores", "delete", "m")


def test_a_searchs_traces_become_scenarios_that_remember_them(client, command):
    def said(role, **part):
        return [{"role": role, "parts": [part]}]

    asked = said("user", type="text", content='{"stays": "text"}')
    used = said("assistant", type="tool_call", name="find", arguments=f'{{"n": {2**70}}}')
    answered = said("assistant", type="text", content="Café closed.")

    def exchange(id, inputs, outputs, start):
        more = {"gen_ai.input.messages": inputs, "gen_ai.output.messages": outputs}
        return call(id, trace=A, start=start, more={k: json.dumps(v) for k, v in more.items()})

    first, last = exchange(1, asked + used, used, NOON), exchange(2, used, answered, NOON + 9 * MS)
    post(client, [first, last, span(B), span(C)])
    send(client, score("ok", False, comment="It was open"), score("ok", False, B))
    search = ["--score", "ok=false", "--start", WINDOW["start"], "--end", WINDOW["end"], "--json"]
    done = json.loads(command("scenarios", "from-traces", "bad", *search))
    assert (done["saved"], done["skipped"]) == (1, 1)

    loaded = command("scenarios", "load", "bad")
    used[0]["parts"][0]["arguments"] = {"n": 2**70}
    assert json.loads(loaded)["scenario"] == {
        "trace_id": A,
        "model": "gpt-4o",
        "input_messages": asked + used,
        "output_messages": answered,
        "scores": [{"name": "ok", "value": False, "comment": "It was open"}],
    }
    client.put("/v1/eval-scenarios/copy", content=loaded).raise_for_status()
    lake = client.platform.lake
    stored = lake.scanner.scan(lake.catalog.snapshot("eval_scenarios"))
    assert stored["trace_id"].to_pylist() == [A, A]


def test_an_agents_name_dispatches_its_traces_and_an_empty_queue_says_why(client):
    def pending(**parameters):
        return get(client, "/v1/dispatch/pending", **parameters)

    assert "gen_ai.agent.name; TRACE_PLATFORM_ENTITY" in pending()["why_empty"]
    named = {"gen_ai.agent.name": "planner"}
    spans = [
        span(A, attributes=named),
        span(B, attributes=named | {"gen_ai.agent.id": "p1"}, start=NOON + SECOND),
        span(C, attributes=named, duration=40_000 * DAY),
    ]
    post(client, spans)
    for _ in ("from spans", "from derived tables"):
        pairs = pending()["pairs"]
        assert [(p["entity_id"], p["trace_id"]) for p in pairs] == [("planner", A), ("p1", B)]
        for match in ("trace", "span"):
            traces = get(client, "/v1/traces", entity="planner", match=match, **WINDOW)["traces"]
            assert {trace["trace_id"] for trace in traces} == {A, C}
        for table in ("trace_summaries", "trace_dispatch"):
            run_task(client.platform.lake, "derive", table)
    assert "No quiet trace names 'planer'" in pending(entity="planer")["why_empty"]
    client.post("/v1/dispatch/ack", json={"pairs": pairs}).raise_for_status()
    assert pending()["why_empty"].endswith(
        "Acknowledged: 2. Waiting until their traces have been quiet for 1m: 1."
    )
