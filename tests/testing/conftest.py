import pytest

from callsheet.testing import Harness


@pytest.fixture
def harness():
    with Harness() as harness:
        yield harness
