from urllib.parse import quote

import pytest

from trace_platform.client import Client
from trace_platform.errors import InvalidInputError
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform_tests.spans import NOON, moment, post, span

ID, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
XRAY = f"1-{ID[:8]}-{ID[8:]}"
SPELLINGS = [
    f"0x{ID}",
    f" 0X{ID.upper()}\n",
    f'"{ID}",',
    f"'0x{ID}'",
    f"\u201c{ID}\u201d",
    f"[{ID}]",
    f"trace_id={ID}",
    f"TraceId: {ID}",
    f"Trace ID       : {ID}",
    f"trace id {ID}",
    f'"trace_id": "0x{ID}",',
    f'{{\\"trace.id\\":\\"{ID}\\"}}',
    f"otelTraceID={ID} otelSpanID={SPAN}",
    f"12:00:01 ERROR [app] [span_id={SPAN} trace_id={ID} trace_sampled=True] GET /cart failed",
    XRAY,
    f"X-Amzn-Trace-Id: Root={XRAY};Parent={SPAN};Sampled=1",
    f"Self=1-{'a' * 8}-{'b' * 24};Root={XRAY}",
    f"00-{ID}-{SPAN}-01",
    f"traceparent: 00-{ID}-{SPAN}-00",
    f"b3: {ID}-{SPAN}-1",
    f"[{ID}-{SPAN}]",
    f"uber-trace-id: {ID}:{SPAN}:0:1",
    f"X-Cloud-Trace-Context: {ID}/123;o=1",
    f"projects/shop/traces/{ID}",
    f"http://localhost:4318/ui/trace/{ID}?span={SPAN}",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_an_id_is_read_as_logs_show_it(text):
    assert parse_trace_id(text) == ID


@pytest.mark.parametrize(
    "text", [f"0x{SPAN}", f"b3: {SPAN}-{'a' * 16}", f"dd.trace_id={int(SPAN, 16)}"]
)
def test_a_64_bit_id_is_padded(text):
    assert parse_trace_id(text) == SPAN.zfill(32)


@pytest.mark.parametrize(
    "text",
    ["0x", '""', f"span_id={SPAN}", f"trace_id={ID}0", f"trace_id={ID}x", f"{ID} {ID}", XRAY + "0"],
)
def test_other_text_is_refused(text):
    with pytest.raises(InvalidInputError, match="not a trace id"):
        parse_trace_id(text)


def test_two_ids_are_refused():
    with pytest.raises(InvalidInputError, match="several trace ids"):
        parse_trace_id(f"trace_id={ID} linked.trace_id={SPAN}")


def test_every_route_and_the_client_take_each_spelling(client):
    post(client, [span(ID)])
    window = {"start": moment(NOON).isoformat(), "end": moment(NOON + 10**9).isoformat()}
    with Client(str(client.base_url)) as python:
        for text in SPELLINGS:
            assert python.trace(text)["trace_id"].to_list() == [ID]
            for path in ("/api/traces/", "/api/v3/traces/"):
                assert ID in client.get(path + quote(text, safe="")).raise_for_status().text
            found = client.get("/v1/traces", params={"trace_id": text, **window})
            assert [trace["trace_id"] for trace in found.json()["traces"]] == [ID]
