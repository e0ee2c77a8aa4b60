"""The schedules, for the command line, the API and the console."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from callsheet.config import Config
from callsheet.operations.entry import Operations
from callsheet.reading.views import View
from callsheet.store import schedules as store
from callsheet.triggers.schedule import Schedule


@dataclass(frozen=True, slots=True)
class ScheduleView(View):
    """Times are ISO 8601 in the schedule's zone. `new` means that no worker has taken up the schedule as written."""

    name: str
    flow: str
    cron: str
    timezone: str
    missed: str
    state: Literal["active", "new", "overdue", "failing"]
    last_time: str | None
    last_run: str | None
    next_time: str
    problem: str | None


async def list_schedules(engine: Operations) -> list[ScheduleView]:
    """Those in the engine's configuration, by name."""
    return describe(engine.config, await engine.runtime.transact(store.progress, write=False), engine.clock())


def describe(config: Config, progress: Mapping[str, store.Progress], now: float) -> list[ScheduleView]:
    return [_view(Schedule(each, now), progress.get(name), now) for name, each in sorted(config.schedules.items())]


def _view(schedule: Schedule, stored: store.Progress | None, now: float) -> ScheduleView:
    config = schedule.config
    state: Literal["active", "new", "overdue", "failing"] = "new"
    if stored is not None and stored.version == schedule.version:
        is_late = schedule.next_after(stored.settled) <= now - config.grace
        state = "failing" if stored.problem else "overdue" if is_late else "active"
    return ScheduleView(
        name=config.name,
        flow=config.flow,
        cron=config.cron,
        timezone=config.timezone,
        missed=config.missed,
        state=state,
        last_time=schedule.local(stored.last_time) if stored and stored.last_time is not None else None,
        last_run=stored.last_run if stored else None,
        next_time=schedule.local(schedule.next_after(max(now, stored.settled) if stored else now)),
        problem=stored.problem if stored and state == "failing" else None,
    )
