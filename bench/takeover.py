"""How soon another worker has restarted every run of one that is killed or falls silent, with default settings."""

import asyncio
import json
import multiprocessing
import sys
import time
from multiprocessing.queues import Queue

import psutil

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import open_store
from callsheet.flow.define import define

RUNS = 100
LIMITS = {"killed": 2.0, "silent": 15.0}


@cs.step(idempotent=True)
async def work() -> int:
    await cs.context().deps()
    return 1


FLOW = define({"flow": "takeover", "nodes": {"a": {"call": "work"}}, "output": "${a}"}, steps={"work": work})


def victim(url: str, started: "Queue[None]") -> None:
    async def hang() -> None:
        started.put(None)
        await asyncio.Event().wait()

    async def serve() -> None:
        async with cs.Engine(url, flows=[FLOW], deps=hang) as engine:
            await engine.start_many(FLOW, {f"run-{number}": None for number in range(RUNS)})
            await engine.serve_forever()

    asyncio.run(serve())


async def measure(url: str, fate: str) -> float:
    restarts: list[float] = []

    async def note() -> None:
        restarts.append(time.monotonic())

    context = multiprocessing.get_context("spawn")
    started: Queue[None] = context.Queue()
    process = context.Process(target=victim, args=(url, started))
    process.start()
    try:
        for _ in range(RUNS):
            started.get(timeout=60)
        # The victim has only just registered, so nearly all of its lease is left: the worst case.
        async with cs.Engine(url, flows=[FLOW], deps=note) as engine:
            process.kill() if fate == "killed" else psutil.Process(process.pid).suspend()
            began = time.monotonic()
            async with asyncio.timeout(60):
                results = await asyncio.gather(*(engine.run(f"run-{number}").result() for number in range(RUNS)))
    finally:
        process.kill()
        process.join()
    if results != [1] * RUNS or len(restarts) != RUNS or min(restarts) < began:
        sys.exit(f"Each of {RUNS} runs should restart once, after the fault. There were {len(restarts)} restarts.")
    return max(restarts) - began


def main() -> None:
    parser = arguments.parser("bench.takeover", __doc__)
    parser.add_argument("--repeat", type=arguments.positive, default=3, metavar="N", help="rounds (default: 3)")
    args = parser.parse_args()
    slowest = dict.fromkeys(LIMITS, 0.0)
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store) | {"Figures": f"slowest of {args.repeat}, with {RUNS} runs in flight"}
        for fate in list(LIMITS) * args.repeat:
            with store.fresh() as url:
                slowest[fate] = max(slowest[fate], asyncio.run(measure(url, fate)))
    if args.json:
        print(json.dumps({"seconds": slowest, "conditions": facts}, indent=2))
    else:
        rows = [(fate, f"{seconds:.2f}", f"{LIMITS[fate]:g}") for fate, seconds in slowest.items()]
        print(report.markdown(["Worker", "Seconds to take over", "Limit"], rows, facts))
    if any(slowest[fate] >= limit for fate, limit in LIMITS.items()):
        sys.exit("A takeover was slower than its limit.")


if __name__ == "__main__":
    main()
