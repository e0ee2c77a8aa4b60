"""The worker that a test freezes. Its first step returns when it is sent a line."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import callsheet as cs
from tests.support.flows import call, flow

ROOT = Path(__file__).parents[2]
LEASE = 1.0


@cs.step(idempotent=True)
async def sign(value: Any) -> str:
    name, journal = cs.context().deps
    with open(journal, "a") as file:
        file.write(f"{name} {value}\n")
    if name == "old":
        await asyncio.to_thread(sys.stdin.readline)
    return name


FLOW = flow("${[a, b]}", a=call(sign, "first"), b=call(sign, "second", after=["a"]))


async def work(db, journal):
    async with cs.Engine(db, flows=[FLOW], deps=("old", journal), lease=LEASE) as engine:
        await (await engine.start(FLOW, id="r")).result()


if __name__ == "__main__":
    asyncio.run(work(*sys.argv[1:]))
