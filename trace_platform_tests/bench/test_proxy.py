import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import boto3
import obstore
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from obstore.exceptions import AlreadyExistsError, GenericError
from obstore.store import S3Store

from trace_platform.bench.proxy import Counts, Fault, TimedRequest, run_proxy, serial_round_trips
from trace_platform.bench.s3 import run_s3_server
from trace_platform.errors import InvalidInputError
from trace_platform_tests.services import BUCKET


@pytest.fixture(scope="module", params=["minio", "moto"])
def session_proxy(request, s3_server, tmp_path_factory):
    """Every test here runs against both servers, which frame their answers differently."""
    if request.param == s3_server.implementation:
        with run_proxy(s3_server) as proxy:
            yield proxy
    elif request.param == "minio":
        pytest.skip("MinIO is not installed")
    else:
        with run_s3_server(tmp_path_factory.mktemp("moto"), "moto") as moto:
            moto.make_bucket(BUCKET)
            with run_proxy(moto) as proxy:
                yield proxy


@pytest.fixture
def store(bucket):
    return S3Store.from_url(bucket, retry_config={"max_retries": 0})


def read(store, key):
    return bytes(obstore.get(store, key).bytes())


def succeeds(store, key):
    try:
        obstore.put(store, key, b"x")
    except GenericError:
        return False
    return True


def test_each_request_is_recorded_with_kind_key_status_and_bytes(store, proxy, bucket):
    key = "date=2026-01-01/a b é.parquet"
    before = time.monotonic()
    obstore.put(store, key, b"0123456789")
    assert read(store, key) == b"0123456789"
    assert obstore.get_range(store, key, start=2, end=5) == b"234"
    assert obstore.head(store, key)["size"] == 10
    assert len(obstore.list(store).collect()) == 1
    obstore.delete(store, key)
    with pytest.raises(FileNotFoundError):
        obstore.head(store, key)

    seen = proxy.requests()
    prefix = urlsplit(bucket).path[1:]
    assert [(request.kind, request.status, request.bytes) for request in seen[:4]] == [
        ("put", 200, 10),
        ("get", 200, 10),
        ("get_range", 206, 3),
        ("head", 200, 0),
    ]
    assert [request.key for request in seen if request.kind == "list"] == [f"{prefix}/"]
    assert {request.key for request in seen if request.kind != "list"} == {f"{prefix}/{key}"}
    assert seen[-1].status == 404
    assert before < seen[0].start < seen[-1].end <= time.monotonic()
    assert proxy.counts() == Counts(get=1, get_range=1, head=2, list=1, put=1, delete=1)
    assert proxy.counts(r"\.parquet$").total == 6
    assert proxy.round_trips() == 7
    proxy.reset()
    assert proxy.requests() == []


def test_a_multipart_object_passes_both_ways_unchanged(store, proxy):
    data = bytes(range(256)) * 44_000
    obstore.put(store, "large", data, use_multipart=True)
    assert read(store, "large") == data
    assert proxy.requests()[-1].bytes == len(data)


def test_a_client_that_expects_100_continue_is_served(bucket, proxy):
    client = boto3.client("s3", endpoint_url=proxy.endpoint)
    where = {"Bucket": BUCKET, "Key": f"{urlsplit(bucket).path[1:]}/a"}
    client.put_object(Body=b"hello", **where)
    assert client.get_object(**where)["Body"].read() == b"hello"


def test_deltalakes_own_requests_are_counted(bucket, proxy):
    write_deltalake(bucket, pa.table({"n": [1, 2]}))
    assert DeltaTable(bucket).version() == 0
    assert proxy.counts(r"_delta_log/0+\.json").put == 1
    assert proxy.counts(r"\.parquet").put == 1


def test_one_connection_serves_many_requests(proxy):
    connection = http.client.HTTPConnection(urlsplit(proxy.endpoint).netloc)
    sockets = set()
    for _ in range(3):
        connection.request("GET", f"/{BUCKET}/absent")
        assert b"<Error>" in connection.getresponse().read()
        sockets.add(connection.sock)
    connection.close()
    assert len(sockets) == 1
    assert None not in sockets


def test_no_request_takes_less_than_the_latency(store, proxy):
    proxy.set_latency(80)
    obstore.put(store, "a", b"x")
    (request,) = proxy.requests()
    assert request.end - request.start >= 0.08


def test_stalled_requests_wait_together_and_are_one_round_trip(store, proxy):
    proxy.inject(Fault("stall"))
    with ThreadPoolExecutor(4) as pool:
        puts = [pool.submit(succeeds, store, f"k{n}") for n in range(4)]
        while len(proxy.requests()) < 4:
            time.sleep(0.01)
        assert not any(put.done() for put in puts)
        proxy.clear_faults()
        assert all(put.result() for put in puts)
    assert proxy.round_trips() == 1


@pytest.mark.parametrize(
    ("effect", "status", "stored"),
    [("error", 503, False), ("disconnect", 0, False), ("drop_answer", 0, True)],
)
def test_a_failed_write_takes_effect_only_if_its_answer_was_dropped(
    store, proxy, effect, status, stored
):
    proxy.inject(Fault(effect, method="PUT"))
    assert not succeeds(store, "a")
    assert [(request.fault, request.status) for request in proxy.requests()] == [(effect, status)]
    assert bool(obstore.list(store).collect()) == stored


def test_a_fault_picks_requests_by_key_skip_and_count(store, proxy):
    proxy.inject(Fault("error", key=r"\.json$", skip=1, count=2))
    keys = ["1.json", "2.json", "3.parquet", "4.json", "5.json"]
    assert [succeeds(store, key) for key in keys] == [True, False, True, False, True]


def test_a_seed_repeats_the_same_failures(store, proxy):
    def outcomes(seed):
        proxy.clear_faults()
        proxy.inject(Fault("error", probability=0.5, seed=seed))
        return [succeeds(store, "a") for _ in range(10)]

    assert outcomes(1) == outcomes(1) != outcomes(2)


def test_a_conditional_put_overwrites_only_while_conditions_are_ignored(store, proxy):
    obstore.put(store, "a=b c", b"first", mode="create")
    with pytest.raises(AlreadyExistsError):
        obstore.put(store, "a=b c", b"second", mode="create")
    proxy.inject(Fault("ignore_condition"))
    obstore.put(store, "a=b c", b"third", mode="create")
    assert read(store, "a=b c") == b"third"


def test_an_outage_cuts_and_refuses_connections_until_it_ends(store, proxy):
    assert succeeds(store, "a")
    with proxy.outage():
        assert not succeeds(store, "a")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(proxy.endpoint).port))
    assert succeeds(store, "a")


@pytest.mark.parametrize(
    ("times", "trips"),
    [([], 0), ([(0, 2), (1, 3)], 1), ([(0, 1), (2, 4), (2, 3)], 2), ([(0, 9), (1, 2), (3, 4)], 2)],
)
def test_round_trips_are_the_longest_chain(times, trips):
    assert serial_round_trips(TimedRequest("get", "k", *pair) for pair in times) == trips


def test_a_bad_key_pattern_is_refused():
    with pytest.raises(InvalidInputError, match="regular expression"):
        Fault("error", key="*.json")
