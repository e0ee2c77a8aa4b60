"""What durability adds to an agent's turn, beside bare Pydantic AI. A turn is one request and one tool call.

The scripted model answers at once, from another process, so the figures are this process's own CPU time.
"""

import asyncio
import json
import multiprocessing
import time
from contextlib import contextmanager

from pydantic_ai import Agent, UsageLimits

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import SqliteFiles
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from callsheet.executors.agents.models import build_model
from tests.support.model_server import ModelServer, calls

INSTRUCTIONS = "Look things up."


def reply(request):
    messages = request.json["messages"]
    done = sum(message["role"] == "tool" for message in messages)
    return "Done" if done + 1 >= json.loads(messages[1]["content"])["turns"] else calls(("look", {"n": done}))


def serve(pipe):
    with ModelServer(default=reply) as server:
        pipe.send(server.model_config())
        pipe.recv()


@contextmanager
def model_config():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield cs.Config.parse({"models": {"default": ours.recv()}})
    finally:
        process.kill()


async def look(n: int) -> str:
    """Looks up one record."""
    return f"Record {n}: the order was shipped on time, and paid for in full."


@cs.agent(tools=[cs.step(look, idempotent=True)], max_turns=1000, instructions=INSTRUCTIONS)
def looker(turns: int) -> str: ...


@cs.flow
def looking(turns: int) -> str:
    return looker(turns)


async def measure(run, runs, turns):
    """Milliseconds of CPU a turn."""
    cpu = time.process_time()
    check(await asyncio.gather(*(run(turns) for _ in range(runs))), ["Done"] * runs)
    return 1000 * (time.process_time() - cpu) / (runs * turns)


async def compare(config, db, cases):
    agent = Agent(build_model("default", config.models["default"]), instructions=INSTRUCTIONS, tools=[look])

    async def bare(turns):
        return (await agent.run(json.dumps({"turns": turns}), usage_limits=UsageLimits(request_limit=None))).output

    async with cs.Engine(db, flows=[looking], config=config) as engine:

        async def durable(turns):
            return await (await engine.start(looking, {"turns": turns})).result()

        await asyncio.gather(bare(2), durable(2))
        verdicts = []
        for runs, turns in cases:
            ours, theirs = [await measure(run, runs, turns) for run in (durable, bare)]
            what = f"CPU for an agent's turn, {runs:,} at once of {turns} turns"
            verdicts.append(Verdict(what, f"Callsheet {ours:.1f} ms, bare Pydantic AI {theirs:.1f} ms"))
        return verdicts


def main():
    parser = arguments.plain_parser("bench.agent_turns", __doc__)
    parser.add_argument("cases", nargs="*", metavar="RUNSxTURNS", default=["1x20", "1x50", "1x200", "1000x3"])
    args, store = parser.parse_args(), SqliteFiles()
    cases, facts = [tuple(map(int, case.split("x"))) for case in args.cases], report.conditions(store)
    with model_config() as config, store.fresh() as db:
        show(asyncio.run(compare(config, db, cases)), facts, args.json)


if __name__ == "__main__":
    main()
