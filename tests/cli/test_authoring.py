import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

from tests.support.model_server import ModelServer

LABEL = '<b>"x"</b> `y` %%{z}%% \\N &lt; #35; _w_'


def test_the_starter_project_runs_and_is_never_overwritten(cli, project, monkeypatch):
    commands = [shlex.split(line) for line in cli("init", "new one").out.splitlines()[1:]]
    monkeypatch.chdir(commands[0][1])
    assert [cli(*words[1:]).status for words in commands[1:]] == [0, 0]
    assert Path("posted.txt").read_text() == "Hello, world!\nHello, Callsheet!\n"
    Path("flow.yaml").unlink()
    Path("steps.py").write_text("mine")
    assert cli("init").status == 2
    assert Path("steps.py").read_text() == "mine" and not Path("flow.yaml").exists()


def test_check_reports_every_fault(cli, project):
    (project / "bad.yaml").write_text("flow: bad\nnodes:\n  a:\n    call: missing\n  b:\n    set: ${c}\n")
    checked = cli("check", "bad.yaml", "--json")
    assert checked.status == 2 and "bad.yaml:4" in checked.err
    assert [fault["line"] for fault in checked.json["faults"]] == [4, 6]
    assert cli("check", "paid.yaml", "--json").json["ok"]


def test_graphs_keep_labels_as_text(cli, project):
    nodes = {"end": {"set": 1, "label": LABEL}, "all": {"map": [1], "do": {"set": "${end}"}}}
    (project / "odd.json").write_text(json.dumps({"flow": "odd", "nodes": nodes}))
    mermaid = cli("graph", "odd.json").out
    label = re.search(r'n1\["([^"]*)<br/>set"\]', mermaid)[1]
    assert not set("<>`%\\&_") & set(label)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == LABEL
    assert "n1 --> n2" in mermaid and "subgraph n2" in mermaid
    assert cli("graph", "odd.json", "-o", "odd.svg").status == 0
    assert LABEL in [text.text for text in ElementTree.parse("odd.svg").findall(".//{*}text")]


def test_the_demo_runs_to_the_end_without_a_terminal(cli, project):
    demo = cli("demo")
    assert demo.status == 0
    assert "No model is configured" in demo.out and "the demo answers for each role" in demo.out
    (sent,) = (project / ".callsheet/outbox.jsonl").read_text().splitlines()
    assert demo.out.count("| We will never ask you for your PIN") == 1 and "never ask you for your PIN" in sent
    assert [(each["actor"], each["action"], each["level"]) for each in cli("audit").lines if each["actor"]] == [
        ("lead", "send_back", 1),
        ("lead", "add_signer", 1),
        ("lead", "approve", 1),
        ("compliance", "approve", 1),
        ("manager", "approve", 2),
    ]
    suggested = [shlex.split(line, comments=True) for line in demo.out.partition("Try next:\n")[2].splitlines()]
    assert [cli(*words[1:]).status for words in suggested if "--serve" not in words] == [0] * 6


def test_the_demo_shows_a_models_tokens_per_node(cli, project):
    with ModelServer({"kind": "question", "departments": ["cards"]}, {"body": "Soon."}) as server:
        settings = "".join(f'{key} = "{value}"\n' for key, value in server.model_config().items())
        (project / "callsheet.toml").write_text(f"[models.default]\n{settings}")
        demo = cli("demo")
    assert demo.status == 0 and "using the model scripted" in demo.out
    assert re.findall(r"^(\w+) .* 100 in / 10 out tokens", demo.out, re.MULTILINE) == ["classify", "draft"]
