"""The delay from one step's end to the next one's start, with steady arrivals at half of the top rate."""

import asyncio
import statistics
import time
from array import array
from collections.abc import Callable, Coroutine
from typing import Any

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.bodies import MANY_STEPS, Count
from bench.compare.on_callsheet import in_a_row
from bench.compare.stores import open_store
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from bench.work import Work, in_new_process, warm_engine, work

MOST_P99_MS = 20
BURST = 300  # runs at once, as in `many`

_ended: dict[str, float] = {}
_delays = array("d")


@cs.step(idempotent=True)
async def timed(v: int) -> Count:
    now, run = time.perf_counter(), cs.context().run_id
    if v:
        _delays.append(1000 * (now - _ended.pop(run)))
    if v + 1 < MANY_STEPS:
        _ended[run] = time.perf_counter()
    return {"v": v + 1}


TIMED = Work(in_a_row("timed", timed, MANY_STEPS), {"v": 0}, {"v": MANY_STEPS}, runs=BURST)


async def arrive(one: Callable[[int], Coroutine[Any, Any, None]], rate: float, until: asyncio.Future[Any]) -> int:
    """Calls `one` by the clock, however many calls are unfinished, so that a stall does not thin the load."""
    began, count = time.perf_counter(), 0
    async with asyncio.TaskGroup() as calls:
        while not until.done():
            while count <= (time.perf_counter() - began) * rate:
                calls.create_task(one(count))
                count += 1
            await asyncio.sleep(began + count / rate - time.perf_counter())
    until.result()
    return count


async def _top_rate(db: str) -> float:
    async with warm_engine(db) as engine:
        rates = []
        for _ in range(9):
            began = time.perf_counter()
            await TIMED.all_at_once(engine)
            rates.append(BURST / (time.perf_counter() - began))
    return statistics.median(rates)


async def _steady(db: str, rate: float, seconds: int, items: int) -> list[Verdict]:
    """With a map, the arrivals last exactly as long as it does, from its start to its result."""
    beside = work("map", items)
    async with warm_engine(db) as engine:
        began = time.perf_counter()
        until = asyncio.create_task(beside.once(engine) if items else asyncio.sleep(seconds))
        runs = await arrive(lambda _: TIMED.once(engine), rate, until)
        took = time.perf_counter() - began
    check(len(_delays), runs * (MANY_STEPS - 1))
    what = f"Beside a map of {items:,} items" if items else "Alone"
    centiles = statistics.quantiles(_delays, n=100, method="inclusive")
    return [
        Verdict(f"{what}, runs finished", f"{runs:,} in {took:.1f} s: {runs / took:,.0f} a second"),
        Verdict(f"{what}, median and longest delay", f"{centiles[49]:.1f} and {max(_delays):.1f} ms"),
        Verdict(f"{what}, p99 delay", f"{centiles[98]:.1f} ms", f"under {MOST_P99_MS} ms", centiles[98] < MOST_P99_MS),
    ]


def main() -> None:
    parser = arguments.parser("bench.load", __doc__)
    parser.add_argument("--seconds", type=arguments.positive, default=20, help="of arrivals alone (default: 20)")
    parser.add_argument("--items", type=arguments.positive, default=100_000, help="in the map (default: 100,000)")
    args = parser.parse_args()
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store)
        with store.fresh() as db:
            top = in_new_process(_top_rate, db)
        verdicts = [Verdict(f"Top rate, in bursts of {BURST} runs of {MANY_STEPS} steps", f"{top:,.0f} runs a second")]
        for items in (0, args.items):
            with store.fresh() as db:
                verdicts += in_new_process(_steady, db, top / 2, args.seconds, items)
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
