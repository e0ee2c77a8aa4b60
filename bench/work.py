"""Flows with known outputs, and a fresh process and engine to run them in."""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import callsheet as cs
from bench.compare.bodies import MANY_STEPS, Count
from bench.compare.on_callsheet import fan_out, in_a_row, increment, total
from bench.compare.trial import check

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    flow: cs.Flow[..., Any]
    input: dict[str, Any]
    output: object
    runs: int = 1

    async def once(self, engine: cs.Engine) -> None:
        check(await (await engine.start(self.flow, self.input)).result(), self.output)

    async def all_at_once(self, engine: cs.Engine) -> None:
        await asyncio.gather(*(self.once(engine) for _ in range(self.runs)))


def work(case: str, n: int) -> Work:
    def loop() -> Count:
        return cs.loop(lambda last: increment(last["v"]), start={"v": 0}, until=lambda last: last["v"] == n, max=n)

    def wide() -> Count:
        return total([increment(number) for number in range(n)])

    summed = {"v": n * (n + 1) // 2}
    match case:
        case "map":
            return Work(fan_out(None), {"numbers": list(range(n))}, summed)
        case "loop":
            return Work(cs.flow(loop), {}, {"v": n})
        case "chain":
            return Work(in_a_row("chain", increment, n), {"v": 0}, {"v": n})
        case "wide":
            return Work(cs.flow(wide), {}, summed)
    return Work(in_a_row("many", increment, MANY_STEPS), {"v": 0}, {"v": MANY_STEPS}, runs=n)


@asynccontextmanager
async def warm_engine(db: str, config: cs.Config | None = None) -> AsyncIterator[cs.Engine]:
    """With default settings, whatever the folder holds, and after one run of `many`."""
    async with cs.Engine(db, config=config or cs.Config.parse({})) as engine:
        await work("runs", 1).once(engine)
        yield engine


def _run(work: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
    return asyncio.run(work(*args))


def in_new_process(work: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, work, *args).result()
