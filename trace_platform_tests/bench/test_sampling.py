import os
import time

import pytest

from trace_platform.bench.proxy import TimedRequest
from trace_platform.bench.sampling import Timing, summarize, within
from trace_platform.bench.worker import run_worker
from trace_platform.errors import PlatformError, UnavailableError


def test_percentiles_are_by_nearest_rank():
    row = summarize("row", [Timing(n, n + n / 1000) for n in range(1, 201)], [])
    assert (row.samples, row.p50_ms, row.p95_ms, row.p99_ms) == (200, 100, 190, 198)


def test_a_sample_owns_only_the_requests_that_began_within_it():
    requests = [
        TimedRequest("get", "before", 0, 0.5, bytes=1000),
        TimedRequest("get_range", "together", 1.1, 1.4, bytes=10),
        TimedRequest("get_range", "together", 1.2, 1.5, bytes=10),
        TimedRequest("head", "afterwards", 1.6, 1.9),
        TimedRequest("get_range", "second sample", 3.1, 3.2, bytes=20),
    ]
    row = summarize("row", [Timing(1, 2), Timing(3, 4)], requests)
    assert (row.requests, row.round_trips, row.bytes) == (2, 2, 20)
    assert row.requests_by_kind == {"get_range": 1.5, "head": 0.5}


def test_a_row_out_of_time_still_takes_its_fewest_samples():
    assert list(within(-1, range(10), fewest=2)) == [0, 1]
    assert list(within(600, range(10))) == [*range(10)]


def test_a_worker_sees_only_the_environment_that_it_is_given(monkeypatch):
    given = dict(os.environ)
    monkeypatch.setenv("ONLY_HERE", "yes")
    with run_worker(given, os.getenv, "ONLY_HERE") as worker:
        assert worker.call(repr) == "None"


def test_a_failure_in_a_worker_is_raised_with_its_cause_and_the_worker_goes_on():
    with run_worker(os.environ, list) as worker:
        with pytest.raises(PlatformError, match="pop from empty list"):
            worker.call(list.pop)
        assert worker.call(len) == 0


def test_a_call_past_its_time_limit_raises():
    with run_worker(os.environ, int, 600) as worker:
        worker.patience = 0.05
        with pytest.raises(TimeoutError):
            worker.call(time.sleep)


def test_a_worker_that_dies_is_reported():
    with run_worker(os.environ, int, 1) as worker, pytest.raises(UnavailableError, match="ended"):
        worker.call(os._exit)
