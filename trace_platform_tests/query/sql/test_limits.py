import gc
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from trace_platform.errors import InvalidInputError, QueryLimitError
from trace_platform.query.sql.runner import SqlRunner
from trace_platform.query.sql.statement import Statement
from trace_platform.query.sql.workers import Workers
from trace_platform_tests.processes import eventually
from trace_platform_tests.query.sql.sample import ENDLESS, ask, fill, rows
from trace_platform_tests.spans import ingest, span, trace_id


def running(client):
    return [each["id"] for each in client.get("/v1/sql").json()["statements"]]


def test_whatever_writes_or_reaches_a_file_or_url_is_refused(platform, tmp_path):
    fill(platform.lake)
    (folder := tmp_path / "mine").mkdir()
    (private := folder / "private.csv").write_text("a\nhidden\n")
    versions = [handle.snapshot.version for handle in platform.lake.catalog.handles.values()]
    with socket.create_server(("127.0.0.1", 0)) as mock:
        url = f"http://127.0.0.1:{mock.getsockname()[1]}/a.csv"
        writes = [
            f"COPY (SELECT 1) TO '{folder}/out.csv'",
            f"COPY trace_spans TO '{url}'",
            f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{private}'",
            f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{url}'",
            "CREATE TABLE x AS SELECT 1",
            "CREATE VIEW x AS SELECT 1",
            "CREATE SCHEMA x",
            "SELECT 1 AS a INTO x",
            "DROP TABLE trace_spans",
            "INSERT INTO shop.sales.orders SELECT * FROM shop.sales.orders",
            "UPDATE trace_spans SET span_name = 'x'",
            "DELETE FROM trace_spans",
            "TRUNCATE TABLE trace_spans",
            "SET datafusion.execution.batch_size = 1",
            "PREPARE p AS SELECT 1",
        ]
        others = [
            f"SELECT * FROM '{private}'",
            f"SELECT * FROM 'file://{private}'",
            f"SELECT * FROM '{url}'",
            f"SELECT * FROM read_csv('{private}')",
            f"SELECT 1; COPY (SELECT 1) TO '{folder}/out.csv'",
        ]
        for prefix in ("", "EXPLAIN ", "EXPLAIN ANALYZE "):
            for text in (*writes, *others):
                with pytest.raises(InvalidInputError) as refusal:
                    rows(platform, prefix + text)
                assert ("read-only" in str(refusal.value)) == (text in writes), refusal.value
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock.accept()
    assert list(folder.iterdir()) == [private]
    assert [
        handle.refresh("background").version for handle in platform.lake.catalog.handles.values()
    ] == (versions)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"query": " "}, 400, "empty"),
        ({"query": "SELEC 1"}, 400, "Line: 1"),
        ({"query": "SELECT * FROM nope"}, 400, "nope' not found"),
        ({"query": "SELECT $a"}, 400, "$a"),
        ({"query": "SELECT $a", "parameters": {"a": {}}}, 400, "parameter 'a'"),
        ({"query": "SELECT $1", "parameters": [[1, "a"]]}, 400, "parameter '1'"),
        ({"query": "SELECT 1 / 0"}, 400, "Divide by zero"),
        ({"query": f"SELECT {'(' * 500}1{')' * 500}"}, 400, "Recursion"),
        ({"query": "SELECT 1", "max_rows": 10**9}, 400, "MAX_QUERY_ROWS"),
        ({"query": "SELECT 1", "timeout": "9h"}, 400, "QUERY_TIMEOUT"),
        ({"query": "SELECT 1", "id": "a/b"}, 400, "An id is"),
        ({"sql": "SELECT 1"}, 400, "query: Field required"),
        ({"query": "SELECT 1" + " " * 300_000}, 413, "262,144"),
    ],
)
def test_a_bad_request_names_its_cause(client, body, status, cause):
    response = client.post("/v1/sql", json=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_an_endless_answer_is_cut_short_by_rows_or_by_bytes(serve):
    client = serve(max_query_rows=50, max_sql_result_size=10_000)
    answer = ask(client, "SELECT * FROM range(100000000000000)").json()
    assert (len(answer["rows"]), answer["truncated"]) == (50, True)
    answer = ask(client, "SELECT repeat('x', 1000) || value FROM range(40)").json()
    assert answer["truncated"]
    assert 0 < len(answer["rows"]) <= 10


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(DISTINCT value * value) FROM range(1000000000)",
        "SELECT max(md5(repeat(value::text, 20000))) FROM range(1000000)",
    ],
)
def test_a_statement_over_the_memory_limit_is_stopped(connect, text):
    with pytest.raises(QueryLimitError, match="MAX_QUERY_MEMORY"):
        rows(connect(max_query_memory="64MiB"), text)


def test_a_scan_over_its_limit_is_refused(connect):
    fill((platform := connect(max_scan_size=100)).lake)
    with pytest.raises(QueryLimitError, match="MAX_SCAN_SIZE"):
        rows(platform, "SELECT * FROM trace_spans")


def test_a_statement_past_its_time_is_stopped_and_the_next_one_runs(client):
    response = ask(client, ENDLESS, timeout="100ms")
    assert (response.status_code, "0.1 seconds" in response.json()["detail"]) == (422, True)
    assert ask(client, "SELECT 1 AS a").json()["rows"] == [{"a": 1}]


def test_statements_wait_their_turn_within_a_bound_and_each_can_be_cancelled(serve):
    client = serve(max_concurrent_statements=1, max_waiting_statements=1)
    with ThreadPoolExecutor(2) as pool:
        asked = {}
        for name in ("first", "second"):
            asked[name] = pool.submit(ask, client, ENDLESS, id=name)
            eventually(lambda name=name: name in running(client))
        assert ask(client, "SELECT 1").status_code == 429
        assert ask(client, "SELECT 1", id="first").status_code == 409
        for name, left in (("second", ["first"]), ("first", [])):
            assert client.delete(f"/v1/sql/{name}").status_code == 204
            assert f"{name} was cancelled" in asked[name].result().json()["detail"]
            assert running(client) == left
    assert client.delete("/v1/sql/first").status_code == 404


def test_a_statement_stops_when_its_client_goes(serve):
    client = serve(query_timeout="1h")
    body = json.dumps({"query": ENDLESS})
    head = f"POST /v1/sql HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall((head + body).encode())
        eventually(lambda: running(client))
    eventually(lambda: not running(client))


def test_a_running_statement_pins_its_version_until_its_worker_dies(platform):
    fill(lake := platform.lake)
    handle, workers = lake.catalog.handle("trace_spans"), Workers()
    version, others = handle.snapshot.version, set(psutil.Process().children())
    runner = SqlRunner(platform.engine, workers)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(runner.run, Statement(f"{ENDLESS}, trace_spans"))
        [worker] = eventually(lambda: set(psutil.Process().children()) - others)
        ingest(lake, [span(trace_id("later"))])
        gc.collect()
        assert handle.oldest_version_in_use() == version
        assert not any(name.startswith(("AWS_", "TRACE_PLATFORM_")) for name in worker.environ())
        worker.kill()
        assert "worker" in str(asked.exception())
    del asked
    gc.collect()
    assert handle.oldest_version_in_use() == version + 1
    assert len(runner.run(Statement("SELECT * FROM trace_spans")).rows) == 7
    workers.close()


def test_a_worker_ends_with_its_server(deployment):
    server = deployment.serve()
    assert ask(server, "SELECT 1").is_success
    workers = psutil.Process(server.process.pid).children()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask, server, ENDLESS)
        eventually(lambda: running(server))
        server.process.kill()

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert workers
    eventually(lambda: all(map(ended, workers)))
