"""DBOS Transact, the library alone. Workflows are called directly, which is cheaper than through a queue."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any

from dbos import DBOS

from bench.compare import bodies
from bench.compare.bodies import Count, Woken
from bench.compare.trial import SYNC_THREADS, WARM_UP_STEPS, Subject, Trial, serve

increment_sync = DBOS.step(name="increment_sync")(bodies.increment)
think = DBOS.step()(bodies.think)


@DBOS.step()
async def increment(v: int) -> Count:
    return bodies.increment(v)


@DBOS.step()
async def total(items: list[Count]) -> Count:
    return bodies.total(items)


@DBOS.step()
async def write(earlier: list[str]) -> str:
    return bodies.page(len(earlier))


@DBOS.step()
async def digest(pages: list[str]) -> str:
    return bodies.digest(pages)


@DBOS.step()
async def wake(v: int) -> Woken:
    return bodies.wake(v)


@DBOS.workflow()
def line_sync(length: int) -> Any:
    output = {"v": 0}
    for _ in range(length):
        output = increment_sync(output["v"])
    return output


@DBOS.workflow()
async def line(length: int) -> Any:
    output = {"v": 0}
    for _ in range(length):
        output = await increment(output["v"])
    return output


@DBOS.workflow()
async def fanout(items: int) -> Any:
    return await total(await asyncio.gather(*map(increment, range(items))))


@DBOS.workflow()
async def agent() -> Any:
    output = {"v": 0}
    for _ in range(bodies.AGENT_STEPS):
        output = await think(output["v"])
    return output


@DBOS.workflow()
async def book(length: int) -> Any:
    pages: list[str] = []
    for _ in range(length):
        pages.append(await write(pages))
    return await digest(pages)


@DBOS.workflow()
async def waiting() -> Any:
    return await wake((await DBOS.recv_async("go", timeout_seconds=3600))["v"])


def _launch(trial: Trial) -> None:
    config = {"name": "bench", "system_database_url": trial.db, "enable_otlp": False, "log_level": "ERROR"}
    if trial.db.startswith("sqlite:///"):
        with closing(sqlite3.connect(trial.db.removeprefix("sqlite:///"))) as file:
            file.execute("pragma journal_mode = wal")  # faster than DBOS's default, and as durable
        if trial.workload == "signal":
            config["notification_listener_polling_interval_sec"] = 0.001  # the least allowed; the default is 1
    DBOS(config=config | {"max_executor_threads": trial.settings.get("threads")})
    DBOS.launch()


@asynccontextmanager
async def prepare(trial: Trial) -> AsyncIterator[Subject]:
    _launch(trial)
    threads = ThreadPoolExecutor(SYNC_THREADS)
    handles = {}

    async def count_to(length: int) -> Any:
        if trial.settings.get("sync"):
            return await asyncio.wrap_future(threads.submit(line_sync, length))
        return await line(length)

    async def run(number: int) -> Any:
        match trial.workload:
            case "chain":
                return await count_to(trial.n)
            case "many":
                return await count_to(bodies.MANY_STEPS)
            case "fanout":
                return await fanout(trial.n)
            case "agents":
                return await agent()
            case "bytes":
                return await book(trial.n)
        handles[number] = await DBOS.start_workflow_async(waiting)
        return None

    async def signal(number: int) -> Any:
        await DBOS.send_async(handles[number].workflow_id, {"v": number}, "go")
        return await handles[number].get_result()

    yield Subject(lambda: count_to(WARM_UP_STEPS), run, signal)


if __name__ == "__main__":
    serve(prepare)
