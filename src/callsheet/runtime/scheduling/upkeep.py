"""A worker's slow round, for the work that no wake-up time announces and that would otherwise wait for ever."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress

from callsheet import paths
from callsheet.catalog.versions import HOLD_REASONS, LACKS, Binding, Unbound
from callsheet.core import inputs
from callsheet.core.run import Run
from callsheet.flow.nodes import FlowBlock, Work
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.parking import Poisoned
from callsheet.runtime.scheduling.placement import Placement
from callsheet.store.misdated import Misdated, may_be_misdated
from callsheet.store.workers import WorkerStore

ROUND_SECONDS = 5.0
# Looking for wrong times reads every run that has a timer, so it is left out of more rounds when there are many.
REST_PER_LOOK = 500
LONGEST_REST = 120.0
DOUBT_SECONDS = 900.0  # for which a statement that was given up on may yet reach the database


class Upkeep:
    def __init__(self, placement: Placement) -> None:
        self.due = 0.0
        self._placement = placement
        self._runs = placement.runs
        self._has_new_steps = True
        self._times_due = 0.0
        self._doubt_until = 0.0  # on the monotonic clock

    def take_on_steps(self) -> None:
        self._has_new_steps, self.due = True, 0.0

    def rewind(self) -> None:
        """This process's clock has gone back."""
        self.due = self._times_due = 0.0

    def doubt(self) -> None:
        """A commit has failed, and may yet land."""
        self._doubt_until = time.monotonic() + DOUBT_SECONDS

    def make_round(self, worker: str, now: float) -> list[Request]:
        only = self._runs.only
        found = [*self._misdated(now), *self._releasable(), *self._stranded(worker), *self._misplaced(worker)]
        self._has_new_steps, self.due = False, now + ROUND_SECONDS
        return [Request(run, input, needs_lock=True) for run, input in found if only is None or run in only]

    def _misdated(self, now: float) -> Iterator[tuple[str, inputs.Input]]:
        runs, began = self._runs, time.monotonic()
        if now < self._times_due:
            return
        if not may_be_misdated(runs.store.db, now):
            self._times_due = now + min((time.monotonic() - began) * REST_PER_LOOK, LONGEST_REST)
            return
        misdated = Misdated(runs.store.db, now)
        if misdated.repair():
            self._placement.look_again()
            runs.store.db.hint(but=None)
        for run in misdated.runs(runs.catalog.names):
            yield run, inputs.Rewind(misdated.timers(run))

    def _releasable(self) -> Iterator[tuple[str, inputs.Input]]:
        """A worker that lacked a step may have held its task after this one came."""
        store, flows = self._runs.store, self._runs.catalog.names
        if self._has_new_steps:
            yield from ((run, inputs.Release(HOLD_REASONS)) for run in store.blocked_for(HOLD_REASONS, flows))
        has_step: dict[tuple[str, str], bool] = {}
        wanted = self._runs.wanted = set()
        for run, version, path in store.held_tasks(LACKS, flows):
            if (node := (version, paths.of_any_item(path))) not in has_step:
                has_step[node] = self._has_step(run, path)
            if has_step[node]:
                wanted.add(run)
        yield from ((run, inputs.Release(LACKS)) for run in wanted)

    def _has_step(self, id: str, path: str) -> bool:
        store, catalog = self._runs.store, self._runs.catalog
        with suppress(Poisoned), Poisoned.on_fault(id):  # it may have been deleted, or be damaged
            head = store.heads([id])[id]
            node = Run(head, catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""])).at(path).node
            if isinstance(node, FlowBlock):
                return not isinstance(catalog.bind_sub_flow(head, node), Unbound)
            return isinstance(node, Work) and type(catalog.bind(head, node)) is Binding
        return False

    def _stranded(self, worker: str) -> Iterator[tuple[str, inputs.Input]]:
        """A run that was taken from a live worker still has attempts there, and a worker's end frees only its own."""
        runs = self._runs
        away = {
            (id, task.worker) for id, run in runs.owned.items() for task in run.live.values() if task.worker != worker
        }
        present = {row.id for row in WorkerStore(runs.store.db).present()} if away else set()
        runs.stranded = {id for id, other in away if other not in present}
        yield from ((run, inputs.Tick()) for run in sorted(runs.stranded))

    def _misplaced(self, worker: str) -> Iterator[tuple[str, inputs.Input]]:
        """Runs that a late commit made this worker's, and those of others, who may have called off an attempt here."""
        runs = self._runs
        if runs.attempts or time.monotonic() < self._doubt_until:
            stored = set(runs.store.owned_by(worker))
            misplaced = (stored - runs.owned.keys()) | (runs.attempts.keys() - stored)
            yield from ((run, inputs.Tick()) for run in sorted(misplaced))
