"""Runs the commands in each example's README."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from callsheet.cli import main
from callsheet.cli.statuses import DONE, status_of
from tests.support.model_server import ModelServer, calls
from tests.support.scripted_server import Reply

BLOCKED = status_of(["BLOCKED"])


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def commands_of(pytestconfig, tmp_path, monkeypatch, model):
    def commands_of(example):
        folder = shutil.copytree(pytestconfig.rootpath / "examples" / example, tmp_path / example)
        (folder / "callsheet.toml").write_text(f'[models.default]\nmodel = "m"\nbase_url = "{model.url}/v1"\n')
        monkeypatch.chdir(folder)
        monkeypatch.delenv("CALLSHEET_DB", raising=False)
        monkeypatch.setattr(sys, "path", [*sys.path])
        return [shlex.split(line) for line in re.findall(r"^callsheet (.*)", (folder / "README.md").read_text(), re.M)]

    return commands_of


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_research_report(commands_of, model, capsys):
    names = [f"t{n}" for n in range(100)]
    tasks = [{"name": name, "call": "investigate", "with": {"topic": name}} for name in names]

    def answer(request):
        given = json.loads(request.json["messages"][-1]["content"])
        if "topic" in given:
            return Reply(status=400) if given["topic"].endswith("7") else f"About {given['topic']}."
        if "findings" in given:
            return f"A report on {len(given['findings'])} findings."
        return {"done": given["finished_tasks"][-1]["result"]}

    model.then({"tasks": [*tasks, {"name": "report", "call": "write", "from": {"findings": names}}]})
    model.default = answer
    [run] = commands_of("research_report")
    subscribers = [f"{name}@example.com" for name in names[:5]]
    run[-1] = json.dumps(json.loads(run[-1]) | {"subscribers": subscribers})
    assert [main([*run, "--id", "r"]), main([*run, "--id", "r"])] == [DONE, DONE]
    sent = sorted(lines("outbox.jsonl"), key=lambda line: line["to"])
    assert sent == [{"to": to, "report": "A report on 90 findings."} for to in subscribers]
    assert len(model.requests) == 103


@pytest.mark.parametrize("amount", [100, 250])
def test_refund_agent(commands_of, model, amount):
    model.then(calls(("list_orders", {})), calls(("pay_back", {"order": "A-2", "amount": amount})), "Refunded.")
    run, approve, go_on = commands_of("refund_agent")
    if amount > 100:
        assert (main(run), Path("refunds.jsonl").exists()) == (BLOCKED, False)
        assert [main(approve), main(go_on)] == [DONE, DONE]
    else:
        assert main(run) == DONE
    assert lines("refunds.jsonl") == [{"customer": "ann", "order": "A-2", "amount": amount}]


def test_langgraph_node(commands_of, capsys):
    [run] = commands_of("langgraph_node")
    assert main(run) == BLOCKED
    assert "New in this release: faster search." in capsys.readouterr().out
