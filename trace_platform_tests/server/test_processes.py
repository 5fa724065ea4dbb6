"""Real server processes: started, signalled and killed."""

import ipaddress
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import httpx
import polars as pl
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

from trace_platform import times
from trace_platform.bench.proxy.faults import Fault
from trace_platform.ingest.files import read_traces
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.traces.many import find_traces
from trace_platform_tests.processes import eventually
from trace_platform_tests.server.sending import (
    EXPORT,
    assert_sdk_trace_arrived,
    grpc_port,
    log_lines,
    sdk_trace,
)
from trace_platform_tests.spans import PROTOBUF, by_trace, fetched, payload, post, span, trace_id


def outside_reader():
    return pl.read_delta(f"{os.environ['TRACE_PLATFORM_LAKE_URL']}/trace_spans")


@pytest.mark.usefixtures("on_s3")
def test_four_servers_at_once_lose_and_double_nothing(deployment):
    servers = [deployment.serve(wait=False) for _ in range(4)]
    for server in servers:
        deployment.ready(server)
    requests = [[span(trace_id(n)), span(trace_id("shared"))] for n in range(160)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: post(servers[n % 4], requests[n]).status_code, range(160))
        assert set(answers) == {200}
    sent = [each for request in requests for each in request]
    assert sorted(outside_reader()["span_id"]) == [f"{each.id:016x}" for each in sent]
    shared = by_trace(payload(sent[1::2]))
    for server in servers:
        eventually(lambda server=server: fetched(server, trace_id("shared")) == shared)


@pytest.mark.usefixtures("on_s3")
def test_the_demo_recording_survives_sigkill_at_the_last_acknowledgement(
    corpus, deployment, connect
):
    recording = corpus / "otlp/stef-otel-demo/astronomy-oteltraces.zst"
    frames = [record.payload for record in read_traces([str(recording)])]
    bodies = [b"".join(frames[at : at + 20]) for at in range(0, len(frames), 20)]
    server = deployment.serve()
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda b: server.post("/v1/traces", content=b, headers=PROTOBUF), bodies)
        assert {(answer.status_code, answer.content) for answer in answers} == {(200, b"")}
    server.process.kill()

    restarted, sent = deployment.serve(wait=False), by_trace(*frames)
    assert len(sent) == 13_211
    found = find_traces(connect().engine, list(sent))
    assert by_trace(*(otlp_json.convert(trace.to_otlp()) for trace in found)) == sent
    deployment.ready(restarted)
    for trace in list(sent)[::200]:
        assert fetched(restarted, trace) == {trace: sent[trace]}
    assert len(outside_reader()) == 64_151


@pytest.mark.usefixtures("on_s3")
def test_sigterm_finishes_the_requests_in_hand_and_releases_the_pins(deployment, proxy, lake):
    def pins():
        with lake.database.connection() as connection:
            query = "SELECT count(*) FROM reader_pins WHERE reader_id LIKE %s"
            return connection.execute(query, [f"%:{server.process.pid}:%"]).fetchone()[0]

    def waiting_bytes():
        return float(server.get("/metrics").text.split("ingest_waiting_bytes ")[-1].split()[0])

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.base_url.port))

    server = deployment.serve()
    assert pins()
    large = {"a": "x" * 100_000}
    proxy.inject(Fault("stall", "PUT", "trace_spans"))
    with (
        ThreadPoolExecutor(1) as pool,
        grpc.insecure_channel(f"127.0.0.1:{grpc_port(server)}") as channel,
    ):
        by_http = pool.submit(post, server, [span(trace_id(1), attributes=large)])
        by_grpc = channel.unary_unary(EXPORT).future(payload([span(trace_id(2), attributes=large)]))
        eventually(lambda: waiting_bytes() > 200_000)
        server.process.terminate()
        eventually(refuses_connections)
        proxy.clear_faults()
        assert (by_http.result().status_code, by_grpc.result()) == (200, b"")
    assert server.process.wait(60) == 0
    assert (len(outside_reader()), pins()) == (2, 0)
    assert not [line for line in log_lines(server) if line["level"] == "error"]


@pytest.mark.usefixtures("on_s3")
def test_a_store_that_ignores_conditional_put_is_refused_at_start(deployment, proxy):
    proxy.inject(Fault("ignore_condition"))
    done = deployment.run("serve", "--port", 0, "--grpc-port", 0, expect=1)
    assert "ignores conditional PUT" in done.stderr
    assert not proxy.requests("trace_spans")


def test_a_busy_port_that_was_asked_for_stops_the_start(deployment):
    with socket.create_server(("127.0.0.1", 0)) as other:
        busy = other.getsockname()[1]
        for http, rpc in ((busy, 0), (0, busy)):
            done = deployment.run("serve", "--port", http, "--grpc-port", rpc, expect=1)
            assert done.stderr.splitlines()[-1].startswith("Error: Cannot listen")
            assert f"127.0.0.1:{busy}" in done.stderr


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    day, loopback = timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, times.now() - day, times.now() + day
    ).add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
    pem, paths = serialization.Encoding.PEM, (folder / "certificate.pem", folder / "key.pem")
    paths[0].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


def test_tls_and_tokens_cover_both_ports_and_the_log_holds_no_token(
    configure, deployment, tmp_path
):
    certificate, key = self_signed(tmp_path)
    token = "secret-0123456789abcdef"
    headers = {"authorization": f"Bearer {token}"}
    configure(tls_certificate=certificate, tls_key=key, admin_tokens=token, log_level="debug")
    server = deployment.serve(wait=False)
    exporter = OTLPSpanExporter(
        f"https://127.0.0.1:{grpc_port(server)}",
        credentials=grpc.ssl_channel_credentials(certificate.read_bytes()),
        headers=headers,
    )
    with httpx.Client(
        base_url=server.base_url.copy_with(scheme="https"),
        verify=ssl.create_default_context(cafile=certificate),
        headers=headers,
        timeout=120,
        trust_env=False,
    ) as client:
        assert_sdk_trace_arrived(client, sdk_trace(exporter))
        assert "Secure" in client.post("/v1/session", json={"token": token}).headers["Set-Cookie"]
    assert token not in server.log.read_text()
