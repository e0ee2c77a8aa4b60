"""Times each page of the console over HTTP, with few runs stored and with many, one of them large."""

import asyncio
import statistics
import time

import httpx

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import open_store
from bench.verdicts import Verdict, show
from callsheet.config import Config
from callsheet.flow.define import define
from callsheet.server.serving import listen, serving, url_of

TARGET_MS = 300
BATCH = 2000
FEW = 100  # runs, and tasks in the large one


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


async def fill(engine, runs, tasks):
    await (await engine.start("large", {"items": list(range(tasks))}, id="large")).wait()
    for first in range(0, runs, BATCH):
        started = await engine.start_many("small", {f"r{n}": {"n": n} for n in range(first, min(first + BATCH, runs))})
        await asyncio.gather(*(run.wait() for run in started))


def pages():
    """Each request takes another moment for HALF and END, so that none is answered from the last one's work."""
    return [
        *("runs", "runs?state=FAILED", "runs?state=SUCCEEDED&flow=large", "runs?q=r5", "bulk?command=retry"),
        *("inbox", "approval?run=r1&task=review", "flows", "flow?name=small", "flow?name=large"),
        *("flow?name=small&view=versions", "start?flow=small", "operations", "run?id=r1"),
        *(f"run?id=large{rest}" for rest in ("", "&view=timeline", "&view=events", "&task=each")),
        "run?id=large&task=each[LAST]",
        "run?id=large&at=HALF",
        "run?id=large&at=END&task=each[5]",
        "run?id=large&at=END&view=timeline",
        "fork?run=large&task=each[5]",
    ]


async def measure(engine, tasks, repeat, only):
    await engine.people.set_user("bench", roles=["operator"])
    headers = {"Authorization": f"Bearer {(await engine.people.add_token('bench')).token}"}
    seq, medians = (await engine.run("large").show(folded=True)).seq, {}
    with listen("127.0.0.1", 0) as listener:
        client = httpx.AsyncClient(
            base_url=f"{url_of(listener)}/console/", headers=headers, trust_env=False, timeout=60
        )
        async with serving(engine.asgi(), listener), client:
            for page in (page for page in pages() if only in page):
                times = []
                for back in range(1, repeat + 1):
                    address = page.replace("HALF", str(seq // 2 - back)).replace("END", str(seq - back))
                    address = address.replace("LAST", str(tasks - 1))
                    began = time.perf_counter()
                    (await client.get(address, follow_redirects=True)).raise_for_status()
                    times.append(1000 * (time.perf_counter() - began))
                medians[page] = statistics.median(times)
    return medians


async def run(store, runs, tasks, args):
    with store.fresh() as db:
        async with cs.Engine(db, flows=FLOWS, config=Config()) as engine:
            await fill(engine, runs, tasks)
            return await measure(engine, tasks, args.repeat, args.only)


def main():
    parser = arguments.parser("bench.console", __doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the pages whose address holds this")
    args = parser.parse_args()
    with open_store(args.store, args.url) as store:
        sizes = f"{FEW} runs and one of {FEW} tasks, then {args.runs:,} and one of {args.tasks:,}"
        facts = report.conditions(store) | {"Figures": f"{sizes}; medians of {args.repeat}"}
        small, large = asyncio.run(run(store, FEW, FEW, args)), asyncio.run(run(store, args.runs, args.tasks, args))
    verdicts = [
        Verdict(f"Console, `{page}`", f"{small[page]:.0f} and {ms:.0f} ms", f"under {TARGET_MS} ms", ms < TARGET_MS)
        for page, ms in large.items()
    ]
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
