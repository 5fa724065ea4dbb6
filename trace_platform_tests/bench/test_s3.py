import socket
import subprocess
import sys
import time

import pytest

from trace_platform.bench.s3 import HOST
from trace_platform.errors import UnavailableError
from trace_platform_tests.services import BUCKET

STARTER = """
import pathlib, sys, time
from trace_platform.bench.s3 import run_s3_server
with run_s3_server(pathlib.Path(sys.argv[1])) as server:
    print(server.port, flush=True)
    time.sleep(300)
"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def test_the_server_ends_when_its_starter_is_killed(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", STARTER, tmp_path], stdout=subprocess.PIPE
    ) as starter:
        port = int(starter.stdout.readline())
        listened = listens(port)
        starter.kill()
    deadline = time.monotonic() + 60
    while listens(port) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (listened, listens(port)) == (True, False)


def test_making_a_bucket_twice_is_harmless_and_a_bad_name_is_explained(s3_server):
    assert s3_server.make_bucket(BUCKET) == f"s3://{BUCKET}"
    with pytest.raises(UnavailableError, match="InvalidBucketName"):
        s3_server.make_bucket("x")
