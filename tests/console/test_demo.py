"""`callsheet demo --serve`, as a process."""

import json
import os
import subprocess
import sys

import httpx


def test_the_link_opens_the_console_and_the_real_database_is_left_alone(tmp_path):
    command = [sys.executable, "-m", "callsheet", "demo", "--serve", "--port", "0", "--json"]
    env = os.environ | {"CALLSHEET_DB": f"sqlite:///{tmp_path / 'real.db'}"}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as demo:
        try:
            page = httpx.get(json.loads(demo.stdout.readline())["login"], follow_redirects=True, trust_env=False)
        finally:
            demo.terminate()
    assert page.url.path == "/console/runs" and "refund-1047" in page.text
    assert demo.returncode == 0
    assert not (tmp_path / "real.db").exists()
