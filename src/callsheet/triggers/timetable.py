"""Starts a worker's schedules on time. Every worker does this, and the database picks one for each time."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from callsheet.errors import Refused, StoreError, did_you_mean
from callsheet.operations.entry import Operations
from callsheet.process.background import in_background
from callsheet.store import schedules as store
from callsheet.store.dialect import Dialect
from callsheet.triggers.claimed import start_if_claimed
from callsheet.triggers.schedule import Schedule

log = logging.getLogger("callsheet")

# The clock is read this often, since a long sleep would miss a suspend or a step in the time of day.
NAP_SECONDS = 1.0


class Timetable:
    """Raises ConfigError if a schedule is wrong, or does not fit its flow."""

    def __init__(self, engine: Operations) -> None:
        self._engine = engine
        now, flows = engine.clock(), engine.publications.current()
        self._schedules = [Schedule(config, now) for config in engine.config.schedules.values()]
        self._ticked = 0.0
        self._next: dict[str, float] = {}  # of the schedules that have been taken up
        for schedule in self._schedules:
            if (flow := schedule.config.flow) in flows:
                schedule.check(flows[flow], now)
            else:
                hint = did_you_mean(flow, flows)
                log.warning("Schedule '%s' is left to a worker that has the flow '%s'.%s", schedule.name, flow, hint)

    async def take_up(self) -> None:
        """Records the schedules whose flow this engine has, or has gained."""
        engine = self._engine
        for schedule in self._schedules:
            if schedule.name not in self._next and schedule.config.flow in engine.runtime.catalog.names:
                record = partial(_take_up, schedule=schedule, now=engine.clock())
                settled = await engine.runtime.transact(record, write=True)
                self._next[schedule.name] = schedule.next_after(min(settled, engine.clock()))

    async def tick(self) -> None:
        """Starts what is due. It makes no query if nothing is."""
        before, self._ticked = self._ticked, self._engine.clock()
        if self._ticked < before:  # the clock has been set back
            self._next.clear()
        await self.take_up()
        for schedule in self._schedules:
            now = self._engine.clock()
            if schedule.name in self._next and self._next[schedule.name] <= now:
                settled = await self._engine.runtime.transact(partial(_settled, schedule=schedule, now=now), write=True)
                for time in schedule.due(settled, now):  # in order, since a claim settles every earlier time
                    await self._start(schedule, time)
                self._next[schedule.name] = schedule.next_after(now)

    async def keep_time(self) -> None:
        while True:
            try:
                await self.tick()
            except StoreError:  # the heartbeat reports an outage, and what was due stays due
                await asyncio.sleep(NAP_SECONDS)
            except Exception:
                log.exception("A scheduled run could not be started, and will be tried again")
                await asyncio.sleep(NAP_SECONDS)
            now = self._engine.clock()
            await asyncio.sleep(max(0.0, min([NAP_SECONDS, *(time - now for time in self._next.values())])))

    async def _start(self, schedule: Schedule, time: float) -> None:
        engine, name = self._engine, schedule.name
        try:
            request = schedule.start(engine.publications.named(schedule.config.flow), time, engine.clock())
            claim = partial(store.claim_time_if_unsettled, name=name, time=time, run=request.run)
            if not await start_if_claimed(engine.runtime, request, claim):
                await engine.runtime.transact(claim, write=True)  # in case a person started this very run by its id
        except Refused as refusal:
            # The time stays unsettled: another worker may have a version of the flow that takes it.
            problem = engine.config.redact(f"{schedule.local(time)} was not started. {refusal}")
            log.error("Schedule '%s': %s", name, problem)
            note = partial(store.note_problem_if_unsettled, name=name, time=time, problem=problem)
            await engine.runtime.transact(note, write=True)


def _take_up(db: Dialect, schedule: Schedule, now: float) -> float:
    since = store.doubted_since(db, schedule.name)
    if since is not None and (first := schedule.next_after(since)) <= now:
        log.warning(
            "Schedule '%s' leaves out its times from %s until now: the database is a restored copy, and they may have "
            "run after it was made. Start those that did not by hand.",
            *(schedule.name, schedule.local(first)),
        )
    return store.take_up(db, schedule.name, schedule.version, now)


def _settled(db: Dialect, schedule: Schedule, now: float) -> float:
    """The database may have been restored under this worker."""
    is_doubted = store.doubted_since(db, schedule.name) is not None
    return _take_up(db, schedule, now) if is_doubted else store.settled(db, schedule.name)


@asynccontextmanager
async def running(engine: Operations) -> AsyncIterator[None]:
    """An engine enters this by itself, if it is a worker for all runs of its flows."""
    timetable = Timetable(engine)
    await timetable.take_up()
    async with in_background(timetable.keep_time()):
        yield
