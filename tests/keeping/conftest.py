import pytest

import callsheet as cs
from tests.cli.conftest import cli
from tests.support.flows import Clock

__all__ = ["cli"]


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """With no tables, as the target of a copy or a restore has none."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def engine(db, clock):
    async with cs.Engine(db, clock=clock, grace=0) as engine:
        yield engine


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with flow.yaml, whose step notes each call in the file `journal`."""
    (tmp_path / "flow.yaml").write_text(
        "flow: noting\nmodules: [noting]\nnodes:\n  a: {call: note, with: {n: '${input.n}'}}\noutput: ${a}\n"
    )
    (tmp_path / "noting.py").write_text(
        "import callsheet as cs\n\n@cs.step\ndef note(n: int) -> str:\n"
        "    with open('journal', 'a') as journal:\n        print(n, file=journal)\n    return 'x' * n\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    return tmp_path
