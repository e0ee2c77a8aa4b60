"""Time and peak memory at one size and at ten times that, and what a million finished runs cost new ones."""

import argparse
import asyncio
import json
import resource
import statistics
import sys
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.bodies import MANY_STEPS, Count
from bench.compare.on_callsheet import _fanout, _line, increment, total
from bench.compare.stores import Store, open_store
from bench.compare.trial import check
from bench.compare.workloads import WORKLOADS
from bench.parked import _in_new_process

CASES = {
    "map": ("map items", 100_000),
    "loop": ("loop rounds", 10_000),
    "chain": ("nodes in a row", 5_000),
    "wide": ("nodes side by side", 5_000),
    "runs": ("concurrent runs", 20_000),
}
MOST_GROWTH = 12
MOST_MAP_MB = 300
MOST_SLOWING = 1.25


class Verdict(NamedTuple):
    what: str
    figure: str
    target: str = ""
    holds: bool | None = None


def show(verdicts: Iterable[Verdict], facts: dict[str, str], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps({"conditions": facts, "rows": [each._asdict() for each in verdicts]}, indent=2))
    else:
        rows = [(*words, {True: "yes", False: "**no**", None: ""}[holds]) for *words, holds in verdicts]
        print(report.markdown(["What", "Measured", "Target", "Holds"], rows, facts))


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float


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
            return Work(_fanout(None), {"numbers": list(range(n))}, summed)
        case "loop":
            return Work(cs.flow(loop), {}, {"v": n})
        case "chain":
            return Work(_line("chain", increment, n), {"v": 0}, {"v": n})
        case "wide":
            return Work(cs.flow(wide), {}, summed)
    return Work(_line("many", increment, MANY_STEPS), {"v": 0}, {"v": MANY_STEPS}, runs=n)


@asynccontextmanager
async def warm_engine(db: str) -> AsyncIterator[cs.Engine]:
    """With default settings, whatever the folder holds, and after one run of `many`."""
    async with cs.Engine(db, config=cs.Config.parse({})) as engine:
        await work("runs", 1).once(engine)
        yield engine


async def _cost(db: str, case: str, n: int) -> Cost:
    """Building and checking the flow are inside the timing, since they grow with it."""
    async with warm_engine(db) as engine:
        began, cpu = time.perf_counter(), time.process_time()
        await work(case, n).all_at_once(engine)
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Cost(seconds, cpu, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def _median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def _compared(what: str, before: Cost, after: Cost, most: float) -> Iterator[Verdict]:
    units = ("seconds", "CPU seconds", "peak MB")
    for unit, first, second in zip(units, astuple(before), astuple(after), strict=True):
        figure = f"{first:.3g} to {second:.3g}: {second / first:.2f}x"
        yield Verdict(f"{what}, {unit}", figure, f"at most {most}x", second <= most * first)


def _growth(store: Store, case: str, args: argparse.Namespace) -> Iterator[Verdict]:
    def trial(n: int) -> Cost:
        with store.fresh() as db:
            return _in_new_process(_cost, db, case, n)

    name, most = CASES[case]
    n = max(1, most // 10 // args.shrink)
    small, large = map(_median, zip(*((trial(n), trial(10 * n)) for _ in range(args.repeat)), strict=True))
    yield from _compared(f"{n:,} to {10 * n:,} {name}", small, large, MOST_GROWTH)
    if case == "map":
        peak = large.peak_mb
        yield Verdict(f"{10 * n:,} {name}, peak MB", f"{peak:.0f}", f"under {MOST_MAP_MB}", peak < MOST_MAP_MB)


async def _fill(db: str, runs: int) -> None:
    from bench.pruning import multiply  # here, so that the measured processes do not hold the tests' modules

    async with warm_engine(db):
        pass
    multiply(db, runs)


def _history(store: Store, args: argparse.Namespace) -> Iterator[Verdict]:
    finished, (n,) = 1_000_000 // args.shrink, WORKLOADS["many"].sizes
    with store.fresh() as full:
        _in_new_process(_fill, full, finished)
        pairs = []
        for _ in range(3 * args.repeat):  # short trials, beside the time that filling takes
            with store.fresh() as empty:
                pairs.append([_in_new_process(_cost, db, "runs", n) for db in (empty, full)])
    before, after = map(_median, zip(*pairs, strict=True))
    yield from _compared(f"`many` after 1 and {finished:,} finished runs", before, after, MOST_SLOWING)


def main() -> None:
    names = [*CASES, "history"]
    parser = arguments.parser("bench.growth", __doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--repeat", type=arguments.positive, default=3, metavar="N", help="rounds (default: 3)")
    parser.add_argument("--shrink", type=arguments.positive, default=1, metavar="N", help="divides every size by N")
    args, verdicts = parser.parse_args(), []
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store) | {"Figures": "medians; CPU and memory are those of the worker's process"}
        for case in args.cases:
            print(f"Measuring {case}", file=sys.stderr)
            verdicts += _history(store, args) if case == "history" else _growth(store, case, args)
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
