"""Runs a scenario once for each way that a worker can die at one of its commits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Generic, TypeVar

from callsheet.config import Config
from callsheet.testing.harness import Harness
from callsheet.testing.stubs import Call

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Trial(Generic[T]):
    """`commit` is None in the trial with no crash. `resolved` lists the tasks that needed a person."""

    commit: int | None
    landed: bool
    result: T
    effects: Counter[str]
    calls: list[Call]
    resolved: list[str]


def crash_at_every_commit(
    scenario: Callable[[Harness], T], *, deps: Callable[[], Any] | None = None, config: Config | None = None
) -> list[Trial[T]]:
    """Calls `scenario` with a new harness each time: with no crash, then one just before and after each commit.

    `deps` makes each trial's deps. Raises AssertionError if an unsafe step has its effect twice.
    """

    def attempt(commit: int | None, landed: bool) -> Trial[T] | None:
        with Harness(deps=deps() if deps else None, config=config) as harness:
            harness.runtime.crash = None if commit is None else (commit, landed)
            try:
                result = scenario(harness)
                if isinstance(result, Coroutine):
                    result.close()
                    raise TypeError("A scenario is a plain function: the harness's commands need no await.")
                _refuse_repeats(harness.calls)
            except Exception as error:
                if commit is not None:
                    error.add_note(f"The worker crashed just {'after' if landed else 'before'} commit {commit}.")
                raise
            if harness.runtime.commits < (commit or 0):
                return None
            return Trial(commit, landed, result, harness.effects, harness.calls, harness.resolved)

    # Steps that run together may end in another order each time, so the commits are not counted in advance.
    places = chain([(None, False)], ((commit, landed) for commit in count(1) for landed in (False, True)))
    trials = []
    for commit, landed in places:
        if (trial := attempt(commit, landed)) is None:
            break
        trials.append(trial)
    return trials


def _refuse_repeats(calls: list[Call]) -> None:
    effects = Counter(
        (call.name, call.task, call.request_id) for call in calls if call.returned and not call.idempotent
    )
    for (name, task, _), times in effects.items():
        if times > 1:
            raise AssertionError(
                f"Unsafe step '{name}' had its effect {times} times in task '{task}'. Does its check find the effect?"
            )
