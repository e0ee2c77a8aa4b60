"""Doubt is never acted on. A write that may have happened is reported only where nothing would follow from a guess."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from callsheet import paths
from callsheet.core import compensation, policy, writes
from callsheet.core.commands import Outcome
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import may_compensate
from callsheet.core.task import Task
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Block, Call, Loop, Map, Node, Race
from callsheet.flow.teams import Team
from callsheet.paths import ATTACHMENTS, COMPENSATE
from callsheet.states import BLOCKED, CREATED, OPEN, READY

MAX_CRASHES: Final = 3
_DEFINITE = ("succeeded", "permanent", "transient")


def take_in(d: Decision, task: Task, outcome: Outcome) -> None:
    """What an attempt that gave no result says about its effect. No later attempt's failure takes that back."""
    assert outcome.status != "succeeded"
    if (outcome.read_id or outcome.status == "lost") and not task.read_id and not writes.is_write(task):
        d.note(task, "write", read_id=True)
    had_begun = outcome.status != "unstarted" or not outcome.over
    # A service may refuse a request that it has already carried out, so that says nothing of an earlier round.
    is_definite = outcome.status in _DEFINITE and not (task.cut_off or (task.stood and task.done_before))
    if had_begun and not is_definite and writes.is_write(task):
        d.note(task, "doubt", in_doubt=True, was_in_doubt=True, over=outcome.over and task.over)


def holds_back(d: Decision, task: Task, error: str | None) -> bool:
    """For a task in doubt that is about to fail with `error`, or else be cancelled. True if it is now unknown."""
    if not _would_be_acted_on(d, task, is_failing=error is not None):
        return False
    block(d, task, error or task.error or d.keep({"task": task.path, "type": "Stopped", "message": "it was cut off"}))
    return True


def must_be_heard(d: Decision, task: Task) -> bool:
    """For a step to interrupt. Only its worker knows whether it has read its request id, and so is a write in doubt."""
    run = d.run
    if d.would_undo is None and run.root.stop is not None:  # once for all the steps that a cancel stops
        d.would_undo = _would_undo(run, run.root)
    return bool(writes.possible(task.node) and (run.root.stop is None or d.would_undo))


def block(d: Decision, task: Task, error: str, kept: str | None = None) -> None:
    is_checked = isinstance(task.node, Call) and task.node.step.has_check and task.crashes < MAX_CRASHES
    if task.state == BLOCKED:
        d.move(task, "wake")
    facts = {"error": error, "kept": kept, "wake_at": d.now if is_checked else None, "failed_probes": 0}
    d.move(task, "hold" if task.state == READY else "block", reason="unknown", **facts)


def passed_before(run: Run, task: Task) -> str | None:
    """A write in doubt that the run went on without, if `task` comes after it."""
    for below, above in pairwise((task, *task.ancestors())):
        if above.passed_doubt and isinstance(above.node, Block):
            for earlier in run.children(above, reachable(above.node.needs, str(below.key))):
                if earlier.passed_doubt and (found := _first_in_doubt(run, earlier, earlier.passed_doubt)):
                    return found
    return None


def _first_in_doubt(run: Run, top: Task, likely: str) -> str | None:
    if run.at(likely).in_doubt:
        return likely
    return next((each.path for each in run.below(top) if each.in_doubt), None)


def _would_be_acted_on(d: Decision, task: Task, *, is_failing: bool) -> bool:
    """Follows the failure up to the task that absorbs it."""
    node = task.node
    if node.compensate or (isinstance(node, Call) and (node.step.has_key or node.step.has_check)):
        return True
    for top in (task, *task.ancestors()):
        if top.key == COMPENSATE:
            return False  # it waits for a person in any case
        is_stopped = top.stopping or top.beaten or top.fatal or top.stop == "cancel"
        applies = not is_stopped and (is_failing or top is not task)
        if applies and policy.has_fallback_left(top):
            return True
        if applies and top.node.on_failure == "human":
            return top is not task  # a container's retry could not name it
        if (applies and top.node.on_failure == "skip") or (policy.is_entrant(top) and not top.stopping):
            is_covered = any(above.node.compensate for above in (top, *top.ancestors()))
            may_fail_parent = applies and top.parent is not None and _counts_failures(top.parent)
            is_covered |= may_fail_parent and any(map(policy.has_fallback_left, top.ancestors()))
            if is_covered or _would_undo(d.run, d.run.root if may_fail_parent else top) or _leads_to_a_write(top):
                return True
            remember(d, task)
            return False
    return _would_undo(d.run, d.run.root)


def _counts_failures(task: Task) -> bool:
    return isinstance(task.node, Race) or (isinstance(task.node, Map) and bool(task.node.min_success))


def _would_undo(run: Run, top: Task) -> bool:
    """Whether any work below a task that stops has a compensation still to come."""
    return may_compensate(top.node) and any(
        task.node.compensate is not None
        and compensation.is_its_to_undo(run, task)
        and not task.is_undone
        and (task.completed is not None or task.path in run.live)
        and run.child(task, COMPENSATE).state in (CREATED, *OPEN)
        for task in run.below(top)
    )


def _leads_to_a_write(task: Task) -> bool:
    """Whether going on without `task` would reach a decider, another round of a loop, or a write."""
    return any(node is above.node or writes.holds_known_write(node) for above, _, node in _following(task))


def bar_what_follows(d: Decision, race: Task) -> None:
    """For a race whose result `hides` a write."""
    why = f"'{race.hides}' lost its race, but may have had its effect"
    for above, path, node in _following(race):
        writes.bar(d, [writes.Bar(path, each, why, spares_keys=False) for each in sorted(writes.possible(node))], above)


def _following(task: Task) -> Iterator[tuple[Task, str, Node]]:
    """What may run because `task` has ended: a later node of a block around it, or a loop or team around it."""
    for below, above in pairwise((task, *task.ancestors())):
        node = above.node
        if below.key in ATTACHMENTS:
            continue
        if isinstance(node, Team) or (isinstance(node, Loop) and int(below.key) + 1 < node.max):
            yield above, above.path, node
        elif isinstance(node, Block):
            for name in reachable(node.dependants, str(below.key)):
                yield above, paths.join(above.path, name), node.nodes[name]


def remember(d: Decision, task: Task) -> None:
    """For the later steps that show only as they run that they write."""
    for above in (task, *task.ancestors()):
        if above.passed_doubt is None:
            d.note(above, "pass_doubt", passed_doubt=task.path)
