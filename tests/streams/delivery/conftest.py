import pytest


@pytest.fixture
def consumer(bus, client):
    """Of the workspace of `client`, with the default filter."""
    return bus.consumer(client.workspace)
