"""A model's conversation, and a budget that is raised from the page."""

import callsheet as cs
from callsheet.flow.define import define
from tests.console.desk import Reader, open_desk, repeat
from tests.support.model_server import ModelServer, calls

NODES = {
    "plain": {"agent": {"instructions": "Greet them.", "max_output_tokens": 50}, "with": {"name": "Ann"}},
    "tooled": {
        "after": ["plain"],
        "agent": {"instructions": "Look it up.", "tools": ["repeat"], "max_output_tokens": 50},
    },
}


async def test_conversations_after_a_budget_is_raised(sqlite_url):
    flow = define({"flow": "chat", "budget": {"tokens": 5}, "nodes": NODES}, steps={"repeat": repeat})
    with ModelServer() as model:
        model.then("Hello, Ann.", calls(("repeat", {"text": "the record"})), "Found it.")
        async with open_desk(sqlite_url, cs.Config.parse({"models": {"default": model.model_config()}})) as desk:
            run = await desk.settled(flow, None, "r")
            assert "Raise the budget" in (await desk.get("run", id="r")).text
            assert (await desk.post("budget", {"tokens": "100000", "cost": ""}, run="r")).status_code == 303
            view = await run.settled()
            said = {
                "plain": ["Greet them.", "Ann", "Hello, Ann."],
                "tooled": ["Look it up.", "the record", "Found it."],
            }
            for task, words in said.items():
                text = Reader(await desk.get("run", id="r", task=task)).text
                assert [each for each in words if each not in text] == []
            for task in view.tasks:
                for at in (view.seq, view.seq - 1):
                    assert (await desk.get("run", id="r", task=task.path, at=at, view="timeline")).status_code == 200
            assert "Tokens" in (await desk.get("flow", name="chat")).text
