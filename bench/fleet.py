"""Times one large map over two executors on PostgreSQL, and shows how it spread and what a step writes."""

import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path

import callsheet as cs
from bench import fleet_member
from bench.compare import arguments, report
from bench.compare.stores import PostgresServer
from bench.compare.trial import check
from bench.fleet_member import ORDER, QUEUE, SPREAD
from bench.verdicts import Verdict, show
from tests.support.servers import Postgres, Redis

ORDER_STEPS = 5
SMALL_MAP = 100


def _written(postgres, db):
    """Bytes of log, transactions that wrote, and bytes in tables and indexes."""
    return postgres.execute(
        "select (pg_current_wal_lsn() - '0/0')::bigint, pg_snapshot_xmax(pg_current_snapshot())::text::bigint, "
        "pg_database_size(current_database())",
        db.rpartition("/")[2],
    )[0]


def _per_step(before, after, steps):
    log, commits, stored = ((late - early) / steps for early, late in zip(before, after, strict=True))
    return f"{log:,.0f} bytes of log, {commits:.3f} commits, {stored:,.0f} bytes stored"


async def _measure(postgres, db, members, most_items, runs):
    verdicts = []
    async with cs.Engine(db, worker=False) as client:
        await fleet_member.registered(client, members)
        for items in (SMALL_MAP, most_items):
            before, began = _written(postgres, db), time.perf_counter()
            pids = await (await client.start(SPREAD, {"items": list(range(items))})).result()
            took, what = time.perf_counter() - began, f"A map of {items:,} queued items"
            check(len(pids), items)
            shares = " and ".join(f"{count:,}" for count in Counter(pids).values())
            verdicts.append(Verdict(what, f"{took:.2f} s; {shares} by executor"))
        verdicts.append(Verdict(f"{what}, per step", _per_step(before, _written(postgres, db), items)))

        before = _written(postgres, db)
        for n in range(runs):
            run = await client.start(ORDER, {"n": n})
            await asyncio.sleep(0.02)
        while await client.runs(state="RUNNING", limit=1):
            await asyncio.sleep(0.05)
        check(await run.result(), 8 * (runs - 1))
        what = f"{runs:,} runs of {ORDER_STEPS} steps, 3 of them queued, started 20 ms apart, per step"
        return [*verdicts, Verdict(what, _per_step(before, _written(postgres, db), runs * ORDER_STEPS))]


def main():
    parser = arguments.plain_parser("bench.fleet", __doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    with Postgres(durable=True) as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        db, deps = postgres.create_database(), {"journal": str(Path(folder, "journal"))}
        facts = report.conditions(PostgresServer(db))
        members = [
            fleet_member.spawn(Path(folder, "log"), db=db, broker=redis.url(), deps=deps, queues=queues)
            for queues in ([], [QUEUE], [QUEUE])
        ]
        try:
            show(asyncio.run(_measure(postgres, db, members, options.items, options.runs)), facts, options.json)
        finally:
            for process in members:
                process.kill()
                process.wait()


if __name__ == "__main__":
    main()
