"""Which approvals a fork may not keep. One that is given lets the unsafe work after it be done once, in its own run."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from callsheet.core import paths
from callsheet.core.paths import ATTACHMENTS, Key
from callsheet.core.rerun import Plan
from callsheet.core.run import Run
from callsheet.core.states import PASSED, SUCCEEDED
from callsheet.core.structure import child_node, walk
from callsheet.core.task import Task
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Approval, Block, Loop, Node, Work
from callsheet.flow.teams import Gate, Team


def is_kept(task: Task, plan: Plan) -> bool:
    return task.state in PASSED and not (task.path in plan.reset or task.path in plan.resumed or task.undone)


def spent_approvals(run: Run, plan: Plan, flow: Node) -> list[tuple[Task, str]]:
    """Each given approval that `plan` keeps, with the path of unsafe work after it that `flow` could still run."""
    found = []
    for task in run.below(run.root):
        if isinstance(task.node, Approval) and task.state == SUCCEEDED and is_kept(task, plan):
            decision = run.output(task)
            if decision["approved"] and decision["by"] and (work := next(_guarded(task, plan, flow), None)):
                found.append((task, work))
    return found


def _guarded(approval: Task, plan: Plan, flow: Node) -> Iterator[str]:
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
                covered |= _unsafe(node.nodes[name])
                if _could_run_unsafe(above.children.get(name), node.nodes[name], plan):
                    yield paths.join(above.path, name)
            if isinstance(node, Gate):  # a tool's approval is for that one call
                return
            is_certain = is_certain and node.nodes[str(key)].when is None
        elif isinstance(node, Loop | Team):
            is_asked_anew = is_certain and _unsafe(node) <= covered
            if not is_asked_anew and _could_run_unsafe(above, node, plan):
                yield above.path
        else:
            is_certain = False


def _could_run_unsafe(task: Task | None, node: Node, plan: Plan) -> bool:
    if task is not None and is_kept(task, plan):
        return False
    if task is None or not isinstance(node, Block) or node.fallback or node.compensate:
        return bool(_unsafe(node))
    return any(_could_run_unsafe(task.children.get(name), inner, plan) for name, inner in node.nodes.items())


@lru_cache(maxsize=1024)
def _unsafe(node: Node) -> frozenset[Node]:
    return frozenset(inner for inner in walk(node) if isinstance(inner, Work) and not inner.idempotent)
