import asyncio
import socket
import threading
from contextlib import ExitStack

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from trace_platform.bench.proxy.faults import Fault
from trace_platform.errors import InvalidInputError
from trace_platform.server.otlp import grpc_receiver
from trace_platform_tests.processes import eventually
from trace_platform_tests.server.sending import (
    EXPORT,
    assert_sdk_trace_arrived,
    sdk_trace,
    stored_rows,
)
from trace_platform_tests.spans import by_trace, fetched, metric, payload, span, trace_id

A, B = trace_id("a"), trace_id("b")


@pytest.fixture
def listen():
    """Starts a receiver for an in-process server, and gives its port."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def start(client, port):
        receiver = grpc_receiver.Receiver(client.service, "127.0.0.1", port)
        stack.callback(lambda: run(receiver.stop(0)))
        await receiver.start()
        return receiver.port

    with ExitStack() as stack:
        yield lambda client, port=0: run(start(client, port))
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def export_to(listen):
    def connect(client):
        options = [("grpc.enable_http_proxy", 0)]
        channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{listen(client)}", options))
        return channel.unary_unary(EXPORT, None, ExportTraceServiceResponse.FromString)

    with ExitStack() as stack:
        yield connect


def failure(export, body, **options):
    with pytest.raises(grpc.RpcError) as caught:
        export(body, **options)
    return caught.value


def assert_told_to_retry(error):
    assert error.code() == grpc.StatusCode.UNAVAILABLE
    [detail] = Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"]).details
    assert RetryInfo.FromString(detail.value).retry_delay.seconds == 1


def test_the_unmodified_sdk_exports_to_it(client, listen):
    endpoint = f"http://127.0.0.1:{listen(client)}"
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        exporter = OTLPSpanExporter(endpoint, compression=compression)
        assert_sdk_trace_arrived(client, sdk_trace(exporter))


def test_a_request_far_over_grpcs_default_size_goes_in(client, export_to):
    body = payload([span(A, attributes={"n": f"{n}" * 500_000}) for n in range(10, 34)])
    assert not export_to(client)(body).HasField("partial_success")
    assert fetched(client, A) == by_trace(body)


def test_empty_partial_broken_and_oversized_requests_each_get_their_answer(serve, export_to):
    export = export_to(client := serve(max_request_size=100_000))
    assert not export(b"").HasField("partial_success")
    assert export(payload([span(A), span("0" * 32)])).partial_success.rejected_spans == 1
    assert failure(export, b"\xff\xff").code() == grpc.StatusCode.INVALID_ARGUMENT
    large = payload([span(B, attributes={"a": "x" * 200_000})])
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        error = failure(export, large, compression=compression)
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert stored_rows(client) == 1
    eventually(lambda: metric("ingest_waiting_bytes") == 0)


@pytest.mark.usefixtures("on_s3")
def test_overload_and_an_outage_are_retryable(serve, export_to, proxy):
    export = export_to(client := serve(ingest_queue_size=100_000))
    first, second = (payload([span(trace, attributes={"a": "x" * 200_000})]) for trace in (A, B))
    with proxy.outage():
        assert_told_to_retry(failure(export, first))
    proxy.inject(Fault("stall", "PUT", "trace_spans"))
    waiting = export.future(first)
    eventually(lambda: metric("ingest_waiting_bytes") > 200_000)
    assert_told_to_retry(failure(export, second))
    assert not waiting.done()
    proxy.clear_faults()
    waiting.result()
    export(second)
    assert stored_rows(client) == 2


def test_only_a_token_with_the_ingest_scope_may_send(serve, export_to):
    export = export_to(client := serve(ingest_tokens="i" * 16, read_tokens="r" * 16))
    body = payload([span(A)])
    assert failure(export, body).code() == grpc.StatusCode.UNAUTHENTICATED
    for letter, code in (("x", "UNAUTHENTICATED"), ("r", "PERMISSION_DENIED")):
        error = failure(export, body, metadata=[("authorization", f"Bearer {letter * 16}")])
        assert error.code().name == code
    assert stored_rows(client) == 0
    export(body, metadata=[("authorization", f"Bearer {'i' * 16}")])
    assert stored_rows(client) == 1


def test_a_port_is_never_shared_and_only_a_busy_default_is_forgiven(
    client, listen, monkeypatch, caplog
):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        for taken in (listen(client), other.getsockname()[1]):
            with pytest.raises(InvalidInputError, match=f"gRPC on 127.0.0.1:{taken}"):
                listen(client, taken)
            monkeypatch.setattr(grpc_receiver, "DEFAULT_GRPC_PORT", taken)
            assert listen(client, None) is None
    assert caplog.text.count("gRPC is off") == 2


def test_a_cut_character_is_repaired_and_a_corrupt_span_is_rejected_alone(client, export_to):
    spans = [span(A, attributes={"text": "caf@"}), span(B, attributes={"corrupt": "x"})]
    body = payload(spans).replace(b"caf@", b"caf\xc3").replace(b"\x07corrupt", b"\x7fcorrupt")
    answer = export_to(client)(body)
    assert (answer.partial_success.rejected_spans, stored_rows(client)) == (1, 1)
    assert "caf\ufffd" in client.get(f"/v1/traces/{A}").text
