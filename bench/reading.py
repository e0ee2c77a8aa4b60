"""How long the views, stats and event searches take on a small database and a large one."""

import asyncio
import statistics
import time
from contextlib import closing

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import SqliteFiles
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from callsheet.flow.define import define
from callsheet.store.connect import connect
from callsheet.store.schema import EVENTS, RUNS, TASKS

REAL_RUNS = 1000
SMALL = 100  # runs, and tasks in the large one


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
    medians, real = {}, min(runs, REAL_RUNS)
    async with cs.Engine(url, config=cs.Config()) as engine:
        small = await engine.start_many(mapping("small", 5), {f"r{number}": None for number in range(real)})
        big = await engine.start(mapping("big", tasks), id="big")
        await asyncio.gather(*(run.result() for run in (*small, big)))
    multiply(url, runs // real - 1)
    async with cs.Engine(url, config=cs.Config(), worker=False) as engine:
        big = engine.run("big")
        last = (await big.show(folded=True)).seq
        check((await big.show()).usage.model_calls, tasks)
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
            medians[name] = 1000 * statistics.median(took)
    return medians


def main():
    parser = arguments.plain_parser("bench.reading", __doc__)
    parser.add_argument("--runs", type=arguments.positive, default=100_000)
    parser.add_argument("--tasks", type=arguments.positive, default=10_000)
    args, store = parser.parse_args(), SqliteFiles()
    sizes = f"{SMALL} runs and one of {SMALL} tasks, then {args.runs:,} and one of {args.tasks:,}; medians of 5"
    facts = report.conditions(store) | {"Figures": sizes}
    with store.fresh() as first, store.fresh() as second:
        small, large = asyncio.run(measure(first, SMALL, SMALL)), asyncio.run(measure(second, args.runs, args.tasks))
    show([Verdict(f"`{name}`", f"{small[name]:.1f} and {large[name]:.1f} ms") for name in small], facts, args.json)


if __name__ == "__main__":
    main()
