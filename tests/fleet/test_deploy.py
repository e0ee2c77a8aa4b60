import json
import os
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_compose_files_worker_and_executor_run_its_flow_and_drain(postgres_url, redis_url):
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    settings = {"CALLSHEET_DB": postgres_url, "BROKER_URL": redis_url, "PYTHONDONTWRITEBYTECODE": "1"}

    def callsheet(*words):
        command = [sys.executable, "-m", "callsheet", *words]
        return subprocess.Popen(command, cwd=DEPLOY / "app", env=os.environ | settings, stdout=subprocess.PIPE)

    members = [callsheet(*services[name]["command"], "--json") for name in ("worker", "executor")]
    try:
        assert [json.loads(member.stdout.readline())["flows"] for member in members] == [["word_count"]] * 2
        answer, _ = callsheet("run", "flow.yaml", "--json", "--input", '{"texts": ["a b", "c"]}').communicate()
        assert json.loads(answer)["output"] == 3
        assert b"executor of heavy" in callsheet("workers").communicate()[0]
    finally:
        for member in members:
            member.terminate()
            member.communicate()
    assert [member.returncode for member in members] == [0, 0]
