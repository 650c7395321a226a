import pytest

from tests.loopback import standing_in


@pytest.fixture
def site():
    with standing_in() as server:
        yield server
