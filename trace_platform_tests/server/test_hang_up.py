"""Work stops when no one waits for it, and lookups share one memory budget."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa
import pytest

from trace_platform.errors import OverloadedError
from trace_platform.query.cache import ResultCache
from trace_platform.query.model import Answer, Query
from trace_platform.query.traces.memory import LookupMemory, reserve
from trace_platform.storage.scan.budget import AbandonedError, check_time, on_behalf_of
from trace_platform.storage.scan.scanner import Scanner
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import ingest, span, trace_id

A = trace_id("a")
LOOKUPS = [f"/v1/traces/{A}", f"/api/traces/{A}", f"/api/v3/traces/{A}", f"/api/traces?traceID={A}"]


def work_until(event):
    eventually(lambda: check_time() or event.is_set())


def test_work_stops_when_the_client_hangs_up(client, monkeypatch):
    ingest(client.platform.lake, [span(A)])
    began, stopped = threading.Event(), threading.Event()

    def endless(*_, **__):
        began.set()
        try:
            work_until(threading.Event())
        except AbandonedError:
            stopped.set()
            raise

    monkeypatch.setattr(Scanner, "fetch", endless)
    for path in [*LOOKUPS, f"/v1/traces?trace_id={A}", "/v1/services?start=2025-03-10"]:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert began.wait(30), path
            assert not stopped.is_set()
        assert stopped.wait(30), path
        began.clear()
        stopped.clear()


def test_a_lookup_stops_at_the_time_limit(serve):
    client = serve(query_timeout=timedelta(microseconds=1))
    ingest(client.platform.lake, [span(A)])
    for path in LOOKUPS:
        response = client.get(path)
        assert response.status_code == 422
        assert "TRACE_PLATFORM_QUERY_TIMEOUT" in response.text


@dataclass(frozen=True)
class Question(Query):
    def data_version(self, view):
        raise NotImplementedError

    def run(self, view):
        raise NotImplementedError


@pytest.mark.parametrize("leaving", [{0}, {1}, {0, 1}], ids=["first", "second", "both"])
def test_a_shared_run_goes_on_while_anyone_waits_for_it(leaving):
    cache, answer = ResultCache(2**20, timedelta(minutes=1)), Answer(pa.table({"n": [1]}))
    left, finish, runs, checks = set(), threading.Event(), [], []

    def run():
        runs.append(1)
        eventually(lambda: check_time() or checks.append(1) or finish.is_set())
        return answer

    def ask(caller):
        with on_behalf_of(lambda: caller in left):
            return cache.answer(Question(), 0, run)

    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(ask, 0)]
        eventually(lambda: runs)
        asked.append(pool.submit(ask, 1))
        eventually(lambda: len(next(iter(cache._running.values())).callers) == 2)
        left |= leaving
        if 1 in leaving:
            assert isinstance(asked[1].exception(), AbandonedError)
        if leaving == {0, 1}:
            assert isinstance(asked[0].exception(), AbandonedError)
        else:
            seen = len(checks)
            eventually(lambda: len(checks) > seen + 1)
            finish.set()
            assert asked[1 if 0 in leaving else 0].result() is answer
    assert len(runs) == 1


def test_large_lookups_take_turns_and_small_ones_pass_them():
    memory, finish, leave = LookupMemory(3000, most_waiting=2), threading.Event(), threading.Event()
    running = []

    def look_up(name, size, has_left=lambda: False):
        with on_behalf_of(has_left), memory.shared():
            reserve(size)
            running.append(name)
            finish.wait(30)

    with ThreadPoolExecutor(8) as pool:
        pool.submit(look_up, "larger than the budget", 10**6)
        eventually(lambda: running)
        pool.submit(look_up, "large", 200)
        leaving = pool.submit(look_up, "leaving", 200, leave.is_set)
        eventually(lambda: len(memory._queue) == 2)
        assert isinstance(pool.submit(look_up, "one too many", 200).exception(), OverloadedError)
        pool.submit(look_up, "small", 10)
        leave.set()
        assert isinstance(leaving.exception(), AbandonedError)
        eventually(lambda: len(running) == 2)
        assert running[1] == "small"
        finish.set()
    assert running[2:] == ["large"]


def test_lookups_by_every_route_wait_for_the_shared_memory(serve):
    client = serve(max_lookup_memory=1000, max_waiting_queries=0)
    ingest(client.platform.lake, [span(A, attributes={"prompt": "x" * 1000})])
    for _ in range(2):  # The second time, the result cache has the spans.
        with client.platform.engine.looking_up():
            reserve(1000)
            assert [client.get(path).status_code for path in LOOKUPS] == [429] * 4
        assert [client.get(path).status_code for path in LOOKUPS] == [200] * 4
