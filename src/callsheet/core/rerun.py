"""Running again. One rule: re-run the targets and what depends on them, and keep the rest."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from callsheet.core.paths import ATTACHMENTS, COMPENSATE, FALLBACK, REVIEW
from callsheet.core.run import Run
from callsheet.core.states import CANCELLED, CREATED, OPEN, SKIPPED, SUCCEEDED
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.errors import Refused
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Block, Loop, Map, Work
from callsheet.flow.teams import Team
from callsheet.flow.values import JsonObject

if TYPE_CHECKING:
    from callsheet.core.decision import Decision

_CARRIED_OVER = (
    "input",
    "forked_from",
    "mailbox",
    "undos",
    "usage",
    "billed",
    "spent",
    "raised",
    "uncosted",
    "waived",
    "reserved",
    "rates",
    "appetites",
    "epoch",
    "signal",
    "shown",
    "jumped",
    "started_by",
    "shown_before",
    "sent_back",
    "previous",
)


@dataclass
class Plan:
    """`reset` tasks start afresh. `resumed` ones open a new round but keep their children that are not listed."""

    reset: dict[str, Task] = field(default_factory=dict)
    resumed: dict[str, Task] = field(default_factory=dict)
    # Resumed tasks whose output may change, because something below them is reset.
    stale: set[str] = field(default_factory=set)
    # Resumed tasks that leave their fallback and try their own work again.
    first_choice: set[str] = field(default_factory=set)

    def add(self, run: Run, target: Task, top: Task) -> None:
        """Resets `target`, and what depends on it below `top`. The caller has loaded `run.below(top)`."""
        self._reset(run, target)
        task = target
        while task is not top and task.parent is not None:
            for dependant in _dependants(run, task, task.parent):
                self._reset(run, dependant)
            below, task = task, task.parent
            if task.path in self.stale:
                return
            self.resumed[task.path] = task
            if below.key != REVIEW:
                self.stale.add(task.path)
                if review := task.children.get(REVIEW):
                    self._reset(run, review)

    def _reset(self, run: Run, top: Task) -> None:
        if top.path not in self.reset:
            self.reset.update((task.path, task) for task in (top, *run.below(top)) if task.state != CREATED)

    def repeated_effects(self) -> list[Task]:
        """Unsafe steps that would run again although their effect stands, or may."""
        return [task for task in self.reset.values() if has_standing_effect(task)]


def has_standing_effect(task: Task) -> bool:
    if task.key == COMPENSATE:
        return task.in_doubt  # skipped while unknown, so nobody knows whether its subject still stands
    if not isinstance(task.node, Work) or task.is_undone:
        return False
    happened = task.in_doubt or (task.completed is not None and not task.fell_back)
    return happened and not (task.safe if task.attempts else task.node.idempotent)


def revive(d: Decision, top: Task) -> None:
    """Takes a failed or cancelled subtree back to CREATED, keeping what succeeded and still stands."""
    plan = plan_revival(d.run, top)
    if repeated := plan.repeated_effects():
        names = ", ".join(f"'{task.path}'" for task in repeated[:5])
        raise Refused(f"This would repeat {names}: unsafe, already done and not undone. Fork the run instead.")
    if top.state in OPEN:
        d.move(top, "cancel")
    reopen(d, plan)


def plan_revival(run: Run, top: Task) -> Plan:
    plan = Plan()
    run.below(top)
    stack = [(top, True)]
    while stack:
        task, unfinished = stack.pop()
        if task.undone:
            plan.add(run, task, top)
            continue
        children = [child for child in task.children.values() if child.state != CREATED]
        if unfinished:
            plan.resumed[task.path] = task
            if task.fell_back and task.phase != REVIEW and not _fallback_has_begun(run, task):
                plan.first_choice.add(task.path)
        for child in children:
            if child.key == COMPENSATE:
                plan.reset[child.path] = child  # it did not succeed, so it is still owed
            elif task.fell_back and task.path not in plan.first_choice and child.key not in (FALLBACK, REVIEW):
                continue
            elif unfinished and child.decision and child.decision["action"] == "stop":
                plan.add(run, child, child)  # kept, this round would only stop its team again
            elif child.state == SUCCEEDED:
                stack.append((child, False))
            elif unfinished and (child.state != SKIPPED or _counted_against(task, child)):
                stack.append((child, True))
    return plan


def reopen(d: Decision, plan: Plan, feedback: JsonObject | None = None) -> None:
    """`feedback` maps paths to the comment that each should see."""
    # A compensation that is still owed for the same work keeps its request id.
    undone = {
        path
        for path, task in plan.reset.items()
        if task.is_undone or (task.key == COMPENSATE and task.parent and task.parent.path in plan.reset)
    }
    for path, task in {**plan.resumed, **plan.reset}.items():
        if task.state in OPEN:
            continue
        facts = {name: task.__dict__[name] for name in _CARRIED_OVER if name in task.__dict__}
        if task.state == SUCCEEDED:
            facts["previous"] = task.output
        if path not in undone and task.inputs is not None:
            facts["inputs"] = task.inputs  # forgetting them is what moves the request id on
        if path not in plan.reset and task.fell_back and path not in plan.first_choice:
            facts |= {"phase": FALLBACK, "fell_back": True}
        if path not in plan.reset and task.phase == REVIEW and path not in plan.stale:
            facts |= {"phase": REVIEW, "output": task.output, "completed": task.completed, "safe": task.safe}
            facts |= {"worked_in": task.worked_in or task.round, "borrowed": task.borrowed}
        if path in undone:
            facts["undos"] = task.undos + 1
        if not task.is_work:
            facts["reentered"] = True
        if comment := (feedback or {}).get(path) or task.feedback:
            facts["feedback"] = comment
        d.move(task, "reopen", round=task.round + 1, **facts)


def _fallback_has_begun(run: Run, task: Task) -> bool:
    """Once some of a fallback's work stands, going back to the first choice would do the job twice."""
    fallback = run.child(task, FALLBACK)
    return any(inner.completed is not None and not inner.is_undone for inner in _with_descendants(fallback))


def _with_descendants(task: Task) -> Iterable[Task]:
    yield task
    for child in task.children.values():
        if child.key != COMPENSATE:
            yield from _with_descendants(child)


def _counted_against(parent: Task, child: Task) -> bool:
    """An optional item whose failure helped to fail its map."""
    node = parent.node
    if not isinstance(node, Map) or node.min_success is None or parent.state == CANCELLED:
        return False
    return child.state == SKIPPED and child.error is not None and not child.in_doubt


def _dependants(run: Run, task: Task, parent: Task) -> list[Task]:
    if isinstance(parent.node, Team) and task.key not in ATTACHMENTS:
        return rounds.dependants(run, parent, task)
    if isinstance(parent.node, Loop) and isinstance(task.key, int):
        return [child for key, child in parent.children.items() if isinstance(key, int) and key > task.key]
    if not isinstance(parent.node, Block) or task.key not in parent.node.nodes:
        return []
    names = reachable(parent.node.dependants, str(task.key))
    return [parent.children[name] for name in names if name in parent.children]
