"""A service gets a steady stream of tasks and fails for a while. How much load do the retries add?"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

import callsheet as cs
from callsheet.flow.define import define
from callsheet.flow.nodes import Retry

MOST_CALLS_PER_TASK = 1.2
MOST_TIMES_NORMAL_LOAD = 2
PATIENCE = 120  # seconds after which a task counts as lost


@dataclass(frozen=True)
class Figures:
    policy: str
    tasks: int
    calls: int
    calls_during_outage: int
    busiest_second: int
    lost: int
    seconds: float
    calls_each_second: list[int]


class Service:
    """HTTP on loopback. It answers 503 during the outage, and notes when each call came."""

    def __init__(self, outage_from: float, outage_until: float) -> None:
        self.calls: list[float] = []
        self.refused = 0
        self.began = time.monotonic()
        self.port = 0
        self._outage = outage_from, outage_until

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        self.calls.append(now := time.monotonic() - self.began)
        is_down = self._outage[0] <= now < self._outage[1]
        self.refused += is_down
        status = b"503 Service Unavailable" if is_down else b"200 OK"
        writer.write(b"HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
        writer.close()

    async def call(self) -> bool:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        reply = await reader.read()
        writer.close()
        return reply.startswith(b"HTTP/1.1 200")


Load = Callable[[Callable[[], Awaitable[bool]]], Awaitable[list[bool]]]


async def with_callsheet(service: Service, load: Load) -> list[bool]:
    @cs.step(idempotent=True)
    async def fetch() -> bool:
        if not await service.call():
            raise cs.Transient("503")
        return True

    flow = define({"flow": "storm", "nodes": {"fetch": {"call": "fetch"}}}, steps={"fetch": fetch})
    with tempfile.TemporaryDirectory() as folder:
        async with cs.Engine(f"sqlite:///{folder}/storm.db", flows=[flow], config=cs.Config()) as engine:

            async def task() -> bool:
                run = await engine.start(flow)
                try:
                    await asyncio.wait_for(run.result(), PATIENCE)
                except (cs.RunFailed, TimeoutError):
                    return False
                return True

            return await load(task)


def with_plain_retries(retries: int) -> Callable[[Service, Load], Awaitable[list[bool]]]:
    """Each task backs off by itself, with the delays and jitter of Callsheet's default policy."""

    async def drive(service: Service, load: Load) -> list[bool]:
        async def task() -> bool:
            for failures in range(retries):
                if await service.call():
                    return True
                await asyncio.sleep(Retry().delay * 2**failures * random.uniform(0.5, 1))
            return await service.call()

        return await load(task)

    return drive


POLICIES = {
    "Callsheet, default settings": with_callsheet,
    "Plain, 3 retries": with_plain_retries(3),
    "Plain, 10 retries": with_plain_retries(10),
}


async def measure(policy: str, rate: int, seconds: float, outage: float) -> Figures:
    service = Service((seconds - outage) / 2, (seconds + outage) / 2)

    async def load(task: Callable[[], Awaitable[bool]]) -> list[bool]:
        service.began, tasks = time.monotonic(), []
        for number in range(round(rate * seconds)):
            await asyncio.sleep(service.began + number / rate - time.monotonic())
            tasks.append(asyncio.ensure_future(task()))
        return await asyncio.gather(*tasks)

    async with await asyncio.start_server(service.answer, "127.0.0.1", 0, backlog=1024) as server:
        service.port = server.sockets[0].getsockname()[1]
        results = await POLICIES[policy](service, load)
    calls = service.calls
    return Figures(
        policy=policy,
        tasks=len(results),
        calls=len(calls),
        calls_during_outage=service.refused,
        busiest_second=max(bisect_left(calls, at + 1) - place for place, at in enumerate(calls)),
        lost=results.count(False),
        seconds=round(calls[-1], 1),
        calls_each_second=[bisect_left(calls, at + 1) - bisect_left(calls, at) for at in range(int(calls[-1]) + 1)],
    )


def print_table(rows: list[Figures], rate: int) -> None:
    print("| Policy | Calls per task | Calls during the outage | Busiest second | Tasks lost | Last call |")
    print("|---|---|---|---|---|---|")
    for row in rows:
        print(
            f"| {row.policy} | {row.calls / row.tasks:.2f} | {row.calls_during_outage} "
            f"| {row.busiest_second} ({row.busiest_second / rate:.1f}x) | {row.lost} | {row.seconds} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.storm", description=__doc__)
    parser.add_argument("--rate", type=int, default=200, help="new tasks a second")
    parser.add_argument("--seconds", type=float, default=15, help="how long they keep coming")
    parser.add_argument("--outage", type=float, default=3, help="seconds of failure, in the middle")
    parser.add_argument("--json", action="store_true", help="also gives the calls in each second")
    options = parser.parse_args()
    if not (0 <= options.outage <= options.seconds and options.rate * options.seconds >= 1):
        parser.error("there must be at least one task, and the outage must fit within --seconds")
    rows = [asyncio.run(measure(policy, options.rate, options.seconds, options.outage)) for policy in POLICIES]
    if options.json:
        print(json.dumps([asdict(row) for row in rows]))
    else:
        print_table(rows, options.rate)
    ours = rows[0]
    too_many = ours.calls > MOST_CALLS_PER_TASK * ours.tasks
    if ours.lost or too_many or ours.busiest_second > MOST_TIMES_NORMAL_LOAD * options.rate:
        raise SystemExit("Callsheet lost a task or put too much load on the service.")


if __name__ == "__main__":
    main()
