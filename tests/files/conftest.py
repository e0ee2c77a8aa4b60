import pytest

from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    return tmp_path
