"""The runs that a restore has held: telling people of them, and letting them go on."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from callsheet.core import inputs
from callsheet.errors import Refused
from callsheet.flow.names import check_name
from callsheet.reading.views import View
from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.store import restores
from callsheet.store.runs import RunStore

RUNS_AT_ONCE = 1000


@dataclass(frozen=True, slots=True)
class HeldRun(View):
    """`paused` says that a person had paused it before the copy was made."""

    run: str
    flow: str
    paused: bool


class Restored:
    """`engine.restored`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def runs(self, flow: str | None = None) -> list[HeldRun]:
        """Those that still wait, oldest first."""
        name = None if flow is None else check_name(flow, "A flow's name")
        return await self._runtime.read(lambda store: _held_runs(store, name))

    async def resume(self, runs: Iterable[HeldRun], *, user: str | None = None) -> dict[HeldRun, str]:
        """Resumes what `runs` listed, but for those that a person had paused. Gives those that it left, with why."""
        given = inputs.Resume(user and check_name(user, "A user"))
        left: dict[HeldRun, str] = {}

        async def resume(held: HeldRun) -> None:
            try:
                if held.paused:
                    raise Refused("A person had paused it before the copy was made. Resume it by its id.")
                await self._runtime.submit(Request(held.run, given, needs_lock=True))
            except Refused as refusal:
                left[held] = str(refusal)

        listed = list(runs)
        for first in range(0, len(listed), RUNS_AT_ONCE):
            await asyncio.gather(*map(resume, listed[first : first + RUNS_AT_ONCE]))
        return left


def _held_runs(store: RunStore, flow: str | None) -> list[HeldRun]:
    flows = restores.held_runs(store.db, flow)
    paused = {run for run in restores.maybe_paused(store.db, flows) if _was_paused(store, run)}
    return [HeldRun(run, name, run in paused) for run, name in flows.items()]


def _was_paused(store: RunStore, run: str) -> bool:
    said = [event.type for event in store.events(run) if event.type in ("pause", "resume")]
    return said[-1:] == ["pause"]
