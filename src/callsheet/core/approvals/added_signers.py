"""Whoever was added to an approval must sign whenever it is put again, or that would be a way round them.

Its own task remembers them for its later rounds. The root does for wherever else it may be put: in a loop's next round,
at another index of a map, under another name, and in the rest of the run's family.
"""

from __future__ import annotations

from collections.abc import Iterable

from callsheet.core import provenance
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval, Map
from callsheet.flow.values import JsonObject, comparable, digest, encode


def by_level(task: Task) -> dict[str, JsonObject]:
    """In this round or an earlier one."""
    return (task.added_signers or {}) | (Ballot.of(task).added_by_level() if task.ballot else {})


def kept(task: Task) -> JsonObject:
    return {"added_signers": added} if (added := by_level(task)) else {}


def remember(d: Decision, task: Task) -> None:
    """After an answer that may have added or replaced one."""
    if not (levels := by_level(task)):
        return
    own = _identity(d.run, task)
    others = []
    for each in d.run.root.signers_added:
        if any(each[key] != own[key] for key in ("place", "items", "ladder")):
            others.append(each)
        else:
            levels = each["levels"] | levels
    d.note(d.run.root, "signers", signers_added=[*others, own | {"levels": levels}])


def take_over(d: Decision, from_family: Iterable[JsonObject]) -> None:
    known = d.run.root.signers_added
    if fresh := list({encode(each): each for each in from_family if each not in known}.values()):
        d.note(d.run.root, "signers", signers_added=[*known, *fresh])


def due_at(run: Run, task: Task, level: int, signed: list[str]) -> JsonObject:
    """For a level that opens. If the levels have changed, each signs at the first."""
    due: JsonObject = {}
    if remembered := run.root.signers_added:
        own = _identity(run, task)
        places = {provenance.name_of(each) for each in provenance.within(provenance.place_of(run.root))}
        for each in remembered:
            is_here = each["place"] == own["place"] or each["place"] not in places
            if is_here and (each["items"] == own["items"] or each["shown"] == own["shown"]):
                if each["ladder"] == own["ladder"]:
                    due |= each["levels"].get(str(level), {})
                else:
                    due |= {name: at for added in each["levels"].values() for name, at in added.items()}
    own_round: JsonObject = (task.added_signers or {}).get(str(level), {})
    return {name: at for name, at in due.items() if name not in signed} | own_round


def _identity(run: Run, task: Task) -> JsonObject:
    assert isinstance(task.node, Approval)
    line = (each for each in (task, *task.ancestors()) if each.parent and isinstance(each.parent.node, Map))
    ladder = [[each and each.source for each in (level.approvers, level.when)] for level in task.node.ladder]
    return {
        "place": provenance.name_of(provenance.place_of(task)),
        "items": [each.key for each in line],
        "shown": digest(comparable(encode(run.read(task.shown))).encode()),
        "ladder": digest(encode(ladder)),
    }
