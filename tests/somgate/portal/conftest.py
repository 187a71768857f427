import pytest

from tests.somgate.portal.desk import Desk


@pytest.fixture(scope="session")
def desk(bus):
    return Desk(bus)
