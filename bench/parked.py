"""What waiting runs cost a worker, and how soon a signal starts the next step."""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import apsw
import psutil

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.on_callsheet import signal, waiting
from bench.compare.stores import Store, open_store
from bench.compare.trial import SIGNALS, check, signal_delay
from bench.work import in_new_process

BATCH = 5_000
SETTLE_SECONDS = 1.0
IDLE_SECONDS = 65  # a worker's rarest chore comes round about once a minute


@dataclass(frozen=True)
class Figures:
    waiting_runs: int
    queries_per_second: float
    cpu_percent: float
    memory_mb: float
    signal_in_process_ms: float
    signal_from_another_process_ms: float


@contextmanager
def _sqlite_statements() -> Iterator[Callable[[], int]]:
    """Counts what SQLite itself reports, on every connection opened from now on."""
    seen: list[None] = []

    def trace(connection: apsw.Connection) -> None:
        connection.trace_v2(apsw.SQLITE_TRACE_STMT, lambda _: seen.append(None))

    with patch.object(apsw, "connection_hooks", [*apsw.connection_hooks, trace]):
        yield lambda: len(seen)


@contextmanager
def _postgres_statements() -> Iterator[Callable[[], int]]:
    """Counts the Query and Execute messages in libpq's protocol trace, on every connection opened from now on."""
    import psycopg

    initialise = psycopg.Connection.__init__

    def traced(connection: psycopg.Connection[Any], *args: Any, **kwargs: Any) -> None:
        initialise(connection, *args, **kwargs)
        connection.pgconn.trace(log.fileno())
        connection.pgconn.set_trace_flags(psycopg.pq.Trace.SUPPRESS_TIMESTAMPS)

    def count() -> int:
        messages = (line.split(b"\t") for line in Path(log.name).read_bytes().splitlines())
        return sum(fields[:1] == [b"F"] and fields[2:3] in ([b"Query"], [b"Execute"]) for fields in messages)

    with tempfile.NamedTemporaryFile() as log, patch.object(psycopg.Connection, "__init__", traced):
        yield count


@asynccontextmanager
async def _engine(db: str, *, worker: bool = True) -> AsyncIterator[cs.Engine]:
    async with cs.Engine(db, flows=[waiting], worker=worker, config=cs.Config.parse({})) as engine:
        yield engine


async def _park(db: str, runs: int) -> None:
    async with _engine(db) as engine:
        for first in range(0, runs, BATCH):
            started = await engine.start_many(waiting, {str(id): {} for id in range(first, min(first + BATCH, runs))})
            check(set(await asyncio.gather(*(run.wait() for run in started))), {"BLOCKED"})


async def _idle(db: str, seconds: int) -> tuple[float, float, float]:
    with (_sqlite_statements if db.startswith("sqlite") else _postgres_statements)() as statements:
        async with _engine(db):
            await asyncio.sleep(SETTLE_SECONDS)
            if not (before := statements()):
                raise AssertionError("The worker started without a statement being counted, so the counter is broken.")
            began, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(seconds)
            cpu, elapsed = time.process_time() - cpu, time.perf_counter() - began
            return (statements() - before) / elapsed, 100 * cpu / elapsed, psutil.Process().memory_info().rss / 1e6


async def _signal_without_a_worker(db: str, runs: list[int]) -> float:
    async with _engine(db, worker=False) as engine:
        return await signal_delay(lambda number: signal(engine, number), runs)


async def _signal(db: str, from_here: list[int], from_elsewhere: list[int]) -> tuple[float, float]:
    async with _engine(db) as engine:
        here = await signal_delay(lambda number: signal(engine, number), from_here)
        return here, await asyncio.to_thread(in_new_process, _signal_without_a_worker, db, from_elsewhere)


def measure(store: Store, runs: int, seconds: int) -> Figures:
    """Signals get a worker of their own, which the statement counter does not slow."""
    woken = random.Random(0).sample(range(runs), min(2 * SIGNALS, runs))
    with store.fresh() as db:
        print(f"Starting {runs:,} runs, then watching an idle worker for {seconds} s", file=sys.stderr)
        in_new_process(_park, db, runs)
        idle = in_new_process(_idle, db, seconds)
        return Figures(runs, *idle, *in_new_process(_signal, db, woken[::2], woken[1::2]))


def main() -> None:
    parser = arguments.parser("bench.parked", __doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1_000, 100_000], help="default: 1000 100000")
    parser.add_argument(
        "--seconds", type=arguments.positive, default=IDLE_SECONDS, help=f"the idle time (default: {IDLE_SECONDS})"
    )
    args = parser.parse_args()
    if min(args.runs) < 2:
        parser.error("--runs must be at least 2: one to signal in process, and one from outside")
    with open_store(args.store, args.url) as store:
        facts = report.conditions(store) | {"Idle time": f"{args.seconds} s"}
        results = [asdict(measure(store, runs, args.seconds)) for runs in args.runs]
    if args.json:
        print(json.dumps({"conditions": facts, "rows": results}, indent=2))
        return
    header = ["Waiting runs", "Queries/s", "CPU, % of a core", "Memory, MB"]
    header += ["Signal in process, ms", "Signal from another process, ms"]
    rows = [[f"{runs:,}", *(f"{figure:.2f}" for figure in figures)] for runs, *figures in map(dict.values, results)]
    print(report.markdown(header, rows, facts))


if __name__ == "__main__":
    main()
