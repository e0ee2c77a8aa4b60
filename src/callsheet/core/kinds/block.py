"""A small DAG. Flows and sub-flows are blocks too."""

from __future__ import annotations

from callsheet.core import scope, validation
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.nodes import Block, FlowBlock
from callsheet.states import PASSED


def enter(d: Decision, task: Task, node: Block) -> None:
    if isinstance(node, FlowBlock) and node.args is not None:
        if node.is_validated:
            validation.settle(d, task, node)
        scope.flow_constants(d.run, task, node)  # a bad input fails the sub-flow before any of it runs
    scope.block_memo(task).unfinished = None
    unfinished = _unfinished(d, task, node)
    for name, needs in node.needs.items():
        if name in unfinished and unfinished.isdisjoint(needs):
            d.offer(d.run.child(task, name))
    _finish_if_done(d, task, node, unfinished)


def child_finished(d: Decision, task: Task, node: Block, child: Task) -> None:
    assert isinstance(child.key, str)
    unfinished = _unfinished(d, task, node)
    if child.state in PASSED:
        unfinished.discard(child.key)
    for name in node.dependants[child.key]:
        if unfinished.isdisjoint(node.needs[name]):
            d.offer(d.run.child(task, name))
    _finish_if_done(d, task, node, unfinished)


def _unfinished(d: Decision, task: Task, node: Block) -> set[str]:
    memo = scope.block_memo(task)
    if memo.unfinished is None:
        children = task.children.values() if task.known else d.run.children(task, node.nodes)
        memo.unfinished = node.nodes.keys() - [child.key for child in children if child.state in PASSED]
    return memo.unfinished


def _finish_if_done(d: Decision, task: Task, node: Block, unfinished: set[str]) -> None:
    if not unfinished:
        d.complete(task, scope.evaluate_inside(d.run, task, node.output))
