"""Prunes many runs from another process, while a worker's latency is watched."""

import asyncio
import json
import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import open_store
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from callsheet.store.connect import connect
from callsheet.store.schema import EVENTS, PAYLOADS, RUNS, TASKS
from tests.support.flows import call, flow, safe

FEW = 100


def three_steps(name):
    step = safe("echo")
    return flow("${c}", name=name, a=call(step, "${input}"), b=call(step, "${a}"), c=call(step, "${b}"))


def multiply(url, runs):
    """Copies the one stored run, which is far quicker than running the others."""
    with closing(connect(url)) as db:
        tables = replace(RUNS, is_versioned=False), TASKS, EVENTS, PAYLOADS
        originals = {t: db.query(f"select {', '.join(t.columns)} from {t.name}") for t in tables}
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
    check(pruned, runs)
    starts = f"{1000 * statistics.median(waits):.0f} and {1000 * max(waits):.0f} ms"
    return Verdict(f"`prune`, {runs:,} runs; median and slowest start beside it", f"{took:.1f} s; {starts}")


def main():
    parser = arguments.parser("bench.pruning", __doc__)
    parser.add_argument("--runs", type=arguments.positive, default=100_000)
    args, verdicts = parser.parse_args(), []
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store)
        for runs in (FEW, args.runs):
            with store.fresh() as db:
                verdicts.append(asyncio.run(measure(db, runs)))
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
