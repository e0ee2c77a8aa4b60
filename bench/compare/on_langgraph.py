"""LangGraph, the library alone, with its SQLite or PostgreSQL checkpointer and a checkpoint before each next step."""

import asyncio
import inspect
import operator
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict

import aiosqlite
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from bench.compare import bodies
from bench.compare.trial import SYNC_THREADS, WARM_UP_STEPS, Subject, Trial, serve

Node = Callable[[Any], Any]


def extend(state: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*state, *(item for write in writes for item in write)]


class Counter(TypedDict, total=False):
    v: int
    text: str
    at: float


class Collection(TypedDict, total=False):
    v: int
    items: Annotated[list[Any], operator.add]
    result: Any


class DeltaCollection(TypedDict, total=False):
    v: int
    items: Annotated[list[Any], DeltaChannel(extend)]
    result: Any


def increment(state: Any) -> bodies.Count:
    return bodies.increment(state["v"])


async def think(state: Any) -> bodies.Thought:
    return await bodies.think(state["v"])


class Graphs:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._collection = DeltaCollection if trial.settings.get("delta") else Collection

    def of_trial(self) -> Any:
        n = self._trial.n
        match self._trial.workload:
            case "chain":
                return self._loop(n) if self._trial.settings.get("loop") else self.line([increment] * n)
            case "many":
                return self.line([increment] * bodies.MANY_STEPS)
            case "fanout":
                return self._fanout(n)
            case "agents":
                return self.line([think] * bodies.AGENT_STEPS)
            case "bytes":
                writes: list[Node] = [lambda state: {"items": [bodies.page(len(state["items"]))]}] * n
                return self.line([*writes, lambda state: {"result": bodies.digest(state["items"])}], self._collection)
        return self.line([lambda _: interrupt("go"), lambda state: bodies.wake(state["v"])])

    def line(self, nodes: Sequence[Node], state: Any = Counter) -> Any:
        named = [(f"s{place}", self._native(node)) for place, node in enumerate(nodes)]
        return StateGraph(state).add_sequence(named).add_edge(START, "s0")

    def _loop(self, rounds: int) -> Any:
        return self.line([increment]).add_conditional_edges(
            "s0", self._native(lambda state: "s0" if state["v"] < rounds else END)
        )

    def _fanout(self, items: int) -> Any:
        graph = StateGraph(self._collection)
        graph.add_node("work", self._native(lambda item: {"items": [increment(item)]}))
        graph.add_node("join", self._native(lambda state: {"result": bodies.total(state["items"])}))
        graph.add_conditional_edges(START, self._native(lambda _: [Send("work", {"v": v}) for v in range(items)]))
        return graph.add_edge("work", "join")

    def _native(self, node: Node) -> Node:
        """An async graph would send a plain function to a thread."""
        if self._trial.settings.get("sync") or inspect.iscoroutinefunction(node):
            return node

        async def on_the_loop(state: Any) -> Any:
            return node(state)

        return on_the_loop


async def _open_saver(db: str, sync: bool) -> Any:
    path = db.removeprefix("sqlite:///")
    if path != db and sync:
        return SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    if path != db:
        return AsyncSqliteSaver(await aiosqlite.connect(path))
    connection = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    if sync:
        pool = ConnectionPool(db, min_size=20, open=False, kwargs=connection)
        pool.open(wait=True)
        return PostgresSaver(pool)
    async_pool = AsyncConnectionPool(db, min_size=20, open=False, kwargs=connection)
    await async_pool.open(wait=True)
    return AsyncPostgresSaver(async_pool)


@asynccontextmanager
async def prepare(trial: Trial) -> AsyncIterator[Subject]:
    sync = trial.settings.get("sync", False)
    saver = await _open_saver(trial.db, sync)
    if sync:
        saver.setup()
    else:
        await saver.setup()
    graphs, threads = Graphs(trial), ThreadPoolExecutor(SYNC_THREADS)
    short = graphs.line([increment] * WARM_UP_STEPS).compile(checkpointer=saver)
    timed = graphs.of_trial().compile(checkpointer=saver)

    async def invoke(graph: Any, given: Any, run: object) -> Any:
        config = {"configurable": {"thread_id": str(run)}}
        if sync:
            state = await asyncio.wrap_future(threads.submit(graph.invoke, given, config, durability="sync"))
        else:
            state = await graph.ainvoke(given, config, durability="sync")
        return state.get("result", state)

    yield Subject(
        lambda: invoke(short, {"v": 0}, "warm-up"),
        lambda number: invoke(timed, {"v": 0}, number),
        lambda number: invoke(timed, Command(resume={"v": number}), number),
    )


if __name__ == "__main__":
    serve(prepare)
