import json
from types import SimpleNamespace

import pytest

from trace_platform.derive.engine.update import derive
from trace_platform.evaluation.dispatch.pending import Pending
from trace_platform.maintenance.job import TaskOptions
from trace_platform.maintenance.runner import run_task
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform_tests.genai.calls import get
from trace_platform_tests.spans import DAY, MINUTE, NOON, SECOND, moment, post, span, trace_id

A, B = trace_id("a"), trace_id("b")


@pytest.fixture
def clock():
    return SimpleNamespace(now=NOON + 1000 * DAY)


@pytest.fixture
def client(serve, clock):
    return serve(clock=lambda: moment(clock.now))


def of(entity, trace, **fields):
    return span(trace, attributes={"entity.id": entity}, **fields)


def pending(client, **parameters):
    return get(client, "/v1/dispatch/pending", **parameters)["pairs"]


def names(pairs):
    return [(pair["entity_id"], pair["trace_id"]) for pair in pairs]


def ack(client, pairs):
    response = client.post("/v1/dispatch/ack", json={"pairs": pairs})
    assert response.status_code == 200, response.text
    return response.json()


def test_a_trace_is_offered_once_it_is_quiet_with_no_new_commit(client, clock):
    def state():
        return get(client, f"/v1/dispatch/traces/{A}")["entities"][0]["state"]

    post(client, [of("bot", A), span(A, duration=10 * MINUTE), span(B)])
    clock.now = NOON + 11 * MINUTE - SECOND
    assert (pending(client), state()) == ([], "waiting")
    clock.now += SECOND
    assert (names(pending(client)), state()) == ([("bot", A)], "pending")
    ack(client, pending(client))
    assert (pending(client), state()) == ([], "acknowledged")


def test_each_entity_of_a_trace_is_acknowledged_on_its_own_and_once(client):
    post(client, [of("bot", A), of("bot", A), span(A, resource={"gen_ai.agent.id": "judge"})])
    assert names(pending(client)) == [("bot", A), ("judge", A)]
    bots = pending(client, entity="bot")
    assert ack(client, bots * 2)["acknowledged"] == 1
    version = client.platform.lake.catalog.snapshot("trace_dispatch_acks").version

    assert ack(client, bots)["already_acknowledged"] == 1
    assert client.platform.lake.catalog.snapshot("trace_dispatch_acks").version == version
    assert names(pending(client)) == [("judge", A)]


@pytest.mark.parametrize("lateness", [-DAY, 0, DAY])
def test_a_new_span_offers_an_acknowledged_trace_again_and_a_replay_does_not(client, lateness):
    post(client, first := [of("bot", A)])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "trace_dispatch")
    ack(client, delivered := pending(client))
    post(client, first)
    assert pending(client) == []

    post(client, [span(A, start=NOON + lateness)])
    assert [pair["span_count"] for pair in pending(client)] == [2]
    derive(client.platform.lake.catalog, client.platform.lake.spans, "trace_dispatch")
    assert names(ack(client, delivered)["grown"]) == [("bot", A)]
    assert ack(client, pending(client))["acknowledged"] == 1
    assert pending(client) == []


def test_a_pair_that_turns_up_behind_the_cursor_comes_in_the_next_pass(client):
    post(client, [of("bot", trace_id(n), start=NOON + n // 2 * DAY) for n in range(7)])
    seen, cursor = [], ""
    while cursor is not None:
        page = get(client, "/v1/dispatch/pending", limit=3, cursor=cursor)
        seen, cursor = seen + page["pairs"], page["next_cursor"]
        ack(client, page["pairs"])
        if len(seen) == 3:
            assert len(pending(client)) == 4
            post(client, [of("bot", A), of("bot", B, start=0)])
    assert sorted(names(seen)) == sorted(("bot", trace_id(n)) for n in range(7))
    assert names(pending(client)) == [("bot", B), ("bot", A)]
    assert names(pending(client, start="2025-01-01")) == [("bot", A)]


def test_a_poll_does_not_read_dates_that_have_nothing_left(client, clock):
    post(client, [of("bot", trace_id(n), start=NOON + n * DAY) for n in range(3)])
    derive(client.platform.lake.catalog, client.platform.lake.spans, "trace_dispatch")
    ack(client, pending(client))

    def scans():
        clock.now += MINUTE
        return get(client, "/v1/dispatch/pending", explain=True)["explain"]["scans"]

    assert scans()
    assert not scans()


def test_a_stale_poll_does_not_hide_what_it_could_not_read(serve):
    client = serve(max_scan_size=100)
    post(client, [of("bot", A)])
    assert get(client, "/v1/dispatch/pending", allow_stale=True)["stale"]
    assert "not yet in trace_dispatch" in client.get("/v1/dispatch/pending").json()["detail"]


def test_upkeep_a_rebuild_and_a_new_postgres_lose_nothing(client, connect, own_postgres):
    lake, options = client.platform.lake, TaskOptions()
    for n in range(4):
        post(client, [of("bot", trace_id(n), start=NOON + n * SECOND)])
        derive(lake.catalog, lake.spans, "trace_dispatch")
        if n % 2:
            ack(client, [{"entity_id": "bot", "trace_id": trace_id(n)}])
    for table in ("trace_spans", "trace_dispatch", "trace_dispatch_acks"):
        run_task(lake, "cluster", table)
        assert lake.catalog.snapshot(table).file_count == 1
    left = [("bot", trace_id(0)), ("bot", trace_id(2))]
    assert names(pending(client)) == left

    fresh = connect(postgres_url=own_postgres.url)
    rebuild(fresh.lake, options)
    assert names(fresh.engine.run(Pending()).rows.to_pylist()) == left


def test_a_trace_belongs_only_to_the_entities_that_it_names(client):
    post(client, [of("bot", A), span(B)])
    asked = [(A, "bot"), (A, "judge"), (B, "bot")]
    answers = [get(client, f"/v1/dispatch/traces/{t}", entity=e)["belongs"] for t, e in asked]
    assert answers == [True, False, False]
    assert client.get(f"/v1/dispatch/traces/{trace_id('c')}").status_code == 404


def test_acknowledging_ahead_of_a_trace_does_not_hide_it(client):
    pair = {"entity_id": "bot", "trace_id": A}
    assert ack(client, [pair])["unknown"] == [pair]
    post(client, [of("bot", A)])
    assert names(pending(client)) == [("bot", A)]


def test_a_bad_acknowledgement_names_its_fault_and_records_nothing(client):
    post(client, [of("bot", A)])
    for body, cause in [
        ({"pairs": [*pending(client), {"trace_id": A}]}, "pairs.1.entity_id"),
        ({"pairs": [*pending(client), {"entity_id": "bot", "trace_id": "?"}]}, "not a trace id"),
        ([], "The body"),
    ]:
        response = client.post("/v1/dispatch/ack", json=body)
        assert (response.status_code, cause in response.json()["detail"]) == (400, True)
    assert len(pending(client)) == 1


def test_the_commands_pass_pending_pairs_to_ack(client, command):
    post(client, [of("bot", A)])
    listed = command("dispatch", "pending", "--json")
    receipt = command("dispatch", "ack", "--file", "-", "--json", stdin=listed)
    assert json.loads(receipt)["acknowledged"] == 1
    assert "acknowledged" in command("dispatch", "entities", A)
    command("dispatch", "entities", A, "--entity", "judge", expect=1)
    command("dispatch", "ack", A, expect=2)
