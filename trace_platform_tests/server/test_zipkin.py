import gzip

import orjson
from opentelemetry.exporter.zipkin.json import ZipkinExporter

from trace_platform_tests.server.sending import (
    assert_sdk_trace_arrived,
    sdk_trace,
    spans_of,
    stored_rows,
)

SPAN = {"traceId": "00000000000000a1", "id": "b2", "timestamp": 1_700_000_000_000_000}


def test_the_sdks_zipkin_exporter_is_understood(client):
    exporter = ZipkinExporter(endpoint=f"{client.base_url}/api/v2/spans")
    assert_sdk_trace_arrived(client, sdk_trace(exporter))


def test_both_halves_of_a_shared_span_are_kept_and_a_resend_counts_once(client):
    for half in ({"kind": "CLIENT"}, {"shared": True}, {"shared": True}):
        body = gzip.compress(orjson.dumps([SPAN | half]))
        response = client.post("/api/v2/spans", content=body, headers={"Content-Encoding": "gzip"})
        assert response.status_code == 202
    assert sorted(span["kind"] for span in spans_of(client.get("/v1/traces/a1").json())) == [2, 3]


def test_what_cannot_go_in_is_said(serve):
    client = serve(max_request_size=1000)
    bad = SPAN | {"id": "0"}
    for options, status, cause in [
        ({"json": []}, 202, ""),
        ({"json": [SPAN, bad]}, 202, '"rejected":1'),
        ({"json": [bad]}, 400, "span id"),
        ({"content": b"[{"}, 400, "JSON"),
        ({"json": [SPAN] * 100}, 413, "1,000 bytes"),
        ({"headers": {"Content-Type": "application/x-thrift"}}, 415, "v2 JSON"),
    ]:
        response = client.post("/api/v2/spans", **options)
        assert response.status_code == status, cause
        assert cause in response.text
    assert stored_rows(client) == 1


def test_a_store_outage_tells_the_sender_to_retry(on_s3, client, proxy):
    with proxy.outage():
        response = client.post("/api/v2/spans", json=[SPAN])
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
