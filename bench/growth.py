"""Time and peak memory at one size and at ten times that, and what a million finished runs cost new ones."""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass
from functools import partial

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import Store, open_store
from bench.compare.workloads import WORKLOADS
from bench.verdicts import Verdict, show
from bench.work import Work, in_new_process, warm_engine, work

CASES = {
    "map": ("map items", 100_000),
    "loop": ("loop rounds", 10_000),
    "chain": ("nodes in a row", 5_000),
    "wide": ("nodes side by side", 5_000),
    "turns": ("agent turns", 200),
    "runs": ("concurrent runs", 20_000),
}
MOST_GROWTH = 12
LEAST_MB = 1.0  # the allocator asks for memory in blocks of this size
MOST_MAP_MB = 300
MOST_SLOWING = 1.25


@dataclass(frozen=True)
class Cost:
    seconds: float
    added_mb: float
    peak_mb: float


@asynccontextmanager
async def _prepared(db: str, case: str) -> AsyncIterator[tuple[cs.Engine, Callable[[int], Work]]]:
    if case != "turns":
        async with warm_engine(db) as engine:
            yield engine, partial(work, case)
        return
    from bench.agent_turns import looking, model_config  # here, so that no other case holds Pydantic AI

    with model_config() as config:
        async with warm_engine(db, config) as engine:
            await Work(looking, {"turns": 2}, "Done").once(engine)
            yield engine, lambda turns: Work(looking, {"turns": turns}, "Done")


async def _cost(db: str, case: str, n: int) -> Cost:
    """Building and checking the flow are inside the timing, since they grow with it."""
    async with _prepared(db, case) as (engine, work_of):
        idle_mb, began = _peak_mb(), time.perf_counter()
        await work_of(n).all_at_once(engine)
        seconds = time.perf_counter() - began
    return Cost(seconds, max(_peak_mb() - idle_mb, LEAST_MB), _peak_mb())


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def _compared(what: str, before: Cost, after: Cost, most: float, *, memory: bool) -> Iterator[Verdict]:
    pairs = {"seconds": (before.seconds, after.seconds)}
    if memory:
        pairs["MB above an idle worker"] = before.added_mb, after.added_mb
    for unit, (first, second) in pairs.items():
        figure = f"{first:.3g} to {second:.3g}: {second / first:.2f}x"
        yield Verdict(f"{what}, {unit}", figure, f"at most {most}x", second <= most * first)


def _growth(store: Store, case: str, args: argparse.Namespace) -> Iterator[Verdict]:
    def trial(n: int) -> Cost:
        with store.fresh() as db:
            return in_new_process(_cost, db, case, n)

    name, most = CASES[case]
    n = max(2, most // 10 // args.shrink)
    small, large = map(_median, zip(*((trial(n), trial(10 * n)) for _ in range(args.repeat)), strict=True))
    yield from _compared(f"{n:,} to {10 * n:,} {name}", small, large, MOST_GROWTH, memory=True)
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
        in_new_process(_fill, full, finished)
        pairs = []
        for _ in range(3 * args.repeat):  # short trials, beside the time that filling takes
            with store.fresh() as empty:
                pairs.append([in_new_process(_cost, db, "runs", n) for db in (empty, full)])
    before, after = map(_median, zip(*pairs, strict=True))
    yield from _compared(f"`many` after 1 and {finished:,} finished runs", before, after, MOST_SLOWING, memory=False)


def main() -> None:
    names = [*CASES, "history"]
    parser = arguments.parser("bench.growth", __doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--repeat", type=arguments.positive, default=3, metavar="N", help="rounds (default: 3)")
    parser.add_argument("--shrink", type=arguments.positive, default=1, metavar="N", help="divides every size by N")
    args, verdicts = parser.parse_args(), []
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store) | {"Figures": "medians; memory is that of the worker's process"}
        for case in args.cases:
            print(f"Measuring {case}", file=sys.stderr)
            verdicts += _history(store, args) if case == "history" else _growth(store, case, args)
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
