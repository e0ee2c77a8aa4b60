"""The flows of the fleet's benchmarks, and a worker or executor for them in a process of its own."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import callsheet as cs
from callsheet.errors import StoreError
from callsheet.flow.define import define

QUEUE = "heavy"


async def _effect(name):
    """The journal outlives every process. The pause afterwards is when a kill leaves the effect in doubt."""
    context = cs.context()
    with open(context.deps["journal"], "a", encoding="utf-8") as journal:
        journal.write(f"{context.run_id} {name} {os.getpid()}\n")
    await asyncio.sleep(0.03)


@cs.step(idempotent=True)
async def price(n: int) -> int:
    await asyncio.sleep(0.05)
    return 2 * n


@cs.step
async def charge(amount: int) -> int:
    await _effect("charge")
    return amount


@cs.step
async def mail(total: int) -> int:
    await _effect("mail")
    return total


@cs.step(idempotent=True)
async def where(n: int) -> int:
    return os.getpid()


STEPS = {step.name: step for step in (price, charge, mail, where)}
UNSAFE = ("charge", "mail")

# Each kind of step runs both in a worker and on the queue. The output is 8 times the input.
ORDER = define(
    {
        "flow": "order",
        "input": {"n": "int"},
        "nodes": {
            "quote": {"call": "price", "with": {"n": "${input.n}"}},
            "paid": {"call": "charge", "with": {"amount": "${quote}"}, "queue": QUEUE},
            "parts": {"map": ["${paid}", "${paid}"], "do": {"call": "price", "with": {"n": "${item}"}, "queue": QUEUE}},
            "sent": {"call": "mail", "with": {"total": "${sum(parts)}"}},
        },
        "output": "${sent}",
    },
    steps=STEPS,
)
SPREAD = define(
    {
        "flow": "spread",
        "input": {"items": "list[int]"},
        "nodes": {
            "pids": {
                "map": "${input.items}",
                "concurrency": 200,
                "do": {"call": "where", "with": {"n": "${item}"}, "queue": QUEUE},
            }
        },
        "output": "${pids}",
    },
    steps=STEPS,
)


def spawn(log, *, prefix=(), env=None, **options):
    """`options` are an Engine's."""
    command = [*prefix, sys.executable, "-m", "bench.fleet_member", json.dumps(options)]
    with open(log, "ab") as output:
        return subprocess.Popen(command, stderr=output, cwd=Path(__file__).parents[1], env=os.environ | (env or {}))


async def registered(engine, processes):
    wanted = {process.pid for process in processes}
    async with asyncio.timeout(60):
        while wanted - {
            pid for (pid,) in await engine.runtime.read(lambda store: store.db.query("select pid from workers"))
        }:
            await asyncio.sleep(0.02)


async def _serve(options):
    async with AsyncExitStack() as stack:
        while True:
            try:
                engine = await stack.enter_async_context(cs.Engine(flows=[ORDER, SPREAD], **options))
                break
            except StoreError:  # a process does not start without its database, and a supervisor tries again
                await asyncio.sleep(0.1)
        await engine.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(json.loads(sys.argv[1])))
