"""Times each page of the console over HTTP, with many runs stored and on one large run."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

import callsheet as cs
from callsheet.config import Config
from callsheet.flow.definition import define
from callsheet.server.serving import listen, serving, url_of

TARGET_MS = 300
BATCH = 2000


@cs.step(idempotent=True)
async def double(n: int) -> int:
    if n % 100 == 99:
        raise cs.Permanent("One in a hundred fails.")
    return 2 * n


CALL = {"call": "double", "with": {"n": "${input.n}"}}
REVIEW = {"when": "${input.n % 100 == 1}", "approval": {"show": "${double}"}}
EACH = {"map": "${input.items}", "concurrency": 1000, "min_success": 0.9, "do": CALL | {"with": {"n": "${item}"}}}
SMALL = {"flow": "small", "input": {"n": "int"}, "nodes": {"double": CALL, "review": REVIEW}}
LARGE = {"flow": "large", "input": {"items": "list[int]"}, "nodes": {"each": EACH}}
FLOWS = [define(document, steps={"double": double}) for document in (SMALL, LARGE)]


async def fill(engine, runs, tasks, seconds):
    """Goes on where an earlier call stopped. Gives False if it ran out of time."""
    deadline = time.monotonic() + seconds
    await (await engine.start("large", {"items": list(range(tasks))}, id="large")).wait()
    [(stored,)] = await engine.transact(lambda db: db.query("select count(*) - 1 from runs"), write=False)
    for first in range(stored, runs, BATCH):
        if time.monotonic() > deadline:
            return False
        started = await engine.start_many("small", {f"r{n}": {"n": n} for n in range(first, min(first + BATCH, runs))})
        await asyncio.gather(*(run.wait() for run in started))
    return True


def pages(tasks):
    """Each request takes another moment for HALF and END, so that none is answered from the last one's work."""
    return [
        *("runs", "runs?state=FAILED", "runs?state=SUCCEEDED&flow=large", "runs?q=r5", "bulk?command=retry"),
        *("inbox", "approval?run=r1&task=review", "flows", "flow?name=small", "flow?name=large"),
        *("flow?name=small&view=versions", "start?flow=small", "operations", "run?id=r1"),
        *(f"run?id=large{rest}" for rest in ("", "&view=timeline", "&view=events", "&task=each")),
        f"run?id=large&task=each[{tasks - 1}]",
        "run?id=large&at=HALF",
        "run?id=large&at=END&task=each[5]",
        "run?id=large&at=END&view=timeline",
        "fork?run=large&task=each[5]",
    ]


async def measure(engine, tasks, repeat, only):
    await engine.people.set_user("bench", roles=["operator"])
    headers = {"Authorization": f"Bearer {(await engine.people.add_token('bench')).token}"}
    seq, slow = (await engine.run("large").show(folded=True)).seq, []
    print("| Page | First, ms | Median, ms |\n|---|---|---|")
    with listen("127.0.0.1", 0) as listener:
        client = httpx.AsyncClient(
            base_url=f"{url_of(listener)}/console/", headers=headers, trust_env=False, timeout=60
        )
        async with serving(engine.asgi(), listener), client:
            for page in (page for page in pages(tasks) if only in page):
                times = []
                for back in range(1, repeat + 1):
                    address = page.replace("HALF", str(seq // 2 - back)).replace("END", str(seq - back))
                    began = time.perf_counter()
                    (await client.get(address, follow_redirects=True)).raise_for_status()
                    times.append(1000 * (time.perf_counter() - began))
                print(f"| `{page}` | {times[0]:.0f} | {statistics.median(times):.0f} |", flush=True)
                slow += [page] * (statistics.median(times) > TARGET_MS)
    return f"Over {TARGET_MS} ms: {', '.join(slow)}" if slow else 0


async def run(args, db):
    async with cs.Engine(db, flows=FLOWS, config=Config()) as engine:
        if not await fill(engine, args.runs, args.tasks, args.fill_for or float("inf")):
            return "The database is not full yet. Run this again."
        return 0 if args.fill_for else await measure(engine, args.tasks, args.repeat, args.only)


def main():
    parser = argparse.ArgumentParser("python -m bench.console", description=__doc__)
    parser.add_argument("--db", help="a database to fill once and reuse (default: a temporary SQLite file)")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the pages whose address holds this")
    parser.add_argument("--fill-for", type=float, metavar="SECONDS", help="only fill the database, for at most so long")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(run(args, args.db or f"sqlite:///{Path(folder, 'console.db')}")))


if __name__ == "__main__":
    main()
