"""Callsheet through its public API, with default settings and a typed contract on every step."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

import callsheet as cs
from bench.compare import bodies
from bench.compare.bodies import Count, Thought, Woken
from bench.compare.trial import WARM_UP_STEPS, Subject, Trial, serve

# The peers run a step again after a crash, which is what `idempotent` allows.
step = cs.step(idempotent=True)


@step
async def increment(v: int) -> Count:
    return bodies.increment(v)


@step
def increment_sync(v: int) -> Count:
    return bodies.increment(v)


@step
async def total(items: list[Count]) -> Count:
    return bodies.total(items)


@step
async def think(v: int) -> Thought:
    return await bodies.think(v)


@step
async def write(earlier: list[str]) -> str:
    return bodies.page(len(earlier))


@step
async def digest(pages: list[str]) -> str:
    return bodies.digest(pages)


@step
async def wake(v: int) -> Woken:
    return bodies.wake(v)


@cs.flow
def waiting() -> Woken:
    return wake(cs.wait("go", returns=Count)["v"])


def in_a_row(name: str, each: Callable[[int], Any], length: int) -> cs.Flow[..., Any]:
    @cs.flow(name=name)
    def line(v: int) -> Any:
        for _ in range(length):
            output = each(v)
            v = output["v"]
        return output

    return line


def fan_out(concurrency: int | None) -> cs.Flow[..., Count]:
    @cs.flow
    def fanout(numbers: list[int]) -> Count:
        return total(cs.map(numbers, increment, concurrency=concurrency))

    return fanout


def _book(length: int) -> cs.Flow[..., str]:
    @cs.flow
    def book() -> str:
        pages: list[str] = []
        for _ in range(length):
            pages = [*pages, write(pages)]
        return digest(pages)

    return book


def _flow_and_input(trial: Trial, count: Callable[[int], Count]) -> tuple[cs.Flow[..., Any], dict[str, Any]]:
    match trial.workload:
        case "chain":
            return in_a_row("chain", count, trial.n), {"v": 0}
        case "many":
            return in_a_row("many", count, bodies.MANY_STEPS), {"v": 0}
        case "fanout":
            return fan_out(trial.n if trial.settings.get("unbounded") else None), {"numbers": list(range(trial.n))}
        case "agents":
            return in_a_row("agents", think, bodies.AGENT_STEPS), {"v": 0}
        case "bytes":
            return _book(trial.n), {}
    return waiting, {}


async def signal(engine: cs.Engine, number: int) -> Woken:
    """Wakes the run of `waiting` whose id is this number."""
    run = engine.run(str(number))
    await run.signal("go", {"v": number})
    return cast(Woken, await run.result())


@asynccontextmanager
async def prepare(trial: Trial) -> AsyncIterator[Subject]:
    count = increment_sync if trial.settings.get("sync") else increment
    short = in_a_row("warm_up", count, WARM_UP_STEPS)
    flow, given = _flow_and_input(trial, count)

    async def warm_up() -> Any:
        return await (await engine.start(short, {"v": 0})).result()

    async def run(number: int) -> Any:
        if flow is waiting:
            return await (await engine.start(flow, given, id=str(number))).wait()
        return await (await engine.start(flow, given)).result()

    async with cs.Engine(trial.db, flows=[short, flow]) as engine:
        yield Subject(warm_up, run, lambda number: signal(engine, number))


if __name__ == "__main__":
    serve(prepare)
