import pytest

from tests.ingress.portal.desk import Desk


@pytest.fixture(scope="session")
def desk(bus):
    return Desk(bus)
