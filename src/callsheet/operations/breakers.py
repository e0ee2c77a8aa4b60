"""Listing breakers, and a person's confirmation that one may close."""

from __future__ import annotations

import asyncio
from contextlib import closing
from dataclasses import dataclass

from callsheet.core import inputs
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.executors.blocking import off_loop
from callsheet.flow.names import check_name
from callsheet.reading.views import View
from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.store.connect import connect
from callsheet.store.dialect import Dialect
from callsheet.store.limits import CLOSED, GLOBAL, HOLD_REASON, GateRow, GateStore
from callsheet.store.runs import RunStore


@dataclass(frozen=True, slots=True)
class Reset(View):
    user: str | None
    time: float


@dataclass(frozen=True, slots=True)
class BreakerView(View):
    """`resource` is None for the global breaker. `state` is closed, open (it probes) or stopped (it needs a reset).

    `updated` is when the state last changed, and `until` ends a pause that the resource asked for.
    """

    resource: str | None
    state: str
    updated: float | None
    cause: str | None
    until: float | None
    held_runs: int
    slots_used: int | None
    concurrency: int | None
    rate: float | None
    last_reset: Reset | None


async def list_breakers(runtime: Runtime) -> list[BreakerView]:
    now = runtime.clock()

    def read(runs: RunStore) -> list[BreakerView]:
        store, views = GateStore(runs.db), []
        rows, held = store.all(), store.held_runs()
        for name in sorted({GLOBAL, *rows, *_configured(runtime)}):
            row, limits = rows.get(name) or GateRow(name), runtime.config.limits(name)
            views.append(
                BreakerView(
                    *(name or None, row.state, row.since, row.cause),
                    until=row.hold_until if row.hold_until > now else None,
                    held_runs=len(held.get(name, ())),
                    slots_used=store.slots_used(name) if limits.concurrency else None,
                    concurrency=limits.concurrency,
                    rate=limits.rate,
                    last_reset=None if row.reset_at is None else Reset(row.reset_by, row.reset_at),
                )
            )
        return views

    return await runtime.read(read)


async def reset_breaker(runtime: Runtime, resource: str | None, *, user: str | None = None) -> int:
    """Closes a resource's breaker, or with None the global one. Returns how many runs it released.

    A reset that was cut short can be repeated: it releases what is still held.
    """
    name = GLOBAL if resource is None else check_name(resource, "A resource's name")
    if user is not None:
        check_name(user, "A user")

    def close() -> set[str]:
        with closing(connect(runtime.address, create=False)) as db:
            if name != GLOBAL and name not in (known := [*GateStore(db).all(), *_configured(runtime)]):
                raise NotFound(f"Resource '{name}' has no breaker to reset.{did_you_mean(name, known)}")
            return close_breaker(db, name, user, runtime.clock())

    held = sorted(await off_loop(close))
    runtime.scheduler.look_for_work()
    releases = (runtime.submit(Request(run, inputs.Release((HOLD_REASON,)), needs_lock=True)) for run in held)
    answers = await asyncio.gather(*releases, return_exceptions=True)
    for answer in answers:
        if answer is not None and not isinstance(answer, Refused):  # a parked run must not hold the others
            raise answer
    return answers.count(None)


def close_breaker(db: Dialect, name: str, user: str | None, now: float) -> set[str]:
    """Also ends a pause that the resource asked for. Returns the runs that now need a `Release`."""
    store = GateStore(db)
    with db.transaction(write=True):
        row = store.lock(name)
        if row.state != CLOSED or row.hold_until > now:
            if row.state != CLOSED:
                row.close(now)
            row.hold_until, row.reset_by, row.reset_at = 0.0, user, now
            store.save(row)
    db.hint(but=None)
    return store.held_runs().get(name, set())


def _configured(runtime: Runtime) -> list[str]:
    return [*runtime.config.resources, *(f"model:{name}" for name in runtime.config.models)]
