import asyncio

from redis import Redis

from callsheet.runtime.fleet.broker import Messenger
from tests.support.flows import Gate, call, flow, reasons, scripted, until, values


def echo_flow(step):
    return flow("${a}", a=call(step, "${input.n}", queue="q"), top={"input": {"n": "int"}})


async def finish(worker, f, numbers):
    runs = await worker.start_many(f, {f"r{n}": {"n": n} for n in numbers})
    assert [await run.result() for run in runs] == list(numbers)


async def test_lost_messages_are_published_again(fleet, only_messages, monkeypatch):
    publish, sent = Messenger.publish, set()

    def lose_the_first(self, pointers, hops):
        publish(self, [pointer for pointer in pointers if pointer in sent], hops)
        sent.update(pointers)

    monkeypatch.setattr(Messenger, "publish", lose_the_first)
    f = echo_flow(step := scripted("a"))
    async with fleet.executor(f), fleet.worker(f) as worker:
        await finish(worker, f, range(5))
    assert sorted(values(step)) == list(range(5))


async def test_doubled_and_foreign_messages_change_nothing(fleet, only_messages, monkeypatch):
    publish = Messenger.publish
    monkeypatch.setattr(Messenger, "publish", lambda *args: [publish(*args) for _ in range(2)])
    f = echo_flow(step := scripted("a"))
    with Redis.from_url(fleet.broker) as client:
        client.xadd("callsheet:q", {"data": b"\xff not a pointer"})
    async with fleet.executor(f), fleet.executor(f), fleet.worker(f) as worker:
        await finish(worker, f, range(20))
    assert sorted(values(step)) == list(range(20))


async def test_the_fleet_goes_on_after_a_flush_and_a_restart(fleet, redis, only_messages):
    f = echo_flow(step := scripted("a"))
    async with fleet.executor(f), fleet.worker(f) as worker:
        for n, upset in enumerate([lambda: None, redis.flush, redis.restart]):
            upset()
            await finish(worker, f, [n])
    assert values(step) == [0, 1, 2]


async def test_a_broker_that_is_down_only_delays(fleet, redis, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.fleet.intake.SWEEP_SECONDS", 0.1)
    f = echo_flow(scripted("a"))
    redis.stop()
    try:
        async with fleet.executor(f), fleet.worker(f) as worker:
            await finish(worker, f, range(3))
    finally:
        redis.start()


async def test_nothing_is_published_again_while_no_executor_lives(fleet, only_messages):
    f = echo_flow(scripted("a"))
    async with fleet.worker(f) as worker:
        run = await worker.start(f, {"n": 1})
        await until(run, lambda view: reasons(view) == {"a": "queue"})
        await asyncio.sleep(0.35)  # three periods, in which nothing should happen
        with Redis.from_url(fleet.broker) as client:
            assert client.xlen("callsheet:q") <= 1


async def test_only_the_head_of_a_busy_queue_is_published_again(fleet, only_messages, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.fleet.worker.MOST_REPUBLISHED", 2)
    publish, sent, repeated, enough = Messenger.publish, set(), [], asyncio.Event()

    def watch(self, pointers, hops):
        if hops == 0:
            repeated.extend(pointer for pointer in pointers if pointer in sent and pointer.run != "first")
            sent.update(pointers)
        if len(repeated) >= 8:
            self._loop.call_soon_threadsafe(enough.set)
        publish(self, pointers, hops)

    monkeypatch.setattr(Messenger, "publish", watch)
    gate = Gate()
    f = echo_flow(scripted("a", gate))
    async with fleet.executor(f, concurrency=1), fleet.worker(f) as worker:
        await worker.start(f, {"n": -1}, id="first")
        await gate.reached()
        runs = [await worker.start(f, {"n": n}) for n in range(20)]
        await enough.wait()
        assert len(set(repeated)) <= 2
        gate.open()
        assert [await run.result() for run in runs] == list(range(20))
