import os
import signal
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform_tests.processes import Deployment, in_process_server

pytest_plugins = ["trace_platform_tests.services"]

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_developer():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("TRACE_PLATFORM_", "OTEL_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def _sigterm_is_not_left_ignored():
    """Dagster gives it SIGINT's handler, which a background shell ignores, as would children."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def configure(tmp_path, postgres_url, monkeypatch):
    """Points the environment at a new local lake and schema. Call it to set more, by field name."""

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"TRACE_PLATFORM_{name.upper()}", str(value))

    set_variables(
        home=tmp_path / "home",
        lake_url=tmp_path / "lake",
        postgres_url=postgres_url,
        postgres_schema=f"test_{uuid.uuid4().hex}",
        ingest_interval="0",
    )
    return set_variables


@pytest.fixture
def on_s3(configure, bucket):
    """Moves the test's lake to the S3 server, behind `proxy`."""
    configure(lake_url=bucket)


@pytest.fixture
def connect(configure):
    """Opens a `Platform` on the test's lake, as another process would, with any other settings."""
    with ExitStack() as stack:

        def opened(role="command", *, clock=None, **overrides):
            options = {"clock": clock} if clock else {}
            return stack.enter_context(open_platform(load_settings(**overrides), role, **options))

        yield opened


@pytest.fixture
def platform(connect):
    return connect()


@pytest.fixture
def lake(platform):
    return platform.lake


@pytest.fixture
def serve(connect):
    """Starts a server in this process. Gives an HTTP client that also has its `.platform`."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(in_process_server(connect("server", **options)))


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture
def deployment(configure, tmp_path):
    """Runs real `trace-platform` processes on the test's lake."""
    with Deployment(tmp_path) as running:
        yield running
