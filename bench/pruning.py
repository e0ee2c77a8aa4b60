"""Prunes many runs from another process, while a worker's latency is watched.

python -m bench.pruning [--runs 100000] [--store postgres]
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing

import callsheet as cs
from callsheet.store.connect import connect
from callsheet.store.schema import EVENTS, PAYLOADS, RUNS, TASKS
from tests.support.flows import call, flow, safe
from tests.support.servers import Postgres


def three_steps(name):
    step = safe("echo")
    return flow("${c}", name=name, a=call(step, "${input}"), b=call(step, "${a}"), c=call(step, "${b}"))


def multiply(url, runs):
    """Copies the one stored run, which is far quicker than running the others."""
    with closing(connect(url)) as db:
        originals = {
            t: db.query(f"select {', '.join(t.columns)} from {t.name}") for t in (RUNS, TASKS, EVENTS, PAYLOADS)
        }
        for first in range(1, runs, 5000):
            ids = [f"{n:011x}-{n:012x}" for n in range(first, min(first + 5000, runs))]
            db.insert([(table, [(id, *row[1:]) for id in ids for row in rows]) for table, rows in originals.items()])


async def measure(url, runs):
    live, waits = three_steps("live"), []
    async with cs.Engine(url) as engine:
        await (await engine.start(three_steps("old"), "x" * 200)).result()
    multiply(url, runs)
    async with cs.Engine(url) as engine:
        words = ["prune", "--older-than", "0s", "--flow", "old", "--yes", "--json", "--db", url]
        began = time.monotonic()
        pruner = await asyncio.create_subprocess_exec(sys.executable, "-m", "callsheet", *words, stdout=-1)
        while pruner.returncode is None:
            asked = time.monotonic()
            run = await engine.start(live, "x")
            waits.append(time.monotonic() - asked)
            await run.result()
            await asyncio.sleep(0.02)
        took, pruned = time.monotonic() - began, json.loads(await pruner.stdout.read())["runs"]
    waits.sort()
    print(f"{pruned:,} runs pruned in {took:.1f} s. Of {len(waits)} starts beside it, the median took ", end="")
    print(f"{1000 * waits[len(waits) // 2]:.0f} ms and the slowest {1000 * waits[-1]:.0f} ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.store == "postgres":
            database = stack.enter_context(Postgres(durable=True)).create_database()
        else:
            database = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/runs.db"
        asyncio.run(measure(database, options.runs))
