"""Where due work is run. Here it is this process, and `fleet` adds to each of these moments in a commit."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from callsheet.catalog.versions import Binding, Unbound
from callsheet.core import attempts, inputs, validation
from callsheet.core.decide import decide
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.store.workers import Post


class Placement:
    def __init__(self, runs: RunCache) -> None:
        self.runs = runs

    def post(self) -> Post | None:
        """What the register of workers should say of an executor. Called from another thread."""
        return None

    # Between commits

    def next_look(self) -> float:
        return math.inf

    def look_around(self, now: float) -> list[Request]:
        """Work that no run's wake-up time announces."""
        return []

    def look_again(self) -> None:
        """Another process has hinted at a change."""
        self.runs.dispatcher.gates.look_again()

    def rewind(self, now: float) -> None:
        """This process's clock has gone back, so the times that it holds in memory are wrong."""
        self.runs.dispatcher.rewind(now)

    # In a commit, in this order

    def needs_lock(self, requests: Sequence[Request]) -> bool:
        return False

    def begin(self) -> None:
        """Of each try."""

    def load_idle(self, batch: Batch, ids: Collection[str]) -> bool:
        return self.runs.load_idle(batch, ids)

    def load(self, batch: Batch, ids: Collection[str]) -> None:
        self.runs.load(batch, ids)

    def enqueue(self, batch: Batch, run: Run) -> None:
        """Finds a place for what the run has offered."""
        while run.offered:
            offered, run.offered = run.offered, []
            for task in offered:
                self._place(batch, run, task)

    def seal(self, batch: Batch, run: Run, locked: bool) -> bool:
        return batch.seal(run, locked=locked, has_queued=self.runs.dispatcher.has_queued(run))

    def store_beside(self, batch: Batch) -> None:
        """Writes what must share a transaction with the runs."""

    def landed(self, batch: Batch) -> None:
        """Not called for a batch that was decided ahead, as none that `needs_lock` is."""

    def give_up(self, run: str) -> None:
        """The run is being parked."""

    def _place(self, batch: Batch, run: Run, task: Task) -> None:
        node = task.node
        if not isinstance(node, Work):
            self._place_sub_flow(batch, run, task)
            return
        binding = self.runs.catalog.bind(run.head, node)
        if type(binding) is Binding:
            self.runs.dispatcher.enqueue(run, task, node, binding)
        elif attempts.is_startable(run, task, batch.now):
            assert isinstance(binding, Unbound)
            decide(run, inputs.Hold(task.path, binding.reason, binding.detail), batch.now)

    def _place_sub_flow(self, batch: Batch, run: Run, task: Task) -> None:
        if not attempts.is_startable(run, task, batch.now):
            return
        if (needed := validation.needed(run, task)) is None:  # the process that left it had other code
            decide(run, inputs.Begin(task.path), batch.now)
        elif isinstance(rules := self.runs.catalog.bind_sub_flow(run.head, needed.node), Unbound):
            decide(run, inputs.Hold(task.path, rules.reason, rules.detail), batch.now)
        elif run.validating.get(task.path) != needed.key:
            run.validating[task.path] = needed.key
            batch.validations.append((needed, rules))
