"""Real kill -9s at random moments: python -m bench.kills [--db URL] [--kills N] [--seed N]

Workers run flows with unsafe steps, and are callers too: they start runs and send signals. Effects and
acknowledgements go to append-only files, which a kill cannot take back, and are compared with the database at the end.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import callsheet as cs
from callsheet.flow.define import define

WORKERS = 2
RUNS_AT_ONCE = 6
PATIENCE = 60.0


def append(folder, name, entry):
    with Path(folder, name).open("ab", buffering=0) as file:  # one write, on a line of its own even after a torn one
        file.write(f"\n{json.dumps(entry)}".encode())


def entries(folder, name):
    path = Path(folder, name)
    return [json.loads(line) for line in (path.read_text() if path.exists() else "").split("\n") if line.endswith("]")]


def act(what: str) -> str:
    """The outside world, which does whatever it is asked, however often."""
    context = cs.context()
    time.sleep(random.uniform(0, 0.01))
    append(context.deps, f"effects-{context.run_id}", [context.task, what])
    time.sleep(random.uniform(0, 0.01))
    return what


def effects(folder, run):
    return [tuple(entry) for entry in entries(folder, f"effects-{run}")]


def look_up(what):
    context = cs.context()
    return what if (context.task, what) in effects(context.deps, context.run_id) else None


@cs.step(writes=False)
async def ship(succeed: bool, parts: list[str]) -> list[str]:
    await asyncio.sleep(random.uniform(0, 0.01))
    if not succeed:
        raise cs.Permanent("out of stock")
    return parts


def call(step, what, **keys):
    return {"call": step, "with": {"what": what}, **keys}


ORDER = define(
    {
        "flow": "order",
        "input": {"succeed": "bool"},
        "nodes": {
            "charge": call("unchecked", "charged", compensate=call("checked", "refunded")),
            "items": {"map": ["a", "b", "c"], "do": call("checked", "${item}"), "after": ["charge"]},
            "reserve": call("checked", "reserved", after=["items"], compensate=call("unchecked", "released")),
            "address": {"wait": "address", "returns": "str"},
            "ship": {
                "call": "ship",
                "with": {"succeed": "${input.succeed}", "parts": ["${charge}", "${reserve}", "${address}"]},
            },
        },
        "output": ["${items}", "${ship}"],
    },
    # After a crash, a check's "not done" counts only once the deadline has passed, so the deadline is short.
    steps={
        "unchecked": cs.step(act, name="unchecked"),
        "checked": cs.step(act, name="checked", check=look_up, timeout=2),
        "ship": ship,
    },
)
DONE = [("charge", "charged"), *((f"items[{i}]", item) for i, item in enumerate("abc")), ("reserve", "reserved")]
UNDONE = [("reserve/compensate", "released"), ("charge/compensate", "refunded")]


def engine_for(db, folder, **options):
    return cs.Engine(db, flows=[ORDER], deps=folder, config=cs.Config(), **options)


async def serve(db, folder):
    """What each victim does until it is killed."""
    async with engine_for(db, folder) as engine:

        async def place_orders():
            while True:
                run = await engine.start(ORDER, {"succeed": random.random() < 0.6})
                append(folder, "acknowledged", [run.id, "start"])
                await asyncio.sleep(random.uniform(0, 0.05))
                await run.signal("address", run.id)
                append(folder, "acknowledged", [run.id, "signal"])
                append(folder, "acknowledged", [run.id, await run.wait()])

        print("ready", flush=True)
        await asyncio.gather(*(place_orders() for _ in range(RUNS_AT_ONCE)))


def kill_workers(db, folder, kills, chance):
    def spawn():
        command = [sys.executable, "-m", "bench.kills", "--db", db, "--serve", folder]
        return subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE)

    def kill(worker):
        with worker:
            assert worker.poll() is None, f"a worker stopped by itself, with status {worker.returncode}"
            worker.kill()

    workers = [spawn() for _ in range(min(WORKERS, kills))]
    try:
        for left in range(kills, 0, -1):
            victim = workers[0]
            if chance.random() < 0.9:  # the rest die at any point of starting up or recovering
                victim.stdout.readline()
            time.sleep(chance.uniform(0, 0.4))
            kill(workers.pop(0))
            if left > WORKERS:
                workers.append(spawn())
    finally:
        for worker in workers:
            kill(worker)


async def finish(run, folder, acknowledged, counts):
    """Gives the run only what it says that it waits for, as a person who can see the outside world would."""
    while (view := await run.settled()).state == "BLOCKED":
        waits = [wait for wait in view.waiting if wait.command]
        assert waits, f"{run.id} is stuck without a reason: {view.status}"
        wait = waits[0]
        counts[f"waits answered: {wait.reason}"] += 1
        if wait.reason == "event":
            assert "signal" not in acknowledged, f"the acknowledged signal of {run.id} was lost"
            await run.signal("address", run.id)
        elif done := dict(effects(folder, run.id)).get(wait.task):
            await run.resolve(wait.task, "output", output=done)
        else:
            await run.resolve(wait.task, "retry")
    return view


def check(view, happened, acknowledged):
    assert acknowledged & {"SUCCEEDED", "FAILED"} <= {view.state}, f"the acknowledged end of {view.id} was lost"
    twice = [effect for effect, times in Counter(happened).items() if times > 1]
    assert not twice, f"{view.id} had effects twice: {twice}"
    assert sorted(happened[: len(DONE)]) == sorted(DONE), f"{view.id} had the effects {happened}"
    expected = ("SUCCEEDED", [["a", "b", "c"], ["charged", "reserved", view.id]], [])
    ended = (view.state, view.output, happened[len(DONE) :])
    assert ended == (expected if view.input["succeed"] else ("FAILED", None, UNDONE)), f"{view.id} ended as {ended}"


async def audit(db, folder):
    acknowledged, counts = {}, Counter()
    for run, what in entries(folder, "acknowledged"):
        acknowledged.setdefault(run, set()).add(what)
        counts["acknowledgements"] += 1
    async with engine_for(db, folder) as engine:
        ids = [summary.id for summary in await engine.runs(flow=ORDER.name, limit=10**9)]
        assert not (lost := acknowledged.keys() - ids), f"acknowledged runs were lost: {lost}"
        unaudited = iter(ids)

        async def audit_runs():
            for id in unaudited:
                run, told = engine.run(id), acknowledged.get(id, set())
                try:
                    view = await asyncio.wait_for(finish(run, folder, told, counts), PATIENCE)
                except TimeoutError:
                    raise AssertionError(f"{id} is stuck: {(await run.show()).status}") from None
                check(view, happened := effects(folder, id), told)
                cut_off = sum(event.type == "crash" for event in await run.events())
                counts.update({"runs": 1, "effects": len(happened), "attempts cut off": cut_off})

        await asyncio.gather(*(audit_runs() for _ in range(16)))
    return counts


def survive_kills(db, kills, seed=0):
    """Raises AssertionError if a guarantee broke. `db` must hold no earlier orders."""
    with tempfile.TemporaryDirectory() as folder:
        db = db or os.path.join(folder, "callsheet.db")
        asyncio.run(refuse_earlier_orders(db, folder))
        kill_workers(db, folder, kills, random.Random(seed))
        return asyncio.run(audit(db, folder))


async def refuse_earlier_orders(db, folder):
    async with engine_for(db, folder, worker=False) as engine:
        if await engine.runs(flow=ORDER.name, limit=1):
            raise SystemExit(f"The database already has runs of flow '{ORDER.name}'. Give an empty one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", help="the URL of an empty database (default: a temporary SQLite file)")
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="for the pauses between kills")
    parser.add_argument("--serve", metavar="FOLDER", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return asyncio.run(serve(options.db, options.serve))
    began = time.perf_counter()
    for name, count in sorted(survive_kills(options.db, options.kills, options.seed).items()):
        print(f"{count:>10,}  {name}")
    took = time.perf_counter() - began
    print(f"{options.kills} kills in {took:.0f} s: no effect twice, nothing acknowledged lost, no run stuck")
    return None


if __name__ == "__main__":
    main()
