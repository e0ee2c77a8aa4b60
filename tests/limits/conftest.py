from contextlib import closing

import pytest

from tests.limits.rig import Rig


@pytest.fixture
def rig(sqlite_url):
    """For what one worker decides from memory."""
    rig = Rig(sqlite_url)
    with closing(rig.db):
        yield rig


@pytest.fixture
def shared(db):
    """For what goes through the database."""
    rig = Rig(db)
    with closing(rig.db):
        yield rig
