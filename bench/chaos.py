"""3 workers and 2 executors drive runs while they are killed and frozen, PostgreSQL restarts and Redis is flushed.

    python -m bench.chaos [--runs 2000] [--namespaces]

Exits 1 unless every run succeeds or is blocked with a reason, and no unsafe effect happens twice.
"""

import argparse
import asyncio
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import callsheet as cs
from bench import fleet_member, namespaces
from bench.fleet_member import ORDER, QUEUE, UNSAFE
from callsheet.errors import StoreError
from tests.support.servers import Postgres, Redis

WORKERS, EXECUTORS = range(3), range(3, 5)
SILENCE = 1.5  # leases for which a process is frozen or cut off


class Cluster:
    def __init__(self, postgres, redis, folder, lease, spaces=()):
        self.postgres, self.redis, self.folder, self.lease, self.spaces = postgres, redis, folder, lease, spaces
        self.db = postgres.create_database()
        self.journal = folder / "journal"
        self.journal.touch()
        self.faults = Counter()
        self.members = [self._spawn(member) for member in (*WORKERS, *EXECUTORS)]

    def _spawn(self, member):
        options = {"db": self.db, "broker": self.redis.url(), "queues": [QUEUE] if member in EXECUTORS else []}
        if member < len(self.spaces):
            options |= {key: options[key].replace("127.0.0.1", namespaces.HOST) for key in ("db", "broker")}
            # With locks of its own, as on another machine, only its lease can tell of its death.
            (private := self.folder / f"tmp{member}").mkdir(exist_ok=True)
            options |= {"prefix": self.spaces[member].prefix, "env": {"TMPDIR": str(private)}}
        return fleet_member.spawn(self.folder / "log", lease=self.lease, deps={"journal": str(self.journal)}, **options)

    def close(self):
        for process in self.members:
            process.kill()
            process.wait()

    async def _at_an_effect(self, member):
        """Waits a while for the member to be inside an unsafe step, where a fault does most harm."""
        mark, until = f" {self.members[member].pid}\n", time.monotonic() + 3
        with self.journal.open() as journal:
            journal.read()
            while mark not in journal.read() and time.monotonic() < until:
                await asyncio.sleep(0.002)

    async def kill(self, member):
        await self._at_an_effect(member)
        self.faults["kills"] += 1
        assert self.members[member].poll() is None, (self.folder / "log").read_text()
        self.members[member].kill()
        self.members[member].wait()
        self.members[member] = self._spawn(member)

    async def freeze(self, member):
        await self._at_an_effect(member)
        self.faults["freezes"] += 1
        self.members[member].send_signal(signal.SIGSTOP)
        await asyncio.sleep(SILENCE * self.lease)
        self.members[member].send_signal(signal.SIGCONT)

    async def cut_off(self, member):
        await self._at_an_effect(member)
        self.faults["cuts"] += 1
        self.spaces[member].set_link("down")
        await asyncio.sleep(SILENCE * self.lease)
        self.spaces[member].set_link("up")

    async def restart_postgres(self):
        self.faults["restarts"] += 1
        await asyncio.to_thread(self.postgres.restart)

    async def flush_redis(self):
        self.faults["flushes"] += 1
        self.redis.flush()


async def _upset(cluster, seconds, dice):
    """Each lane has its own processes, so that its faults overlap with the others'."""

    async def lane(*faults):
        for fault, *arguments in faults:
            await asyncio.sleep(dice.uniform(0.3, 1.0) * seconds / (len(faults) + 1))
            await fault(*arguments)

    async def silence(*faults):
        for fault, member in faults:
            await asyncio.sleep(dice.uniform(0.03, 0.08) * seconds)
            await fault(member)

    kills = max(2, round(seconds / 8))
    flush, restart = (cluster.flush_redis,), (cluster.restart_postgres,)
    await asyncio.gather(
        lane(*[(cluster.kill, 0)] * kills),
        lane(*[(cluster.kill, 3)] * kills),
        lane(flush, restart, flush, restart, flush),
        silence((cluster.cut_off if cluster.spaces else cluster.freeze, 1), (cluster.freeze, 2)),
        silence((cluster.freeze, 4)),
    )


async def _feed(client, runs, seconds):
    began, step = time.monotonic(), 10
    for first in range(0, runs, step):
        await asyncio.sleep(began + seconds * first / runs - time.monotonic())
        inputs = {f"r{n}": {"n": n} for n in range(first, min(first + step, runs))}
        await _patiently(lambda inputs=inputs: client.start_many(ORDER, inputs))


async def _patiently(action):
    async with asyncio.timeout(60):
        while True:
            try:
                return await action()
            except StoreError:
                await asyncio.sleep(0.05)


async def _at_rest(run):
    """A thawed member's late result can set a blocked run going again."""
    async with asyncio.timeout(60):
        while (view := await run.settled()).state == "RUNNING":
            pass
    return view


async def _audit(client, cluster, runs):
    # The runs first: an effect is in the journal before its run can show it.
    views = [await _at_rest(client.run(f"r{n}")) for n in range(runs)]
    effects = Counter(line.rpartition(" ")[0] for line in cluster.journal.read_text().splitlines())
    problems = [f"{effect}: {times} times" for effect, times in effects.items() if times > 1]
    outcomes = Counter()
    for n, view in enumerate(views):
        reasons = {wait.reason for wait in view.waiting}
        outcomes[" ".join([view.state, *sorted(reasons)])] += 1
        if view.state == "SUCCEEDED":
            if view.output != 8 * n or not all(effects[f"r{n} {name}"] for name in UNSAFE):
                problems.append(f"r{n} succeeded with {view.output}, or without its effects")
        elif view.state != "BLOCKED" or not reasons or not reasons <= {"unknown", "crashed"}:
            problems.append(f"r{n} is {view.state}: {view.status}")
    problems += [f"member {n} stopped by itself" for n, process in enumerate(cluster.members) if process.poll()]
    if "Traceback" in (log := (cluster.folder / "log").read_text()):
        problems.append(log[log.index("Traceback") :][:3000])
    return {"outcomes": outcomes, "unsafe_effects": effects.total(), "problems": problems}


async def chaos(cluster, runs, seconds, seed=0):
    async with cs.Engine(cluster.db, worker=False) as client:
        await fleet_member.registered(client, cluster.members)
        began = time.monotonic()
        await asyncio.gather(_feed(client, runs, seconds), _upset(cluster, seconds, random.Random(seed)))
        calm = time.monotonic()
        while await _patiently(lambda: client.runs(state="RUNNING", limit=1)) and time.monotonic() < calm + 60:
            await asyncio.sleep(0.1)
        times = {"seconds_of_faults": round(calm - began, 1), "seconds_to_settle": round(time.monotonic() - calm, 1)}
        return {"runs": runs, "faults": cluster.faults, **times, **await _audit(client, cluster, runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=36, help="over which the runs start")
    parser.add_argument("--lease", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--namespaces", action="store_true", help="as root: a network namespace for each worker")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers and namespaces are removed
    with ExitStack() as stack:
        spaces = stack.enter_context(namespaces.bridged_namespaces(len(WORKERS))) if options.namespaces else ()
        postgres = stack.enter_context((namespaces.BridgedPostgres if spaces else Postgres)(durable=True))
        redis = stack.enter_context(namespaces.BridgedRedis() if spaces else Redis())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(postgres, redis, folder, options.lease, spaces)
        stack.callback(cluster.close)
        report = asyncio.run(chaos(cluster, options.runs, options.seconds, options.seed))
    print(json.dumps(report, indent=2))
    return bool(report["problems"])


if __name__ == "__main__":
    sys.exit(main())
