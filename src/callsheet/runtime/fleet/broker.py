"""Pointers on their way through a Taskiq broker. A message may be lost, late or doubled, so a failure only drops it."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Annotated

from pydantic import Field, TypeAdapter
from taskiq import AckableMessage, AsyncBroker, InMemoryBroker, TaskiqMessage
from taskiq.utils import maybe_awaitable

from callsheet.errors import Refused
from callsheet.process.background import in_background
from callsheet.store.fleet import Pointer

log = logging.getLogger("callsheet")

TASK_NAME = "callsheet.pointers"
POINTERS_PER_MESSAGE = 8  # few enough that a burst still spreads over the executors
MOST_UNSENT = 1000  # messages
STREAM_LENGTH = 10_000
TIMEOUT = 5.0
SHUTDOWN_SECONDS = 1.0  # of the few in which an engine leaves
LONGEST_PAUSE = 2.0

_ARGUMENTS = TypeAdapter(
    tuple[Annotated[list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]], Field(max_length=POINTERS_PER_MESSAGE)], int]
)


class Messenger:
    """Lives on the event loop. `publish` may be called from any thread, and never waits."""

    def __init__(self, broker: str | AsyncBroker, queues: Sequence[str], redact: Callable[[str], str]) -> None:
        self._has_streams = isinstance(broker, str)
        self._broker = _redis_streams(broker, queues) if isinstance(broker, str) else broker
        if not isinstance(self._broker, AsyncBroker):
            raise Refused(f"`broker` is a redis:// URL or a Taskiq broker, not a {type(broker).__name__}.")
        self._redact = redact
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[str, list[str], int]] = deque(maxlen=MOST_UNSENT)
        self._wanted = asyncio.Event()
        self._starting = asyncio.Lock()
        self._is_started = False
        self._is_down = False

    def publish(self, pointers: Sequence[Pointer], hops: int) -> None:
        by_queue: dict[str, list[str]] = {}
        for pointer in pointers:
            by_queue.setdefault(pointer.queue, []).append(pointer.id)
        for queue, ids in by_queue.items():
            for first in range(0, len(ids), POINTERS_PER_MESSAGE):
                self._unsent.append((queue, ids[first : first + POINTERS_PER_MESSAGE], hops))
        if pointers:
            self._loop.call_soon_threadsafe(self._wanted.set)

    @asynccontextmanager
    async def running(self, receive: Callable[[Sequence[str], int], None] | None) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._shut_down)
            await stack.enter_async_context(in_background(self._send()))
            if receive is not None and isinstance(self._broker, InMemoryBroker):  # it calls tasks, and cannot listen

                async def deliver(ids: list[str], hops: int) -> None:
                    receive(ids, hops)

                self._broker.register_task(deliver, TASK_NAME)
            elif receive is not None:
                self._broker.is_worker_process = True
                await stack.enter_async_context(in_background(self._listen(receive)))
            yield

    async def _shut_down(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._broker.shutdown(), SHUTDOWN_SECONDS)

    async def _start(self) -> None:
        async with self._starting:
            if not self._is_started:
                await asyncio.wait_for(self._broker.startup(), TIMEOUT)
                self._is_started = True

    async def _send(self) -> None:
        broker = self._broker
        while await self._wanted.wait():
            self._wanted.clear()
            try:
                await self._start()
                while self._unsent:
                    queue, ids, hops = self._unsent.popleft()
                    labels = {"queue_name": _stream(queue)} if self._has_streams else {}
                    message = TaskiqMessage(
                        task_id=broker.id_generator(), task_name=TASK_NAME, labels=labels, args=[ids, hops], kwargs={}
                    )
                    async with asyncio.timeout(TIMEOUT):
                        await broker.kick(broker.formatter.dumps(message))
                    self._is_down = False
            except Exception as error:
                self._unsent.clear()
                self._warn(error)

    async def _listen(self, receive: Callable[[Sequence[str], int], None]) -> None:
        pause = 0.0
        while True:
            try:
                await self._start()
                async with aclosing(self._broker.listen()) as messages:
                    async for message in messages:
                        pause, self._is_down = 0.0, False
                        self._read(message.data if isinstance(message, AckableMessage) else message, receive)
                        if isinstance(message, AckableMessage):  # on receipt: the database holds the work
                            await maybe_awaitable(message.ack())
            except Exception as error:
                self._warn(error)
                self._is_started = False  # starting again declares the consumer group, which a flush removes
            pause = min(2 * pause + 0.05, LONGEST_PAUSE)
            await asyncio.sleep(pause)

    def _read(self, data: bytes, receive: Callable[[Sequence[str], int], None]) -> None:
        try:
            ids, hops = _ARGUMENTS.validate_python(self._broker.formatter.loads(data).args)
        except ValueError:
            log.warning("A message that is not Callsheet's was dropped. Give Callsheet a broker queue of its own.")
        else:
            receive(ids, hops)

    def _warn(self, error: Exception) -> None:
        if not self._is_down:
            log.warning("The broker failed, which delays queued work: %s", self._redact(str(error) or repr(error)))
        self._is_down = True


def _stream(queue: str) -> str:
    return f"callsheet:{queue}"


def _redis_streams(url: str, queues: Sequence[str]) -> AsyncBroker:
    from taskiq_redis import RedisStreamBroker

    first, *others = [_stream(queue) for queue in queues] or ["callsheet"]
    try:
        return RedisStreamBroker(
            url,
            queue_name=first,
            additional_streams=dict.fromkeys(others, ">"),
            consumer_group_name="callsheet",
            consumer_id="0",  # or what was sent between a flush and the group's return would be skipped
            maxlen=STREAM_LENGTH,
            xread_count=4,
            unacknowledged_lock_timeout=TIMEOUT,  # by default a killed reader keeps this lock for ever
            socket_connect_timeout=TIMEOUT,
            socket_timeout=2 * TIMEOUT,
        )
    except ValueError:
        raise Refused("Write the broker as redis://HOST:PORT/DB or rediss://..., or pass a Taskiq broker.") from None
