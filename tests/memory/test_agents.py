import re
from pathlib import Path

import pytest

import callsheet as cs
from callsheet import memory
from tests.support.flows import ended, flow, safe
from tests.support.model_server import Answer, ModelServer

MANUAL = (Path(__file__).parents[2] / "docs" / "memory.md").read_text(encoding="utf-8")


def documented(name, folder):
    (text,) = re.findall(rf"```yaml\n(flow: {name}\n.*?)```", MANUAL, re.DOTALL)
    (folder / "flow.yaml").write_text(text, encoding="utf-8")
    return cs.load(folder / "flow.yaml")


def engine_with(server, db):
    return cs.Engine(db, config=cs.Config.parse({"models": {"default": server.model_config()}}))


async def test_an_agents_tools_use_its_nodes_memory(db, tmp_path):
    helper = documented("assistant", tmp_path)
    recalling = (Answer(tool_calls=[("recall", {"query": "茶"})]), "ok")
    with ModelServer(Answer(tool_calls=[("remember", {"key": "drink", "text": "喜欢绿茶 oolong"})]), "ok") as server:
        async with engine_with(server, db) as engine:
            await (await engine.start(helper, {"customer": "ann", "message": "hi"})).result()
            for customer, knows in (("ann", True), ("bob", False)):
                server.then(*recalling)
                await (await engine.start(helper, {"customer": customer, "message": "hi"})).result()
                assert ("oolong" in server.prompt()) is knows


async def test_a_supervisor_is_offered_the_plan_that_met_a_similar_goal(db, tmp_path):
    (tmp_path / "steps.py").write_text(
        "import callsheet as cs\n"
        "@cs.step(idempotent=True)\ndef search(query: str) -> str:\n    return 'found'\n"
        "@cs.step(idempotent=True)\ndef write(notes: str) -> str:\n    return 'written'\n"
    )
    research = documented("research", tmp_path)
    refused = {"tasks": [{"name": "misstep", "call": "nobody"}]}
    good = [
        {"name": "gather_prices", "call": "search", "with": {"query": "private words"}},
        {"name": "draft", "call": "write", "from": {"notes": "gather_prices"}},
    ]
    with ModelServer(refused, {"tasks": good}, {"done": "a"}, {"done": "b"}, {"done": "c"}) as server:
        async with engine_with(server, db) as engine:
            await (await engine.start(research, {"goal": "Compare battery prices"})).result()
            (kept,) = await engine.memory("flow", "research").asearch("prices")
            shape = [{"name": "gather_prices", "call": "search"}, good[1]]
            assert kept.value == {"goal": "Compare battery prices", "rounds": [shape]}
            for goal, offered in (("Compare solar prices", True), ("Summarise Hamlet", False)):
                await (await engine.start(research, {"goal": goal})).result()
                assert ("gather_prices" in server.prompt()) is offered


@pytest.mark.parametrize("node", ["plain", "missing"])
async def test_only_a_supervisor_or_planner_has_a_plan_to_keep(sqlite_url, node):
    keep = {"call": memory.remember_plan, "with": {"node": node, "goal": "g"}, "memory": {"plans": "flow"}}
    async with cs.Engine(sqlite_url) as engine:
        view = await ended(await engine.start(flow(plain={"call": safe("s")}, keep=keep)))
    assert view.error["message"] == f"No supervisor or planner is named '{node}' here."


def recalling(namespace):
    return {"call": memory.recall, "with": {"query": "q"}, "memory": {"user": f"user:${{{namespace}}}"}}


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(
    "nodes",
    [
        {"r": recalling("input.who")},
        {"r": recalling("shared.who")},
        {"r": recalling("b"), "b": {"set": "${a.id}"}, "a": {"set": {"id": "${input.who}"}}},
        {"m": {"map": ["${input.who}"], "do": recalling("item")}},
        {"s": {"set": 1, "fallback": {"branch": [{"do": recalling("input.who")}]}}},
        {"a": {"agent": {"instructions": "Go.", "tools": [recalling("input.who")]}}},
    ],
)
def test_a_model_cannot_choose_a_namespace_through_a_sub_flow(nodes, depth):
    top = {"input": {"who": "str", "q": "str"}, "shared": {"who": "${input.who}"}}
    inner = flow(name="f0", top=top, **nodes)
    for level in range(depth):
        passed = {"flow": inner.name, "with": {"who": "${input.who}", "q": "${input.q}"}}
        inner = flow(name=f"f{level + 1}", top=top, flows=[inner], n=passed)

    def with_tool(tool):
        return flow(flows=[inner], a={"agent": {"instructions": "Go.", "tools": {"t": tool}}})

    wrapped = {"nodes": {"n": {"flow": inner.name, "with": {"who": "${args.who}", "q": "q"}}}}
    for tool in ({"flow": inner.name}, {"flow": inner.name, "with": {"who": "${args.q}"}}, wrapped):
        with pytest.raises(cs.FlowError, match=r"flow 'f0' takes a memory namespace .* chosen by a model"):
            with_tool(tool)
    with_tool({"flow": inner.name, "with": {"who": "${input.customer}"}})
