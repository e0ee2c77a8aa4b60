"""A new run that inherits what another has done, up to a point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import filterfalse, pairwise

from callsheet import paths
from callsheet.core import differences, doubt, family, keys, rerun, writes
from callsheet.core.approvals import added_signers, records
from callsheet.core.approvals.spent import followers, spent_approvals
from callsheet.core.commands import request_id
from callsheet.core.compensation import is_owed
from callsheet.core.decision import Decision
from callsheet.core.inputs import Heirloom
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import Approval, FlowBlock, Map, Node
from callsheet.flow.values import Json
from callsheet.paths import COMPENSATE, FALLBACK
from callsheet.states import CREATED, OPEN, PASSED, SKIPPED, SUCCEEDED

_KEPT_FACTS = (
    "safe",
    "attempts",
    "in_doubt",
    "read_id",
    "stood",
    "completed",
    "fell_back",
    "undone_apart",
    "supplied",
    "edited",
    "jumped",
    "hides",
    "unanswered",
)


@dataclass
class Inheritance:
    """`again` maps what the parent had reached, and the fork runs anew, to why. So does `repeats`, for the writes
    that could be done twice. `lent` is the parent's work that the fork relies on and a compensation covers, and
    `undoable` the tasks whose compensations those are.
    """

    heirlooms: list[Heirloom] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    again: dict[str, str] = field(default_factory=dict)
    repeats: dict[str, str] = field(default_factory=dict)
    conflicts: list[family.Write] = field(default_factory=list)
    approved_again: list[str] = field(default_factory=list)
    lent: list[str] = field(default_factory=list)
    undoable: list[str] = field(default_factory=list)


def plan_fork(
    parent: Run,
    twin: Callable[[], Run],
    start: Task,
    flow: FlowBlock,
    input: Json,
    elsewhere: Sequence[family.Write],
    *,
    replaces: bool,
) -> Inheritance:
    """`twin` loads a second copy of `parent`, in which expressions are tried on the new input.

    `elsewhere` are the writes of the parent's own relatives. If the fork `replaces` it, the parent does no more.
    """
    nodes = differences.counterparts(parent, flow)
    spoilt = differences.spoilt_tasks(parent, twin, flow, nodes, input)
    causes = {start.path: "it is where the fork starts"} | spoilt
    for below, above in pairwise((start, *start.ancestors())):
        if above.fell_back and below.key not in paths.ATTACHMENTS:
            causes[above.path] = "the fork starts in what its fallback replaced"
    again = (task for task in parent.below(parent.root) if task.asked_again is not None)
    causes |= {task.path: "it was asked again, and not given" for task in again}
    plan = rerun.plan_revival(parent, parent.root)
    for path in causes:
        plan.add(parent, parent.at(path), parent.root)
    is_edited = (
        bool(spoilt) or not differences.does_the_same(flow, parent.root.node) or input != parent.read(parent.root.input)
    )
    result = Inheritance(approved_again=_ask_again(parent, plan, flow, causes, is_edited=is_edited))
    _take_over(parent, plan, result, replaces=replaces)
    own = family.writes_of(parent, with_borrowed=True, goes_on=not replaces)

    def keeps_its_place(write: family.Write) -> bool:
        """For an attempt that has yet to report, whose request id the fork then has in the same place."""
        if write.is_sure or not write.is_done or nodes.get(task := parent.at(write.task)) is None:
            return False
        maps = (above.path for above in task.ancestors() if isinstance(above.node, Map) and above.path in plan.reset)
        return all(path == start.path and path not in spoilt for path in maps)

    result.conflicts = family.repeated(parent, flow, plan.keeps, (*elsewhere, *filterfalse(keeps_its_place, own)))
    kept_bars = (bar for bar in writes.bars_of(parent.root) if bar.path and bar.path not in plan.reset)
    result.conflicts += (
        family.Write(bar.path, frozenset({bar.action}), bar.why, False, within=bar.path) for bar in kept_bars
    )
    result.repeats = family.to_be_named(result.conflicts)
    _hand_down(parent, plan, result, nodes, causes, elsewhere)
    return result


def _hand_down(
    parent: Run,
    plan: rerun.Plan,
    result: Inheritance,
    nodes: dict[Task, Node | None],
    causes: dict[str, str],
    elsewhere: Sequence[family.Write],
) -> None:
    # One that the parent has yet to reach may hold what it has from an earlier round, or from its own parent.
    tasks = [each for each in nodes if each.parent and each.key != COMPENSATE and (each.state != CREATED or vars(each))]
    refs = {ref for task in tasks for ref in (task.output, task.error, task.shown, task.settled) if ref}
    stored = parent.history.payloads(parent.id, refs)
    shared = {write.task for write in elsewhere}  # a third run has its own request ids, which the parent's do not stop
    for task in tasks:
        if nodes.get(task) is None:
            if task.path in result.repeats:
                result.again[task.path] = "it is gone from the flow, but another node makes the same call"
            continue
        facts = added_signers.kept(task)
        # A doubt is handed down with the container that went on without it.
        is_passed_over = task.in_doubt and any(map(plan.keeps, task.ancestors()))
        if is_kept := plan.keeps(task) or is_passed_over:
            # `borrowed`: the work is the parent's, and a fork never undoes it.
            facts |= {"borrowed": True} | {name: task.__dict__[name] for name in _KEPT_FACTS if name in task.__dict__}
            if inputs := family.inputs_of(task):
                facts["borrowed_inputs"] = inputs
            result.kept.append(task.path)
        elif task.path in plan.reset or task.path in plan.resumed or task.state == CREATED:
            if task.state != CREATED:
                result.again[task.path] = causes.get(task.path) or _why(task, plan)
            starts_afresh = any(each.path in plan.reset for each in (task, *task.ancestors()))
            if task.fell_back and not starts_afresh and task.path not in plan.first_choice:
                facts |= {"phase": FALLBACK, "fell_back": True}
            if (
                family.is_unreported(parent, task)
                and task.path not in result.repeats
                and shared.isdisjoint(each.path for each in (task, *task.ancestors()))
            ):
                # It may turn out to be a write, which is safe to repeat under the same request id.
                id = task.request_id or request_id(parent.head.span_id, parent.id, task.path, task.epoch)
                facts |= {"cut_off": -1, "inputs": task.inputs, "request_id": id}
        if not task.is_work:
            facts["reentered"] = True
        data = {name: stored[ref] for name in ("output", "error", "shown") if is_kept and (ref := getattr(task, name))}
        if task.settled and ("request_id" in facts or not task.is_work):
            facts["inputs"] = task.inputs
            data["settled"] = stored[task.settled]
        signal = (task.signal[0], parent.encode(parent.read(task.signal[1]))) if task.signal else None
        if facts or signal:
            state = CREATED if not is_kept else task.state if task.state in PASSED else SKIPPED
            result.heirlooms.append(Heirloom(task.path, state, facts, data, signal, _level(task, state)))
    # A fork holds what it has inherited even inside containers that it has yet to reach.
    unreached = {above.path: above for task in tasks for above in task.ancestors() if above.state == CREATED}
    for path, task in unreached.items():
        if task.parent and nodes.get(task) is not None and not task.is_work:
            result.heirlooms.append(Heirloom(path, CREATED, {"reentered": True}, {}, None, None))


def _ask_again(parent: Run, plan: rerun.Plan, flow: Node, causes: dict[str, str], *, is_edited: bool) -> list[str]:
    """Adds spent approvals to the plan. Gives the writes whose approvals are kept, and asked when they are reached."""
    in_place, writes_ahead = set[str](), list[str]()
    # Asking again reruns more, which other approvals may guard.
    while spent := [
        each for each in spent_approvals(parent, plan, flow, is_edited=is_edited) if each[0].path not in in_place
    ]:
        is_in_the_way = cache(lambda path: any(plan.keeps(each) for each in writes.standing(parent, parent.at(path))))
        for task, ahead in spent:
            # Its edit was checked against the writes and inputs that there were then.
            may_stay = not (is_edited and task.edited) and not any(paths.is_below(task.path, path) for path in ahead)
            if may_stay and any(map(is_in_the_way, followers(task))):
                in_place.add(task.path)  # running all that follows it again would repeat that write
                writes_ahead += ahead
            else:
                causes[task.path] = f"the fork could do a write after it, in '{ahead[0]}'"
                plan.add(parent, task, parent.root)
    return writes_ahead


def _take_over(parent: Run, plan: rerun.Plan, result: Inheritance, *, replaces: bool) -> None:
    """Refuses a fork whose parent could go on to undo some of what it keeps."""
    undoers: dict[Task, None] = {}
    for task in parent.below(parent.root):
        is_work_done = writes.stands(task) or (task.node.compensate is not None and task.completed is not None)
        if is_work_done and plan.keeps(task) and not task.borrowed and (covering := keys.undoers_of(parent, task)):
            result.lent.append(task.path)
            undoers |= dict.fromkeys(covering)
    for undoer in undoers:
        subject = undoer.parent
        assert subject is not None
        if undoer.state in OPEN:
            raise Refused(f"Run {parent.id} is undoing '{subject.path}', which the fork would keep. Let it end first.")
        if parent.root.state in OPEN and is_owed(parent, subject) and not replaces:
            raise Refused(
                f"Run {parent.id} has not ended, and could still undo '{subject.path}', which the fork would keep. "
                "Let it end first, or have the fork end it, with `replace` or --replace."
            )
        result.undoable.append(subject.path)


def inherit(d: Decision, heirlooms: Iterable[Heirloom]) -> None:
    run = d.run
    for heirloom in heirlooms:
        task = run.at(heirloom.task)
        facts = heirloom.facts | {name: run.keep(data) for name, data in heirloom.data.items()}
        if heirloom.signal:
            facts["signal"] = [heirloom.signal[0], run.keep(heirloom.signal[1])]
        if heirloom.state == CREATED:
            d.note(task, "inherit", **facts)
        else:
            d.move(task, "skip" if heirloom.state == SKIPPED else "inherit", **facts)
        if task.in_doubt and task.state == SKIPPED:
            doubt.remember(d, task)
        if task.hides:
            doubt.bar_what_follows(d, task)
        if heirloom.level is not None:
            records.audit(d, task, "inherit", heirloom.level)


def _level(task: Task, state: str) -> int | None:
    if state != SUCCEEDED or not isinstance(task.node, Approval):
        return None
    return int(task.ballot["level"]) if task.ballot else 0


def _why(task: Task, plan: rerun.Plan) -> str:
    if task.undone:
        return "it was undone"
    if task.state not in PASSED:
        return f"it is {task.state}"
    return "it depends on what runs again" if task.path in plan.reset else "part of it runs again"
