from typing import Any

import pytest

import callsheet as cs
from callsheet.flow.define import define
from callsheet.flow.documents import read_document
from callsheet.flow.picture import mermaid
from callsheet.testing import Harness
from tests.support.documents import classify, defined, faults, send, shout, shouts


def agent(tools, **beside):
    return {"agent": {"instructions": "Go.", "tools": tools}} | beside


def supervisor(**options):
    return {"supervisor": {"instructions": "Go.", "team": ["shout"]} | options}


@pytest.mark.parametrize(
    ("node", "says"),
    [
        (agent(["shuot"]), "Did you mean 'shout'"),
        (agent(["shout", "shout"]), "listed twice"),
        (agent("shout"), "expected a list of steps"),
        (agent([{"set": 1}]), "mapping of names to nodes"),
        (agent({"退款": "shout"}), "ASCII"),
        (agent([shouts(3)]), "input 'text'"),
        (agent([shouts(takes={"a": "int"})]), "its own input contract"),
        (agent([{"call": "shout", "approval": {"when": "${args.txet}"}}]), "Did you mean 'text'"),
        (agent([{"call": "shout", "approval": {"on_reject": "continue"}}]), "unknown key 'on_reject'"),
        (agent([shouts("${a}")]), "needs itself"),
        (agent(["shout"], **{"with": {"x": "${args}"}}), "args"),
        ({"race": [agent(["send"])]}, "a race cancels"),
        ({"supervisor": {"team": ["shout"]}}, "nothing makes the plans"),
        ({"planner": {"instructions": "Go."}}, "'tools' is missing"),
        (supervisor(team=[]), "is empty"),
        (supervisor(phases=[["shuot"]]), "not in the team"),
        (supervisor(phases=["shout", "shout"]), "one phase"),
    ],
)
def test_one_mistake_gives_one_fault(node, says):
    [fault] = faults({"a": node})
    assert says in fault


def test_a_decide_step_must_have_the_right_signature():
    found = faults({"a": {"supervisor": {"team": ["shout"], "decide": "shout", "model": "big"}}})
    assert all(any(says in fault for fault in found) for says in ("needs 'text'", "a mapping", "'model' has no effect"))


def test_an_agent_with_an_unsafe_tool_waits_for_the_approval_of_its_input():
    nodes = {"ok": {"approval": {"show": "${input.text}"}}, "a": agent(["send"], **{"with": {"x": "${input.text}"}})}
    assert "does not wait for that approval" in faults(nodes)[0]
    assert defined(nodes | {"a": nodes["a"] | {"after": ["ok"]}}).spec["unsafe"]


def test_a_dot_in_a_steps_name_stays_out_of_paths():
    steps = {"shop.add": cs.step(shout.fn, name="shop.add")}
    checked = define({"flow": "f", "nodes": {"a": agent(["shop.add"])}}, steps=steps)
    assert list(checked.root.nodes["a"].members) == ["shop_add"]


def test_args_hides_a_node_of_that_name_only_inside_members():
    checked = defined({"args": {"set": 1}, "b": shouts(), "a": agent({"t": {"set": ["${args.x}", "${b}"]}})})
    assert checked.root.needs["a"] == ("b",)
    assert "t<br" in mermaid(checked.root)


@cs.step(idempotent=True)
def decide(goal: dict[str, str], results: dict[str, Any]) -> dict[str, Any]:
    if results:
        return {"done": results["r"]}
    return {"tasks": [{"name": "r", "call": "reply", "with": {"text": goal["text"]}}]}


@cs.step(idempotent=True)
def broken(text: str) -> str:
    raise cs.Permanent("down")


@cs.agent(
    tools=[
        broken.options(fallback=shout, retry=0),
        cs.tool(classify, fixed={"limit": 1}, max_calls=1),
        cs.tool(send, approval=lambda args: args.body != "ok", approvers=["lead"], approval_timeout="1h"),
    ],
    model=["default", "spare"],
)
def reply(text: str, tone: str = "plain") -> str:
    """Reply to this."""


@cs.planner(tools=[cs.tool(shout, fixed=lambda inputs: {"text": inputs.text})], max_steps=2)
def explore(text: str) -> str:
    """Explore."""


@cs.flow
def loud(text: str) -> str:
    return shout(explore(text))


@cs.supervisor(team=[reply.optional(), loud], decide=decide, phases=[[loud], [reply]])
def lead(text: str) -> str: ...


@cs.flow
def ticket(text: str) -> str:
    return lead(text)


def test_the_builder_makes_teams_that_run():
    turn = {"calls": [{"name": "broken", "args": {"text": "a"}}, {"name": "send", "args": {"body": "ok"}}]}
    with Harness() as harness:
        harness.stub_model(turn, lambda call: str([call.inputs["inputs"], call.inputs["history"][0]["replies"]]))
        assert harness.run(ticket, {"text": "hi"}) == str(
            [{"text": "hi", "tone": "plain"}, [{"result": "A"}, {"result": 2}]]
        )


def test_fixed_arguments_may_come_from_the_agents_inputs():
    tool = loud.spec["nodes"]["explore"]["planner"]["tools"]["shout"]
    assert (tool["with"], tool["params"]["properties"]) == ({"text": "${input.text}"}, {})


def test_teams_export_to_yaml_with_the_same_hash(tmp_path):
    (tmp_path / "ticket.yaml").write_text(ticket.to_yaml(modules=[]))
    document, _ = read_document(tmp_path / "ticket.yaml")
    assert define(document, steps=ticket.steps, flows={"loud": loud}).hash == ticket.hash
