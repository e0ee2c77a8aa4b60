"""One measurement in one process. The warm-up, the clock and the checks are here, so every engine gets the same."""

import asyncio
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, NoReturn

from bench.compare import bodies

WARM_UP_STEPS = 3
SYNC_THREADS = 16
MIDDLE_PER_FULL = 100  # garbage collections: what a Callsheet worker sets for itself, so the peers get it too
SIGNALS = 50
SETTLE_SECONDS = 3.0  # DBOS has no way to ask whether a run has begun to wait


@dataclass(frozen=True)
class Trial:
    workload: str
    n: int
    db: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """An engine with the trial's flow ready. `run` and `signal` take a run's number, and give the run's output.

    In the `signal` workload `run` only starts the run, which then waits.
    """

    warm_up: Callable[[], Awaitable[Any]]
    run: Callable[[int], Awaitable[Any]]
    signal: Callable[[int], Awaitable[bodies.Woken]]


def check(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"Wrong result: got {got!r:.200}, wanted {wanted!r:.200}")


async def signal_delay(signal: Callable[[int], Awaitable[bodies.Woken]], runs: Iterable[int]) -> float:
    """The median of the milliseconds from the call to the next step's first line."""
    pauses, delays = random.Random(1), []
    for run in runs:
        await asyncio.sleep(pauses.uniform(0, 0.1))  # so that signals fall at any point of a polling cycle
        sent = time.perf_counter()
        woken = await signal(run)
        check(woken["v"], run + 1)
        delays.append(1000 * (woken["at"] - sent))
    return statistics.median(delays)


def _outputs(workload: str, n: int) -> list[object]:
    match workload:
        case "chain":
            return [{"v": n}]
        case "many":
            return [{"v": bodies.MANY_STEPS}] * n
        case "fanout":
            return [{"v": n * (n + 1) // 2}]
        case "agents":
            return [{"v": bodies.AGENT_STEPS, "text": bodies.AGENT_TEXT}] * n
    return [bodies.digest(map(bodies.page, range(n)))]


def _stored_bytes(db: str) -> int:
    # In another process: two copies of SQLite in one would drop each other's file locks.
    return int(subprocess.check_output([sys.executable, "-m", "bench.compare.size"], input=db, text=True))


async def _seconds(subject: Subject, trial: Trial) -> float:
    wanted = _outputs(trial.workload, trial.n)
    gc.collect()  # what the imports and the set-up left is not the workload's
    began = time.perf_counter()
    outputs = await asyncio.gather(*map(subject.run, range(len(wanted))))
    seconds = time.perf_counter() - began
    check(outputs, wanted)
    return seconds


async def _measure(subject: Subject, trial: Trial) -> float:
    check(await subject.warm_up(), {"v": WARM_UP_STEPS})
    if trial.workload == "signal":
        await asyncio.gather(*map(subject.run, range(trial.n)))
        await asyncio.sleep(SETTLE_SECONDS)
        return await signal_delay(subject.signal, random.Random(0).sample(range(trial.n), min(SIGNALS, trial.n)))
    if trial.workload == "bytes":
        before = _stored_bytes(trial.db)
        await _seconds(subject, trial)
        return (_stored_bytes(trial.db) - before) / (trial.n * bodies.PAGE_BYTES)
    return await _seconds(subject, trial)


def serve(prepare: Callable[[Trial], AbstractAsyncContextManager[Subject]]) -> NoReturn:
    """Reads a trial from stdin and prints its figure. Exits hard, since waiting runs hold up a peer's shutdown."""

    async def run(trial: Trial) -> None:
        try:
            async with prepare(trial) as subject:
                print(await _measure(subject, trial), flush=True)
                os._exit(0)
        except Exception:
            traceback.print_exc()

    gc.set_threshold(*gc.get_threshold()[:2], MIDDLE_PER_FULL)
    asyncio.new_event_loop().run_until_complete(run(Trial(**json.load(sys.stdin))))
    os._exit(1)
