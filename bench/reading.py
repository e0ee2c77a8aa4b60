"""How long the views, stats and event searches take on a large database.

python -m bench.reading [--runs 100000] [--tasks 10000]
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import closing

import callsheet as cs
from callsheet.flow.definition import define
from callsheet.store.connect import connect
from callsheet.store.schema import EVENTS, RUNS, TASKS

REAL_RUNS = 1000


@cs.step(idempotent=True)
async def work(value: int) -> int:
    cs.context().report_usage(model_calls=1, input_tokens=100, output_tokens=10, cost=0.001)
    return value


def mapping(name, count):
    node = {"map": f"${{range({count})}}", "concurrency": 500, "do": {"call": "work", "with": {"value": "${item}"}}}
    return define({"flow": name, "nodes": {"m": node}}, steps={"work": work})


def multiply(url, copies):
    """Copies the rows of the small runs under other ids, each set an hour further back."""
    with closing(connect(url)) as db, db.transaction(write=True):
        for table, key in ((RUNS, "id"), (TASKS, "run"), (EVENTS, "run")):
            for copy in range(1, copies + 1):
                changed = {key: f"'{copy:04}-' || {key}"}
                changed |= {column: f"{column} - {3600 * copy}" for column in ("created", "updated", "time")}
                values = ", ".join(changed.get(column, column) for column in table.columns)
                into = f"{table.name} ({', '.join(table.columns)})"
                db.query(f"insert into {into} select {values} from {table.name} where {key} >= 'r' and {key} < 's'")


async def measure(url, runs, tasks):
    async with cs.Engine(url, config=cs.Config()) as engine:
        small = await engine.start_many(mapping("small", 5), {f"r{number}": None for number in range(REAL_RUNS)})
        big = await engine.start(mapping("big", tasks), id="big")
        await asyncio.gather(*(run.result() for run in (*small, big)))
    multiply(url, runs // REAL_RUNS - 1)
    async with cs.Engine(url, config=cs.Config(), worker=False) as engine:
        big = engine.run("big")
        last = (await big.show(folded=True)).seq
        queries = {
            "run.show()": big.show,
            "run.show(folded=True)": lambda: big.show(folded=True),
            "run.task(path)": lambda: big.task(f"m[{tasks // 2}]"),
            "run.items(path)": lambda: big.items("m", offset=tasks // 2),
            "run.timeline()": big.timeline,
            "run.stats()": big.stats,
            "run.events(after=), last 10": lambda: big.events(last - 10),
            "engine.stats()": engine.stats,
            "engine.events()": engine.events,
            "engine.events(), no match": lambda: engine.events(cs.EventFilter(state="FAILED")),
        }
        for name, query in queries.items():
            took = []
            for _ in range(5):
                began = time.perf_counter()
                await query()
                took.append(time.perf_counter() - began)
            print(f"{name:30} median {statistics.median(took) * 1000:6.1f} ms, slowest {max(took) * 1000:6.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--tasks", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(f"sqlite:///{folder}/runs.db", options.runs, options.tasks))
