import io
import json
import sys

import httpx
import pytest
from pydantic import BaseModel

import callsheet as cs
from callsheet.flow.define import define
from callsheet.server.access import Principal
from callsheet.triggers.asking import MAX_CHARACTERS, Proposal
from tests.cli.conftest import cli  # noqa: F401
from tests.support.model_server import ModelServer
from tests.support.scripted_server import Reply
from tests.triggers.rig import REPORT, run_ids

REFUND_FILE = """
flow: refund
description: Pays an order back.
input: {order: int, reason: str = "none"}
nodes: {paid: {set: "${input.order}"}}
output: ${paid}
"""
PICK = {"flows": ["refund"]}
SEVEN = {"order": {"quote": "Order  7", "value": 7}, "reason": None}
BLANK = {"order": None, "reason": None}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    with ModelServer() as server:
        (tmp_path / "refund.yaml").write_text(REFUND_FILE)
        (tmp_path / "callsheet.toml").write_text(f'[models.default]\nmodel = "m"\nbase_url = "{server.url}/v1"\n')
        yield server


@pytest.fixture
def flows(model):
    return [cs.load("refund.yaml"), REPORT]


class Terminal(io.StringIO):
    def isatty(self):
        return True


async def test_it_picks_a_flow_and_fills_its_input(model, flows):
    model.then(PICK, SEVEN)
    assert await cs.ask("Refund order 7", flows) == Proposal("refund", {"order": 7, "reason": "none"})
    system, user = model.requests[0].json["messages"][0], model.requests[0].json["messages"][-1]
    assert "Pays an order back." in system["content"] and "Refund order 7" not in system["content"]
    assert json.loads(user["content"])["request"] == "Refund order 7"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([{"flows": []}], "No flow clearly does that. Which do you want: refund, report?"),
        ([{"flows": ["report", "refund"]}], "several flows"),
        ([{"flows": ["delete"]}] * 2, "No flow clearly"),
        ([PICK, BLANK], "what is order (int)?"),
        ([PICK, SEVEN], "what is order (int)?"),
        ([PICK, BLANK | {"order": {"quote": " ", "value": 1}}], "what is order (int)?"),
        ([PICK, *[BLANK | {"order": {"quote": "my order", "value": "mine"}}] * 2], "does not fit 'refund'"),
    ],
    ids=["no flow", "two flows", "unknown flow", "missing", "invented", "empty quote", "wrong type"],
)
async def test_it_asks_rather_than_guesses(model, flows, script, words):
    model.then(*script)
    assert words in (await cs.ask("Refund my order", flows)).question
    assert len(model.requests) == len(script)


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


async def test_inputs_that_are_recursive_or_not_objects(model):
    def taking(type):
        return define({"flow": "f", "input": type, "nodes": {"one": {"set": 1}}}, steps={}, models={"Part": Part})

    whole = {"name": {"quote": "car", "value": "car"}, "parts": {"quote": "wheel", "value": [{"name": "wheel"}]}}
    for type, answer, input in [
        ("Part", whole, {"name": "car", "parts": [{"name": "wheel", "parts": []}]}),
        ("str", {"input": {"quote": "car", "value": "car"}}, "car"),
        ("Any", {"input": None}, None),
    ]:
        model.then({"flows": ["f"]}, answer)
        assert await cs.ask("A car with a wheel", [taking(type)]) == Proposal("f", input)


async def test_trouble_is_a_clear_refusal(model, flows):
    model.then(Reply({"error": "busy"}, 429))
    for text, options, words in [
        ("x", {}, "answered 429"),
        ("x", {"model": "defalt"}, "Did you mean 'default'"),
        (" ", {}, "Give some text"),
        ("x" * (MAX_CHARACTERS + 1), {}, "at most 20,000"),
    ]:
        with pytest.raises(cs.Refused, match=words):
            await cs.ask(text, flows, **options)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("filled", "options", "words"), [(BLANK, ["--yes"], "what is order"), (SEVEN, [], "add --yes")]
)
def test_without_a_terminal_it_exits_2_and_starts_nothing(model, cli, tmp_path, filled, options, words):  # noqa: F811
    model.then(PICK, filled)
    result = cli("ask", "Refund order 7", "refund.yaml", *options)
    assert result.status == 2 and words in result.out + result.err
    assert not (tmp_path / ".callsheet").exists()


def test_yes_runs_it(model, cli):  # noqa: F811
    model.then(PICK, SEVEN)
    result = cli("ask", "Refund order 7", "refund.yaml", "--yes", "--json")
    assert (result.status, result.json["state"], result.json["output"]) == (0, "SUCCEEDED", 7)


@pytest.mark.parametrize(("reply", "status"), [("y", 0), ("", 2)])
def test_at_a_terminal_it_asks_then_shows_then_starts(model, cli, monkeypatch, tmp_path, reply, status):  # noqa: F811
    model.then(PICK, BLANK, PICK, SEVEN)
    monkeypatch.setattr(sys, "stdin", Terminal(f"order 7\n{reply}\n"))
    result = cli("ask", "Refund it", "refund.yaml")
    assert result.err.index("what is order") < result.err.index('"order": 7') < result.err.index("Start it?")
    assert (result.status, (tmp_path / ".callsheet").exists()) == (status, status == 0)


def test_the_schedules_command_needs_no_database(model, cli, tmp_path):  # noqa: F811
    assert "No schedules" in cli("schedules").out
    (tmp_path / "callsheet.toml").write_text('[schedules.nightly]\nflow = "refund"\ncron = "0 2 * * *"\n')
    [view] = cli("schedules", "--json").json
    assert (view["state"], view["last_time"], view["next_time"][10:]) == ("new", None, "T02:00:00+00:00")
    assert "needs a worker" in cli("schedules").out
    assert not (tmp_path / ".callsheet").exists()


async def test_the_route_proposes_and_starts_nothing(model, flows, sqlite_url):
    async with cs.Engine(sqlite_url, flows=flows) as engine:
        app = engine.asgi(identify=lambda request: Principal("ann", ["operator"]))
        http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        model.then(PICK, BLANK, PICK, SEVEN)
        question = (await http.post("/api/ask", json={"text": "Refund it"})).json()["question"]
        again = {"text": "Refund it", "answers": [{"question": question, "answer": "order 7"}]}
        proposal = (await http.post("/api/ask", json=again)).json()
        assert proposal == {"flow": "refund", "input": {"order": 7, "reason": "none"}, "question": None}
        assert (await http.post("/api/ask", json=again)).status_code == 424
        assert await run_ids(engine) == []
