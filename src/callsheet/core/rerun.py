"""Running again. One rule: re-run the targets and what depends on them, and keep the rest."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from callsheet.core import family, keys, writes
from callsheet.core.approvals import added_signers
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import walk
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.flow.approval_order import parts
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Block, Loop, Map, Work
from callsheet.flow.teams import Team
from callsheet.flow.values import JsonObject
from callsheet.paths import ATTACHMENTS, COMPENSATE, FALLBACK, REVIEW
from callsheet.states import CANCELLED, CREATED, OPEN, PASSED, SKIPPED, SUCCEEDED

_ROUNDS_KEPT = 8  # each reopening logs them again. Earlier ones are searched for in the log
_CARRIED_OVER = (
    "input",
    "forked_from",
    "unconsumed",
    "undos",
    "usage",
    "used",
    "billed",
    "spent",
    "raised",
    "uncosted",
    "waived",
    "reserved",
    "rates",
    "appetites",
    "epoch",
    "settled",
    "signal",
    "shown",
    "jumped",
    "started_by",
    "shown_before",
    "sent_back",
    "previous",
    "passed_doubt",
    "vouched_at",
    "repeating",
    "signers_added",
    "bars",
    "has_bars",
    "read_id",
    "was_in_doubt",
    "cut_off",
    "stood",
    "done_before",
    "request_id",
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
    # Tasks that would be reset, but have not been reached since they last were. Their writes may still stand.
    unreached: dict[str, Task] = field(default_factory=dict)

    @property
    def afresh(self) -> Mapping[str, Task]:
        return ChainMap(self.reset, self.unreached)

    def add(self, run: Run, target: Task, top: Task) -> None:
        """Resets `target`, and what depends on it below `top`. The caller has loaded `run.below(top)`."""
        self._reset(run, target)
        task = target
        while task is not top and task.parent is not None:
            for dependant in _dependants(run, task, task.parent):
                self._reset(run, dependant)
            below, task = task, task.parent
            if below.key == FALLBACK and task is not top and _must_claim_again(run, task):
                self._reset(run, task)
            if task.path in self.stale:
                return
            self.resumed[task.path] = task
            if below.key != REVIEW:
                self.stale.add(task.path)
                if review := task.children.get(REVIEW):
                    self._reset(run, review)

    def _reset(self, run: Run, top: Task) -> None:
        for task in () if top.path in self.reset else (top, *run.below(top)):
            if task.state != CREATED:
                self.reset[task.path] = task
            elif task.round > 1 and not task.named:
                self.unreached[task.path] = task

    def keeps(self, task: Task) -> bool:
        return task.state in PASSED and not (task.path in self.reset or task.path in self.resumed or task.undone)

    def repeated_effects(self) -> list[Task]:
        """The writes that stand, and that would run again with nothing to keep them from having a second effect."""
        return [task for task in self.afresh.values() if writes.stands(task) and not self._keeps_its_identity(task)]

    def _keeps_its_identity(self, task: Task) -> bool:
        """An idempotent write that is sure to be reached again has its request id, or else waits for a person there."""
        if task.key == COMPENSATE or task.borrowed or not writes.is_safe(task):
            return False
        return self.reaches_again(task)

    def reaches_again(self, task: Task) -> bool:
        afresh = self.afresh
        return writes.is_sure_to_be_reached(each for each in (task, *task.ancestors()) if each.path in afresh)


def revive(d: Decision, top: Task, named: Collection[str], elsewhere: Sequence[family.Write] = ()) -> None:
    """Takes a failed or cancelled subtree back to CREATED, keeping what succeeded and still stands.

    `named` are the writes that a person agrees to repeat, and `elsewhere` those of the run's relatives.
    """
    plan = plan_revival(d.run, top)
    repeats = {task.path: "it was done, and not undone" for task in plan.repeated_effects()}
    again = (*plan.reset.values(), *plan.resumed.values())
    repeats |= {task.path: "it may have had its effect" for task in again if task.in_doubt and writes.stands(task)}
    conflicts = family.repeated(d.run, d.run.root.node, plan.keeps, elsewhere) if elsewhere else []
    family.refuse_unnamed("retry", repeats | family.to_be_named(conflicts), named)
    if top.state in OPEN:
        d.move(top, "cancel")
    reopen(d, plan, named=repeats.keys() & set(named))
    family.note(d, conflicts, set(named))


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


def reopen(d: Decision, plan: Plan, feedback: JsonObject | None = None, named: Collection[str] = ()) -> None:
    """`feedback` maps paths to the comment that each should see."""
    # A compensation that is still owed for the same work keeps its request id.
    undone = {
        path
        for path, task in plan.reset.items()
        if task.is_undone or (task.key == COMPENSATE and task.parent and task.parent.path in plan.reset)
    }
    perhaps_undone = {path for path, task in plan.reset.items() if path not in undone and _may_be_undone(task)}
    writes.bar(d, _bars_for_maps(plan))
    paid_once = sorted(_places_to_redo(plan, [plan.reset[path] for path in undone]))
    for path, task in {**plan.resumed, **plan.reset}.items():
        if task.state in OPEN:
            continue
        facts = carried_over(d.run, task)
        if task.state == SUCCEEDED:
            facts["previous"] = task.output
        keeps_work = path not in plan.reset and task.phase == REVIEW and path not in plan.stale
        if task.is_work:
            facts |= _of_its_effect(d, task, is_undone=path in undone, is_named=path in named, is_kept=keeps_work)
            if path in perhaps_undone:  # under its old request id it could be dropped, and under a new one doubled
                facts.pop("inputs", None)
        if path not in plan.reset and task.fell_back and path not in plan.first_choice:
            facts |= {"phase": FALLBACK, "fell_back": True}
        if keeps_work:
            facts |= {"phase": REVIEW, "output": task.output, "completed": task.completed, "safe": task.safe}
            facts |= {"worked_in": task.round_of_work, "borrowed": task.borrowed}
        if path in undone:
            facts["undos"] = task.undos + 1
        facts |= added_signers.kept(task)
        if task.ballot and (task.state != CANCELLED or task.ballot["signed"] or task.ballot["earlier"]):
            facts["shown_before"] = True  # an answer that is delivered twice must not count in the next round too
        if not task.is_work:
            facts["reentered"] = True
            if task.settled:
                facts["inputs"] = task.inputs
        if comment := (feedback or {}).get(path) or task.feedback:
            facts["feedback"] = comment
        d.move(task, "reopen", round=task.round + 1, **facts)
    for path in sorted(plan.unreached.keys() & set(named)):
        d.note(plan.unreached[path], "repeat", named=True, unbarred=True)
    family.note_repeats(d, paid_once)


def _may_be_undone(task: Task) -> bool:
    """By a compensation around it, whose `result` left it out."""
    node = task.node
    if not isinstance(node, Work) or task.in_doubt or keys.is_keyed(node):
        return False
    return (task.stood or writes.has_result(task)) and any(above.undone for above in task.ancestors())


def _places_to_redo(plan: Plan, undone: list[Task]) -> Iterator[str]:
    """Where tasks with no record of an undone write could do it again, on the approvals that it has spent."""
    done = [task for task in undone if task.key != COMPENSATE and _has_written(task)]
    yield from (task.path for task in done if task.fell_back)  # by their first choice
    actions = {action for task in done if isinstance(task.node, Work) for action in writes.actions(task.node)}
    for task in plan.reset.values() if actions else ():
        parent = task.parent
        if parent and (parent.path in plan.reset or isinstance(parent.node, Map)):
            continue
        if not (task.is_work and task.completed) and actions & writes.possible(task.node):
            yield task.path


def _has_written(task: Task) -> bool:
    return any(writes.is_write(each) and writes.has_result(each) for each in _with_descendants(task))


def _bars_for_maps(plan: Plan) -> Iterator[writes.Bar]:
    """Maps that run again may hold an item in another place, or another map, where it would not have its request id."""
    afresh = plan.afresh
    done = {
        action
        for task in afresh.values()
        if isinstance(task.node, Work) and (writes.stands(task) or task.cut_off) and writes.is_safe(task)
        if any(isinstance(above.node, Map) and above.path in afresh for above in task.ancestors())
        for action in writes.actions(task.node)
    }
    for task in afresh.values() if done else ():
        for action in sorted(done & writes.possible(task.node)) if isinstance(task.node, Map) else ():
            why = f"the items of '{task.path}' have changed, and it may have been done for this one before"
            yield writes.Bar(task.path, action, why, spares_same_inputs=True)


def carried_over(run: Run, task: Task) -> JsonObject:
    """For the run's next event, which reopens the task."""
    only_start = task.started if task.attempts <= 1 and "error" not in task.__dict__ else None
    past = dict([*(task.past_rounds or {}).items(), (str(task.round), [only_start, run.head.seq + 1])][-_ROUNDS_KEPT:])
    return {name: task.__dict__[name] for name in _CARRIED_OVER if name in task.__dict__} | {"past_rounds": past}


def _of_its_effect(d: Decision, task: Task, *, is_undone: bool, is_named: bool, is_kept: bool) -> JsonObject:
    """What the next round must know of a write's past. Forgetting its inputs is what moves the request id on."""
    facts: JsonObject = {} if is_undone or task.inputs is None else {"inputs": task.inputs}
    if is_kept or task.key == COMPENSATE or not (writes.is_write(task) or task.cut_off):
        return facts
    was_done = writes.has_result(task) and writes.is_write(task)
    if is_undone:
        facts |= {"stood": False, "cut_off": None, "named": True}
    elif is_named or (task.named and not task.attempts):
        facts |= {"named": True, "unbarred": is_named}
    if was_done:
        facts |= {"done_before": d.run.head.seq, "stood": not is_undone}
    if not is_undone and not writes.is_safe(task) and (was_done or task.done_before):
        facts.pop("inputs", None)
    if task.in_doubt and not is_undone and writes.is_safe(task):  # naming it lets it try again, and settles nothing
        facts["in_doubt"] = True
    return facts


def _fallback_has_begun(run: Run, task: Task) -> bool:
    """Once some of a fallback's work stands, going back to the first choice would do the job twice."""
    inside = _with_descendants(run.child(task, FALLBACK))
    has_begun = any(
        (each.completed is not None or each.in_doubt or each.stood or each.cut_off) and not each.is_undone
        for each in inside
    )
    return has_begun and not _must_claim_again(run, task)


def _must_claim_again(run: Run, task: Task) -> bool:
    """While its fallback has no write, a key in its first choice is free. Only that step can tell who has used it."""
    first_choice = (task.node, *(node for part in parts(task.node) for node in walk(part)))
    if not any(map(keys.is_keyed, first_choice)):
        return False
    return not writes.perhaps_standing(run, run.child(task, FALLBACK))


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
