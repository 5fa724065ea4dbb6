import json
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from trace_platform.errors import InvalidInputError
from trace_platform.server import workers
from trace_platform.settings import load_settings
from trace_platform_tests.processes import eventually, http_client
from trace_platform_tests.spans import payload, post, span, trace_id

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
ENDLESS = "SELECT count(*) FROM generate_series(1, 1000000000000) WHERE value % 7 = 9"


def worker_processes(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_two_workers_act_as_one_server(deployment):
    server = deployment.serve("--workers", "2", TRACE_PLATFORM_LOG_FORMAT="json")
    port, children = server.base_url.port, worker_processes(server)
    assert len(children) == 2

    def anew(method, *arguments, **options):
        """On a connection of its own, which either worker may get."""
        with http_client(port) as client:
            return client.request(method, *arguments, **options)

    lines = [json.loads(line) for line in server.log.read_text().splitlines() if "Serving" in line]
    [grpc_port] = {line["grpc_port"] for line in lines}
    for number in range(8):
        with http_client(port) as client:
            post(client, [span(trace_id(number))]).raise_for_status()
        assert anew("GET", f"/v1/traces/{trace_id(number)}").status_code == 200
        with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
            channel.unary_unary(EXPORT)(payload([span(trace_id(number))]))
    for _ in range(6):
        families = text_string_to_metric_families(anew("GET", "/metrics").text)
        values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        assert values["trace_platform_ingest_spans_total", "accepted"] == 16
        assert values[("trace_platform_postgres_up",)] == 1

    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(anew, "POST", "/v1/sql", json={"query": ENDLESS, "id": "long"})
        eventually(lambda: server.get("/v1/sql").json()["statements"])
        assert all(anew("GET", "/v1/sql").json()["statements"] for _ in range(6))
        assert anew("DELETE", "/v1/sql/long").status_code == 204
        assert "cancelled" in asked.result().json()["detail"]
    assert anew("DELETE", "/v1/sql/long").status_code == 404

    second = deployment.run("serve", "--workers", "2", "--port", port, expect=1)
    assert "Cannot listen" in second.stderr
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(60) == 0
    assert all(map(has_ended, children))
    assert json.loads(deployment.run("status", "--json").stdout)["readers"] == []


@pytest.mark.parametrize("killed", ["a worker", "the first process"])
def test_no_process_of_a_server_outlives_another(deployment, killed):
    server = deployment.serve("--workers", "2", wait=False)
    eventually(lambda: len(worker_processes(server)) == 2, 60)
    children = worker_processes(server)
    (children[0] if killed == "a worker" else server.process).kill()
    assert server.process.wait(60) != 0
    eventually(lambda: all(map(has_ended, children)), 60)


def test_the_workers_share_the_servers_caches_and_limits():
    settings = load_settings(footer_cache_size=900, max_concurrent_queries=4, result_cache_size=0)
    share = workers.share_of(settings, 3)
    assert (share.footer_cache_size, share.result_cache_size) == (300, 0)
    assert (share.max_concurrent_queries, share.max_scan_size) == (2, settings.max_scan_size)


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 2), ("max 100000", 8), ("-1 1", 8)])
def test_auto_keeps_to_the_containers_quota(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(workers, "_CPU_QUOTAS", [[tmp_path / "cpu.max"]])
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    assert workers.worker_count("auto") == cores


@pytest.mark.parametrize("asked", ["0", "-1", "two", "1.5", "1000", ""])
def test_an_impossible_number_of_workers_is_refused(asked):
    with pytest.raises(InvalidInputError, match="--workers"):
        workers.worker_count(asked)
