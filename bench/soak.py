"""Whether a worker's memory stays flat, and the write-ahead log bounded, under a long and steady mixed load."""

import asyncio
import os
import statistics
import sys
from functools import partial

import psutil

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.bodies import AGENT_STEPS, AGENT_TEXT
from bench.compare.on_callsheet import in_a_row, increment_sync, signal, think, waiting
from bench.compare.stores import PostgresServer, open_store
from bench.compare.trial import check
from bench.interfaces import approve, ask
from bench.load import arrive
from bench.verdicts import Verdict, show
from bench.work import Work, in_new_process, warm_engine, work

SAMPLES = 120
MOST_RISE = 1.05
SQLITE_WAL_BYTES = 64 * 2**20


def _wal_bytes(db: str) -> int:
    if db.startswith("sqlite"):
        return os.path.getsize(f"{db.removeprefix('sqlite:///')}-wal")
    return int(PostgresServer(db).ask("select sum(size) from pg_ls_waldir()"))


def _wal_bound(db: str) -> int:
    if db.startswith("sqlite"):
        return SQLITE_WAL_BYTES
    # Twice the setting, which is a soft limit.
    return 2 * int(PostgresServer(db).ask("select pg_size_bytes(current_setting('max_wal_size'))"))


async def _sample(db: str, minutes: float) -> list[tuple[float, float]]:
    samples = []
    for number in range(1, SAMPLES + 1):
        await asyncio.sleep(60 * minutes / SAMPLES)
        memory, wal = psutil.Process().memory_info().rss / 1e6, await asyncio.to_thread(_wal_bytes, db) / 1e6
        samples.append((memory, wal))
        if number % 12 == 0:
            print(f"{minutes * number / SAMPLES:.1f} min: memory {memory:.1f} MB, WAL {wal:.1f} MB", file=sys.stderr)
    return samples


async def _one(engine: cs.Engine, plain: list[Work], number: int) -> None:
    match number % (len(plain) + 2):
        case 0:
            await (await engine.start(waiting, {}, id=str(number))).wait()
            check((await signal(engine, number))["v"], number + 1)
        case 1:
            await approve(await ask(engine, number), number)
        case other:
            await plain[other - 2].once(engine)


async def _soak(db: str, minutes: float, rate: int) -> list[Verdict]:
    plain = [work("runs", 1), work("map", 20), work("loop", 5)]
    plain.append(Work(in_a_row("sync", increment_sync, 3), {"v": 0}, {"v": 3}))
    plain.append(Work(in_a_row("slow", think, AGENT_STEPS), {"v": 0}, {"v": AGENT_STEPS, "text": AGENT_TEXT}))
    async with warm_engine(db) as engine:
        sampling = asyncio.create_task(_sample(db, minutes))
        runs = await arrive(partial(_one, engine, plain), rate, sampling)
    memory, wal = zip(*sampling.result(), strict=True)
    quarter, bound = SAMPLES // 4, _wal_bound(db) / 1e6
    # The first quarter is left out, since caches fill in it.
    early, late = statistics.median(memory[quarter : 2 * quarter]), statistics.median(memory[-quarter:])
    rise = f"{early:.1f} to {late:.1f} MB: {late / early:.2f}x"
    return [
        Verdict("Runs finished", f"{runs:,} in {minutes:g} minutes"),
        Verdict("Median memory, second to last quarter", rise, f"at most {MOST_RISE}x", late <= MOST_RISE * early),
        Verdict("Most memory", f"{max(memory):.1f} MB"),
        Verdict("Largest write-ahead log", f"{max(wal):.1f} MB", f"at most {bound:,.0f} MB", max(wal) <= bound),
    ]


def main() -> None:
    parser = arguments.parser("bench.soak", __doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    parser.add_argument("--rate", type=arguments.positive, default=200, help="new runs a second (default: 200)")
    args = parser.parse_args()
    if not args.minutes > 0:
        parser.error("--minutes must be above 0")
    with open_store(args.store, args.url) as store, store.fresh() as db:
        facts = report.conditions(store) | {"Load": "async, sync and slow steps, maps, loops, signals and approvals"}
        verdicts = in_new_process(_soak, db, args.minutes, args.rate)
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
