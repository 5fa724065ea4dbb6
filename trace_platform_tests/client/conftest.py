import pytest

from trace_platform import Client


@pytest.fixture
def api(client):
    """The Python client, on the same server as the plain HTTP `client`."""
    with Client(str(client.base_url)) as connected:
        yield connected
