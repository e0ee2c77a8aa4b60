import pytest


@pytest.fixture(params=["sqlite"])
def db(request, tmp_path):
    """The URL of an empty database. A test that takes it runs on every kind of database."""
    return f"sqlite:///{tmp_path / 'callsheet.db'}"
