"""Which approvals a fork may not keep. One covers only calls that have not been made, with the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import pairwise

from callsheet import paths
from callsheet.core import writes
from callsheet.core.rerun import Plan
from callsheet.core.run import Run
from callsheet.core.structure import child_node, walk
from callsheet.core.task import Task
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Approval, Block, Loop, Node, Work
from callsheet.flow.teams import Gate, Team
from callsheet.paths import ATTACHMENTS, REVIEW, Key
from callsheet.states import SUCCEEDED


def spent_approvals(run: Run, plan: Plan, flow: Node, *, is_edited: bool) -> list[tuple[Task, list[str]]]:
    """Each given approval that `plan` keeps, with the paths of the writes after it that `flow` could still do.

    `is_edited` says that the fork has another input, or a flow that does something else.
    """
    may_differ = is_edited or any(task.is_work and task.completed for task in plan.reset.values())

    @cache
    def could_write(task: Task | None, node: Node) -> bool:
        if (task is not None and plan.keeps(task)) or not _may_write(node):
            return False
        if task is not None and isinstance(node, Block) and not (node.fallback or node.compensate):
            return any(could_write(task.children.get(name), inner) for name, inner in node.nodes.items())
        if is_edited or writes.holds_known_write(node):
            return True
        if task is not None and any(map(writes.is_write, (task, *run.below(task)))):
            return True
        # What is left has not said whether it writes. It is a read if it has run without reading its request id.
        return may_differ and not (isinstance(node, Work) and task is not None and task.completed)

    found = []
    for task in run.below(run.root):
        if isinstance(task.node, Approval) and task.state == SUCCEEDED and plan.keeps(task):
            decision = run.output(task)
            if decision["approved"] and decision["by"] and (work := list(_guarded(task, flow, could_write))):
                found.append((task, work))
    return found


def followers(approval: Task) -> Iterator[str]:
    for below, above in pairwise((approval, *approval.ancestors())):
        if below is approval and below.key == REVIEW:
            yield above.path  # which runs again with its review
        elif isinstance(above.node, Block):
            yield from (paths.join(above.path, name) for name in reachable(above.node.dependants, str(below.key)))


def _guarded(approval: Task, flow: Node, could_write: Callable[[Task | None, Node], bool]) -> Iterator[str]:
    steps: list[tuple[Task, Node, Key]] = []
    node = flow
    for above, key in zip(reversed(approval.ancestors()), paths.split(approval.path), strict=True):
        steps.append((above, node, key))
        if (inner := child_node(node, key)) is None:
            return
        node = inner
    # What follows it within a round, as long as every round is sure to ask again.
    covered: set[Node] = set()
    is_certain = isinstance(node, Approval) and node.when is None and any(not each.when for each in node.ladder)
    for above, node, key in reversed(steps):
        if key in ATTACHMENTS:
            is_certain = False
        elif isinstance(node, Block):
            for name in reachable(node.dependants, str(key)):
                covered |= _may_write(node.nodes[name])
                if could_write(above.children.get(name), node.nodes[name]):
                    yield paths.join(above.path, name)
            if isinstance(node, Gate):  # a tool's approval is for that one call
                return
            is_certain = is_certain and node.nodes[str(key)].when is None
        elif isinstance(node, Loop | Team):
            is_asked_anew = is_certain and _may_write(node) <= covered
            if not is_asked_anew and could_write(above, node):
                yield above.path
        else:
            is_certain = False


@lru_cache(maxsize=1024)
def _may_write(node: Node) -> frozenset[Node]:
    return frozenset(inner for inner in walk(node) if isinstance(inner, Work) and inner.writes is not False)
