import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from trace_platform.bench.proxy.faults import Fault
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.decode import IngestResult
from trace_platform_tests.processes import eventually
from trace_platform_tests.server.sending import assert_sdk_trace_arrived, sdk_trace, stored_rows
from trace_platform_tests.spans import (
    PROTOBUF,
    by_trace,
    fetched,
    metric,
    payload,
    post,
    span,
    trace_id,
)

JSON = {"Content-Type": "application/json"}
A, B = trace_id("a"), trace_id("b")


def send(client, body, encoding="identity"):
    headers = PROTOBUF | {"Content-Encoding": encoding}
    return client.post("/v1/traces", content=body, headers=headers)


def in_two(compress):
    return lambda body: compress(body[:20]) + compress(body[20:])


def test_protobuf_in_every_encoding_comes_back_as_sent(client):
    for encoding, compress in [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("GZIP", in_two(gzip.compress)),
        ("deflate", zlib.compress),
        ("zstd", zstandard.compress),
        ("ZSTD", in_two(zstandard.compress)),
    ]:
        body = payload([span(trace_id(encoding), attributes={"big": "x" * 3_000_000, "n": 1})])
        response = send(client, compress(body), encoding)
        assert (response.status_code, response.content) == (200, b""), encoding
        assert response.headers["content-type"] == "application/x-protobuf"
        assert fetched(client, trace_id(encoding)) == by_trace(body)


def test_json_is_answered_in_json(client):
    sent = {"traceId": A.upper(), "spanId": "00000000000000AB", "startTimeUnixNano": 5, "new": 1}
    spans = [sent, sent | {"spanId": "0" * 16}]
    body = orjson.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    headers = {"Content-Type": "application/json; charset=utf-8", "Content-Encoding": "gzip"}
    answer = client.post("/v1/traces", content=gzip.compress(body), headers=headers).json()
    assert answer["partialSuccess"]["rejectedSpans"] == "1"
    [stored] = client.get(f"/v1/traces/{A}").json()["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert (stored["spanId"], stored["startTimeUnixNano"]) == ("00000000000000ab", "5")

    broken = client.post("/v1/traces", content=b'{"resourceSpans": 3}', headers=JSON)
    assert (broken.status_code, broken.json()["code"]) == (400, 3)
    assert "resourceSpans" in broken.json()["message"]


def test_an_empty_request_succeeds_and_commits_nothing(client):
    for headers, body in [(PROTOBUF, b""), (JSON, b""), (JSON, b"{}"), (PROTOBUF, b"\n\x00")]:
        assert client.post("/v1/traces", content=body, headers=headers).status_code == 200
    assert client.platform.lake.catalog.snapshot("trace_spans").version == 0


def test_bad_spans_among_good_ones_are_a_partial_success(client):
    good = span(A)
    response = post(client, [span("0" * 32), good, span("abcd"), span(B, id=0)])
    partial = ExportTraceServiceResponse.FromString(response.content).partial_success
    assert (response.status_code, partial.rejected_spans) == (200, 3)
    assert "trace id" in partial.error_message
    assert "span id" in partial.error_message
    assert fetched(client, A) == by_trace(payload([good]))
    assert stored_rows(client) == 1


def test_a_refused_body_gets_a_status_that_names_the_cause(serve):
    client = serve(max_request_size=100_000)
    good, large = payload([span(A)]), bytes(50_000_000)
    for body, encoding, status, cause in [
        (b"\xff\xff\xff", "identity", 400, "not an OTLP"),
        (good, "gzip", 400, "not valid gzip"),
        (gzip.compress(good)[:-9], "gzip", 400, "cut short"),
        (zstandard.compress(good)[:-3], "zstd", 400, "cut short"),
        (zstandard.compress(b"") + zstandard.compress(good)[:-3], "zstd", 400, "cut short"),
        (gzip.compress(b"") * 1000, "gzip", 400, "more than 100 gzip streams"),
        (good, "br", 415, "Content-Encoding"),
        (large[:100_001], "identity", 413, "100,000 bytes"),
        (iter([large[:60_000]] * 2), "identity", 413, "100,000 bytes"),
        (gzip.compress(large), "gzip", 413, "100,000 bytes"),
        (zstandard.compress(large), "zstd", 413, "100,000 bytes"),
    ]:
        response = send(client, body, encoding)
        assert response.status_code == status, cause
        assert cause in Status.FromString(response.content).message
    assert client.post("/v1/traces", content=good).status_code == 415
    assert (stored_rows(client), metric("ingest_waiting_bytes")) == (0, 0)


def test_a_bad_request_does_not_sink_the_others_in_its_batch(lake):
    requests = [payload([span(A)]), b"\xff\xff", payload([span(B), span("0" * 32)]), b"\n\x09a"]
    first, second, third, fourth = ingest_batch(lake.appender, requests)
    assert first == IngestResult(1)
    assert (third.accepted, third.rejected) == (1, 1)
    assert [type(second), type(fourth)] == [InvalidInputError] * 2
    assert lake.catalog.snapshot("trace_spans").version == 1


@pytest.mark.usefixtures("on_s3")
def test_concurrent_requests_share_a_commit_and_none_is_answered_before_it(client, proxy):
    proxy.inject(Fault("stall", "PUT", "trace_spans/_delta_log"))
    proxy.reset()
    with ThreadPoolExecutor(21) as pool:
        answers = [pool.submit(post, client, [span(A)])]
        eventually(lambda: [r for r in proxy.requests("_delta_log") if r.kind == "put"])
        answers += [pool.submit(post, client, [span(trace_id(n))]) for n in range(19)]
        bad = pool.submit(send, client, b"\xff\xff")
        eventually(lambda: len(client.service.batcher._queue) == 20)
        assert not any(answer.done() for answer in answers)
        proxy.clear_faults()
    assert [answer.result().status_code for answer in answers] == [200] * 20
    assert bad.result().status_code == 400
    assert (client.platform.lake.catalog.snapshot("trace_spans").version, stored_rows(client)) == (
        2,
        20,
    )


def assert_told_to_retry(response, status):
    assert (response.status_code, response.headers["Retry-After"]) == (status, "1")
    return Status.FromString(response.content).message


@pytest.mark.usefixtures("on_s3")
def test_overload_is_429_until_the_queue_drains(serve, proxy):
    client = serve(ingest_queue_size=100_000)
    first, second = ([span(trace, attributes={"a": "x" * 200_000})] for trace in (A, B))
    refused = metric("ingest_refused_total", reason="overloaded")
    proxy.inject(Fault("stall", "PUT", "trace_spans"))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(post, client, first)
        eventually(lambda: metric("ingest_waiting_bytes") > 200_000)
        assert "faster" in assert_told_to_retry(post(client, second), 429)
        proxy.clear_faults()
    assert waiting.result().status_code == post(client, second).status_code == 200
    assert metric("ingest_refused_total", reason="overloaded") == refused + 1
    assert (stored_rows(client), metric("ingest_waiting_bytes")) == (2, 0)


@pytest.mark.usefixtures("on_s3")
def test_a_store_outage_is_503_until_it_ends(client, proxy):
    spans = [span(A)]
    with proxy.outage():
        assert "store" in assert_told_to_retry(post(client, spans), 503)
    for fault in (Fault("error", status=500), Fault("error", "PUT", "_delta_log", status=403)):
        proxy.inject(fault)
        assert_told_to_retry(post(client, spans), 503)
        proxy.clear_faults()
    assert client.get(f"/v1/traces/{A}").status_code == 404
    assert post(client, spans).status_code == 200
    assert (fetched(client, A), stored_rows(client)) == (by_trace(payload(spans)), 1)


def test_a_postgres_outage_is_503_for_senders_while_lookups_go_on(serve, own_postgres):
    client = serve(postgres_url=own_postgres.url)
    before, during = [span(A)], [span(B)]
    assert post(client, before).status_code == 200
    own_postgres.stop()
    assert "Postgres" in assert_told_to_retry(post(client, during), 503)
    assert fetched(client, A) == by_trace(payload(before))
    own_postgres.start()
    eventually(lambda: post(client, during).status_code == 200)
    assert (fetched(client, B), stored_rows(client)) == (by_trace(payload(during)), 2)


@pytest.mark.usefixtures("on_s3")
def test_a_commit_whose_answer_was_lost_is_made_once(client, proxy):
    proxy.inject(Fault("drop_answer", "PUT", "trace_spans/_delta_log", count=1))
    spans = [span(A)]
    first = post(client, spans)
    assert [r for r in proxy.requests() if r.fault == "drop_answer"]
    assert first.status_code in (200, 503)
    if first.status_code == 503:
        assert post(client, spans).status_code == 200
    assert fetched(client, A) == by_trace(payload(spans))
    assert post(client, [span(B)]).status_code == 200
    assert stored_rows(client) == (2 if first.status_code == 200 else 3)


def test_the_unmodified_sdk_exports_to_it(client):
    for compression in (Compression.NoCompression, Compression.Gzip):
        exporter = OTLPSpanExporter(f"{client.base_url}/v1/traces", compression=compression)
        assert_sdk_trace_arrived(client, sdk_trace(exporter))
