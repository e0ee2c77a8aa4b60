"""Installs Callsheet into new environments, as a user would. `make test-install` runs this."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.install import base_commands
from tests.install.declared import ROOT


class Environment:
    def __init__(self, folder):
        self.bin = folder / "venv" / "bin"
        subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)

    def run(self, program, *words, status=0):
        done = subprocess.run([self.bin / program, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def check_the_console(self):
        command = [self.bin / "callsheet", "demo", "--serve", "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                started = _first_document(server.stdout)
                with httpx.Client(follow_redirects=True, trust_env=False) as browser:
                    page = browser.get(started["login"]).raise_for_status()
                    assert "support" in page.text
                    files = re.findall(r'(?:href|src)="([^"]+\.(?:css|js|svg)[^"]*)"', page.text)
                    assert files and all(browser.get(page.url.join(file)).is_success for file in files)
            finally:
                server.terminate()
        assert server.returncode == 0


def _first_document(lines):
    text = ""
    for line in lines:
        text += line
        if line.rstrip().endswith("}"):
            break
    return json.loads(text)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    monkeypatch.setenv("PIP_CONSTRAINT", str(ROOT / "constraints.txt"))
    return Environment(tmp_path)


def test_a_wheel_runs_alone_and_serves_after_the_command_that_it_suggests(fresh, tmp_path):
    fresh.run("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    fresh.run("pip", "install", *tmp_path.glob("callsheet-*.whl"))
    fresh.run("python", base_commands.__file__)
    Path("callsheet.toml").unlink()
    refusal = fresh.run("callsheet", "demo", "--serve", status=2)
    fresh.run(*shlex.split(refusal.partition("Add it with: ")[2]))
    fresh.check_the_console()


def test_the_last_commit_installs_from_git_with_every_extra(fresh):
    url = ROOT.as_uri().replace("://", "://localhost")  # Python 3.11's own pip refuses a Git URL with no host
    fresh.run("pip", "install", f"callsheet[all] @ git+{url}")
    fresh.run("pip", "check")
    assert "The reply was sent" in fresh.run("callsheet", "demo")
    fresh.check_the_console()
