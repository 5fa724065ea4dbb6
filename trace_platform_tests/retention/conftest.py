import pytest

from trace_platform_tests.maintenance.conftest import command
from trace_platform_tests.retention.lakes import POLICY, Clock, all_spans
from trace_platform_tests.spans import post

__all__ = ["command"]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def filled(serve, clock):
    """Starts a server that has `POLICY`, or these settings in place of its parts, and the spans."""

    def started(**settings):
        client = serve(clock=clock, **POLICY | settings)
        post(client, all_spans()).raise_for_status()
        return client

    return started
