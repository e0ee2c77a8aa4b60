import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from callsheet.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working directory, holding the flows of ./project."""
    shutil.copytree(Path(__file__).parent / "project", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    monkeypatch.delenv("CALLSHEET_OUTBOX", raising=False)
    return tmp_path / "project"


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, which is far quicker than starting another."""

    def call(*words):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            with open(os.dup(out.fileno())) as real_out:  # --json points `out` at stderr
                status = main(words)
                out.flush()
                real_out.seek(0)
                err.seek(0)
                return Result(status, real_out.read(), err.read())

    return call


@pytest.fixture
def spawn():
    processes = []

    def start(*words, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        processes.append(subprocess.Popen([sys.executable, "-m", "callsheet", *words], text=True, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
