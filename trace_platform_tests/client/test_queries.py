import json
from datetime import date, datetime, timedelta
from functools import partial

import polars as pl
import pytest

from trace_platform import Client, IncompleteAnswerWarning
from trace_platform.errors import InvalidInputError, NotFoundError, QueryLimitError
from trace_platform_tests.spans import HOUR, MS, NOON, SECOND, moment, post, span, trace_id

WINDOW = {"start": moment(NOON), "end": moment(NOON + HOUR)}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.conversation.id": "../talk/1?",
    "gen_ai.usage.input_tokens": 400,
    "gen_ai.input.messages": '[{"role": "user", "parts": []}]',
}


def send_orders(client):
    roots = [span(trace_id(n), id=1, start=NOON + n * SECOND + 1) for n in range(7)]
    child = span(trace_id(0), parent=1, service="bot", start=NOON + MS, error=True, attributes=CHAT)
    post(client, [*roots, child])


def test_a_trace_keeps_its_nanoseconds_and_the_types_of_its_values(client, api):
    values = {"big": 2**63 - 1, "list": [1, "a", None], "map": {"on": True}, "share": 0.5}
    untimed = span(trace_id(1), parent=1, start=0, duration=0)
    post(client, [span(trace_id(1), id=1, start=NOON + 1, attributes=values), untimed])
    spans = api.trace(trace_id(1))
    assert spans["start_time"].dt.epoch("ns").to_list() == [NOON + 1, None]
    assert spans["duration_ns"].to_list() == [5 * MS, None]
    assert json.loads(spans["attributes"][0]) == values
    assert api.trace_otlp(trace_id(1)) == client.get(f"/v1/traces/{trace_id(1)}").json()


def test_search_filters_and_pages(client, api):
    send_orders(client)
    newest_first = [trace_id(n) for n in reversed(range(7))]
    assert api.search(limit=None, **WINDOW)["trace_id"].to_list() == newest_first
    assert api.search(limit=2, **WINDOW)["trace_id"].to_list() == newest_first[:2]
    pages = [page["trace_id"].to_list() for page in api.search_pages(page_size=3, **WINDOW)]
    assert pages == [newest_first[:3], newest_first[3:6], newest_first[6:]]
    found = api.search(
        start=date(2025, 3, 10),
        service=["bot", "other"],
        errors=True,
        min_duration=timedelta(milliseconds=5),
        where="gen_ai.usage.input_tokens > 100",
    )
    assert found.select("trace_id", "start_time").rows() == [(trace_id(0), moment(NOON))]


def test_frames_hold_the_servers_answer_and_have_the_same_types_when_empty(client, api):
    send_orders(client)
    by_name = {"group_by": "operation,kind", "step": "1m"}
    questions = [
        (api.search, "/v1/traces", "traces", {}),
        (api.span_stats, "/v1/stats/spans", "rows", by_name),
        (api.trace_stats, "/v1/stats/traces", "rows", {"group_by": "service"}),
        (api.service_graph, "/v1/service-graph", "edges", {}),
        (api.genai.stats, "/v1/stats/genai", "rows", {"group_by": "operation"}),
        (api.genai.spans, "/v1/genai/spans", "spans", {}),
    ]
    for ask, path, name, query in questions:
        rows = client.get(path, params={**query, "start": "2025-03-10", "end": "2025-03-11"})
        full, empty = ask(**query, start="2025-03-10", end="2025-03-11"), ask(**query)
        as_sent = full.with_columns(pl.col(pl.Datetime).dt.strftime("%FT%T%.6fZ"))
        as_sent = as_sent.with_columns(pl.col(pl.String).str.replace(r"\.0+Z", "Z"))
        assert as_sent.to_dicts() == rows.json()[name] != [], path
        assert (empty.height, empty.schema) == (0, full.schema), path
        assert pl.Null not in full.dtypes
    assert api.span_stats(percentiles=[99.9], **WINDOW)["p99.9_ns"][0] == pytest.approx(5e6, 0.01)


def test_a_conversation_is_found_whatever_its_id_holds(client, api):
    send_orders(client)
    [call] = api.genai.conversation(CHAT["gen_ai.conversation.id"]).to_dicts()
    assert call["input_messages"] == CHAT["gen_ai.input.messages"]
    assert call["cost_usd"] > 0


def test_sql_takes_parameters_and_warns_of_an_answer_cut_short(client, api):
    send_orders(client)
    query = "SELECT start_time, attributes FROM trace_spans WHERE service_name = $name"
    found, empty = (api.sql(query, {"name": name}) for name in ("bot", "' OR true --"))
    assert found["start_time"].to_list() == [moment(NOON + MS)]
    assert (empty.height, empty.schema) == (0, found.schema)
    with pytest.warns(IncompleteAnswerWarning, match="2 rows") as caught:
        assert api.sql("SELECT span_id FROM trace_spans", max_rows=2).height == 2
    assert caught[0].filename == __file__


def test_a_trace_cut_short_warns(serve):
    client = serve(max_trace_spans=2)
    post(client, [span(trace_id(1)) for _ in range(3)])
    with Client(str(client.base_url)) as api, pytest.warns(IncompleteAnswerWarning):
        assert api.trace(trace_id(1)).height == 2


def test_refusals_are_typed_and_name_the_cause(api):
    naive = datetime.fromisoformat("2025-01-01T00:00")
    for error, cause, ask in [
        (NotFoundError, "no trace", partial(api.trace, "abc")),
        (InvalidInputError, "Did you mean 'service'", partial(api.search, servce="shop")),
        (InvalidInputError, "service is empty", partial(api.search, service=[])),
        (InvalidInputError, "no time zone", partial(api.search, start=naive)),
        (QueryLimitError, "longer step", partial(api.span_stats, step="1ms")),
    ]:
        with pytest.raises(error, match=cause):
            ask()
