"""Fixtures for the real services that tests run against, all on this machine."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from trace_platform.bench.proxy import run_proxy
from trace_platform.bench.s3 import run_s3_server
from trace_platform.postgres import embedded

BUCKET = "lake"
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


@dataclass(frozen=True)
class Cluster:
    """A running embedded Postgres. Its URL holds across restarts."""

    home: Path
    url: str

    def start(self):
        embedded.ensure_running(self.home, durable=False)

    def stop(self):
        embedded.stop(self.home)


def _run_cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("pg")
    try:
        yield Cluster(home, embedded.ensure_running(home, durable=False))
    finally:
        embedded.stop(home)


@pytest.fixture(scope="session")
def postgres_url(tmp_path_factory):
    """One cluster for each pytest process. Tests keep apart by schema."""
    for cluster in _run_cluster(tmp_path_factory):
        yield cluster.url


@pytest.fixture
def own_postgres(tmp_path_factory):
    """A `Cluster` that this test alone uses, and so may stop and start."""
    yield from _run_cluster(tmp_path_factory)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("s3")) as server:
        server.make_bucket(BUCKET)
        yield server


@pytest.fixture(scope="session")
def session_proxy(s3_server):
    """The proxy's process, for fixtures that outlive a test."""
    with run_proxy(s3_server) as running:
        yield running


@pytest.fixture
def proxy(session_proxy):
    """The proxy in front of `s3_server`, with nothing counted, no faults and no latency."""
    session_proxy.reset()
    yield session_proxy
    session_proxy.clear_faults()
    session_proxy.set_latency(0)


@pytest.fixture
def bucket(proxy, monkeypatch):
    """An empty `s3://bucket/prefix`, which this process and its children reach through `proxy`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in proxy.environment().items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def corpus():
    """A folder of real recordings, which is not part of the repository."""
    if not CORPUS.is_dir():
        pytest.skip(f"there are no recorded traces in {CORPUS}")
    return CORPUS
