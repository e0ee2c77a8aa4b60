"""Which work has an effect outside, and whether that effect stands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import walk
from callsheet.core.task import Task
from callsheet.flow.derived import per_node
from callsheet.flow.nodes import Block, Call, Map, Node, Work
from callsheet.paths import ATTACHMENTS, COMPENSATE


class Bar(NamedTuple):
    """An action that may not write at or below `path` without a person's word."""

    path: str
    action: str
    why: str
    spares_same_inputs: bool = False  # a task that has run before with these inputs
    spares_keys: bool = True  # false if it is another action that may have done the job, which no key would tell


def is_write(task: Task) -> bool:
    node = task.node
    if not isinstance(node, Work):
        return task.supplied and holds_known_write(node)  # a person did its work by hand
    return bool(node.writes or (task.attempts and not task.safe) or (task.read_id and node.writes is None))


def is_safe(task: Task) -> bool:
    """Whether doing it again under the same request id is harmless."""
    if task.supplied or not isinstance(task.node, Work):
        return False  # the service may never have seen that id
    return task.safe if task.attempts else task.node.idempotent


def is_sure_to_be_reached(line: Iterable[Task]) -> bool:
    """Whether nothing can send a run another way at any of these tasks."""
    return all(
        task.parent is None
        or (task.node.when is None and isinstance(task.parent.node, Block | Map) and task.key not in ATTACHMENTS)
        for task in line
    )


def has_result(task: Task) -> bool:
    return task.completed is not None and not task.fell_back


def stands(task: Task) -> bool:
    """Whether it is a write that was done, or may have been, and was not undone."""
    if task.key == COMPENSATE:
        return task.in_doubt  # nobody knows whether its subject still stands
    return (task.in_doubt or task.stood or has_result(task)) and is_write(task) and not task.is_undone


def standing(run: Run, top: Task) -> list[Task]:
    """At or below `top`."""
    return [task for task in (top, *run.below(top)) if stands(task)] if possible(top.node) else []


def perhaps_standing(run: Run, top: Task) -> list[Task]:
    """With the attempts that were cut off before they could say whether they wrote."""
    return [task for task in (top, *run.below(top)) if stands(task) or task.cut_off] if possible(top.node) else []


def actions(node: Work) -> Sequence[str]:
    """What a write does, wherever in the flow it is: by its name, and then by those that it has had."""
    return (node.step.name, *node.step.formerly) if isinstance(node, Call) else (node.resource,)


@per_node
def possible(node: Node) -> frozenset[str]:
    """The actions at or below a node that may turn out to be writes."""
    works = (inner for inner in walk(node) if isinstance(inner, Work) and inner.writes is not False)
    return frozenset(action for work in works for action in actions(work))


@per_node
def holds_known_write(node: Node) -> bool:
    return any(isinstance(inner, Work) and inner.writes for inner in walk(node))


def bar(d: Decision, bars: Iterable[Bar], around: Task | None = None) -> None:
    """They are kept by the root, or by a task that is `around` their paths."""
    keeper = around or d.run.root
    known = {(each.path, each.action, *each[3:]): each for each in (*bars_of(keeper), *bars)}
    if len(known) > len(keeper.bars):
        d.note(keeper, "bar", bars=list(map(list, known.values())))
    if known and not d.run.root.has_bars:
        d.note(d.run.root, "bar", has_bars=True)


def bars_of(keeper: Task) -> list[Bar]:
    return [Bar(*each) for each in keeper.bars]


def named(tasks: list[str]) -> str:
    """For a message."""
    return ", ".join(f"'{path}'" for path in tasks[:5]) + (f" and {len(tasks) - 5:,} more" if len(tasks) > 5 else "")
