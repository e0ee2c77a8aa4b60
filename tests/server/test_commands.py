"""`callsheet serve` as a process, and the commands beside it."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx

from callsheet.cli import main

STEPS = """
import pathlib, time
import callsheet as cs

@cs.step
def slow() -> str:
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return "finished"
"""


@contextmanager
def serve(folder, db):
    command = [sys.executable, "-m", "callsheet", "serve", "flow.yaml", "--port", "0", "--json", "--db", db]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = json.loads(process.stdout.readline())
            with httpx.Client(base_url=said["url"], trust_env=False, timeout=30) as http:
                yield process, said, http
        finally:
            process.kill()


def test_the_first_start_makes_an_admin_and_sigterm_drains(tmp_path, sqlite_url):
    (tmp_path / "steps.py").write_text(STEPS)
    (tmp_path / "flow.yaml").write_text("flow: f\nmodules: [steps]\nnodes: {a: {call: slow}}\noutput: ${a}")
    with serve(tmp_path, sqlite_url) as (process, first, http):
        assert first["url"].startswith("http://127.0.0.1:")
        assert http.get("/api/runs").status_code == 401
        http.get(first["login"])
        assert http.post("/api/runs", json={"flow": "f", "id": "r"}).status_code == 201
        with http.stream("GET", "/api/runs/r/stream") as stream:
            lines = stream.iter_lines()
            next(line for line in lines if '"task":"a"' in line and '"to":"RUNNING"' in line)
            process.send_signal(signal.SIGTERM)
            assert "event: end" not in list(lines)
        (tmp_path / "go").touch()
        assert process.wait() == 0
        log = process.stderr.read()
        assert "cs_" not in log and "Traceback" not in log
    with serve(tmp_path, sqlite_url) as (_, second, http):
        assert second["token"] is second["login"] is None
        shown = http.get("/api/runs/r", headers={"Authorization": f"Bearer {first['token']}"}).json()
        assert (shown["output"], shown["tasks"][0]["attempts"]) == ("finished", 1)


def test_managing_people(sqlite_url, capsys):
    def run(line, status=0):
        assert main([*line.split(), "--db", sqlite_url]) == status
        return capsys.readouterr().out

    run("user add ann --role viewer --role approver --address email=a@example.com")
    run("group set leads ann")
    assert run("user ls").splitlines()[1].split() == ["ann", "viewer,", "approver", "leads", "email=a@example.com"]
    assert run("token add ann --expires 90d --label ci").startswith("cs_")
    run(f"token revoke {run('token ls').splitlines()[1].split()[0]}")
    assert "ann" not in run("token ls")
    assert run("login ann").startswith("http://127.0.0.1:8400/login?code=cs_")
    run("group rm leads")
    assert "leads" not in run("group ls")
    run("user rm ann")
    run("token add ann", status=2)
