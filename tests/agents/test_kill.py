import asyncio
import sys

import callsheet as cs
from tests.support.model_server import calls

FLOW = """
flow: errands
modules: [errands]
nodes:
  a:
    agent: {instructions: Run the errands., tools: [look, pay]}
output: ${a}
"""
STEPS = """
import time
from pathlib import Path

import callsheet as cs

def note(line):
    with Path(__file__).with_name("journal").open("a") as journal:
        print(line, file=journal)

@cs.step(idempotent=True)
def look(n: int) -> int:
    note(f"look {n}")
    if n == 3 and cs.context().attempt == 1:
        print("stuck", flush=True)
        time.sleep(60)
    return n

@cs.step
def pay(n: int) -> int:
    note(f"pay {n}")
    return n
"""


async def test_a_process_killed_mid_loop_repeats_no_turn_and_no_finished_tool(model, config, sqlite_url, tmp_path):
    model.then(
        calls(("look", {"n": 1}), ("pay", {"n": 2})), calls(("look", {"n": 3})), calls(("pay", {"n": 4})), "Done"
    )
    (tmp_path / "errands.yaml").write_text(FLOW)
    (tmp_path / "errands.py").write_text(STEPS)
    (tmp_path / "callsheet.toml").write_text(f'[models.default]\nmodel = "m"\nbase_url = "{model.url}/v1"\n')
    words = ["-m", "callsheet", "run", "errands.yaml", "--id", "r", "--db", sqlite_url]
    process = await asyncio.create_subprocess_exec(sys.executable, *words, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
    try:
        assert (await process.stdout.readline()).strip() == b"stuck"
    finally:
        process.kill()
        await process.communicate()
    assert len(model.requests) == 2
    async with cs.Engine(sqlite_url, flows=[cs.load(tmp_path / "errands.yaml")], config=config) as engine:
        assert await engine.run("r").result() == "Done"
    assert (len(model.requests), model.tool_replies()) == (4, ["1", "2", "3", "4"])
    assert sorted((tmp_path / "journal").read_text().splitlines()) == ["look 1", "look 3", "look 3", "pay 2", "pay 4"]
