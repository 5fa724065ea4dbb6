import json

from typer.testing import CliRunner

from trace_platform import Client
from trace_platform.cli import build
from trace_platform_tests.spans import MINUTE, NOON, moment, post, span, trace_id

WINDOW = {"start": "2025-03-10T12:00:00Z", "end": "2025-03-10T12:02:00Z"}
FAILED_CALL = '{ resource.service.name = "orders" } > { status = error }'
BY_SERVICE = "{} | count_over_time() by (resource.service.name)"


def command(*arguments):
    window = ["--start", WINDOW["start"], "--end", WINDOW["end"]]
    result = CliRunner().invoke(build(), [*arguments, *window])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_api_the_commands_and_the_client_agree(client, monkeypatch):
    # The handler would outlive the stream that the runner captures.
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)
    failed, other = trace_id(1), trace_id(2)
    spans = [
        span(failed, id=1, service="orders"),
        span(failed, id=2, parent=1, service="payments", error=True),
        span(other, id=1, service="orders", error=True, start=NOON + MINUTE),
    ]
    post(client, spans)

    found = client.get("/v1/traces", params={"q": FAILED_CALL, **WINDOW}).json()
    [trace] = found["traces"]
    assert (trace["trace_id"], trace["span_sets"][0]["spans"][0]["service"]) == (failed, "payments")
    assert json.loads(command("search", "--query", FAILED_CALL, "--json")) == found
    assert failed in command("search", "--query", FAILED_CALL)

    counted = client.get("/v1/stats/query", params={"q": BY_SERVICE, "step": "1m", **WINDOW}).json()
    assert counted["times"] == ["2025-03-10T12:01:00Z", "2025-03-10T12:02:00Z"]
    assert [series["values"] for series in counted["series"]] == [[1, 1], [1, 0]]
    assert json.loads(command("stats", "--query", BY_SERVICE, "--step", "1m", "--json")) == counted
    assert "payments" in command("stats", "--query", BY_SERVICE)

    with Client(str(client.base_url)) as api:
        traces = api.search(q=FAILED_CALL, **WINDOW)
        assert traces.select("trace_id", "matched").rows() == [(failed, 1)]
        assert len(list(api.search_pages("{ status = error }", page_size=1, **WINDOW))) == 2
        end = moment(NOON + 2 * MINUTE)
        samples = api.metrics(BY_SERVICE, **WINDOW)
        assert samples.rows() == [
            (end, "orders", 2),
            (end, "payments", 1),
        ]

    for path in ("/v1/traces", "/v1/stats/query"):
        refused = client.get(path, params={"q": "{ status = 2 }"})
        assert refused.status_code == 400
        assert "line 1, column 10" in refused.text
