"""Which node stands at each place in a run's tree."""

from __future__ import annotations

from collections.abc import Iterator

from callsheet.flow.approval_order import parts
from callsheet.flow.compiler import output_contract as output_contract
from callsheet.flow.derived import per_node
from callsheet.flow.nodes import Approval, Block, Loop, Map, Node, Sleep, Wait, Work
from callsheet.flow.teams import Team
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW, Key


def child_node(node: Node, key: Key) -> Node | None:
    if isinstance(key, int):
        if isinstance(node, (Map, Loop)):
            return node.do
        if isinstance(node, Team):
            return node.decider
        listed = [] if isinstance(node, Block) else parts(node)
        return listed[key] if key < len(listed) else None
    if key == FALLBACK:
        return node.fallback
    if key == COMPENSATE:
        return node.compensate
    if key == REVIEW:
        return node.review
    if isinstance(node, Block):
        return node.nodes.get(key)
    member = node.member_at(key) if isinstance(node, Team) else None
    return member.node if member else None


def walk(node: Node) -> Iterator[Node]:
    """The node and all that can run below it."""
    yield node
    for child in (*parts(node), *attachments(node)):
        yield from walk(child)


def attachments(node: Node) -> list[Node]:
    return [each for each in (node.fallback, node.review, node.compensate) if each is not None]


@per_node
def may_compensate(node: Node) -> bool:
    return any(inner.compensate for inner in walk(node))


@per_node
def holds_map(node: Node) -> bool:
    return any(isinstance(inner, Map) for inner in walk(node))


@per_node
def has_queues(node: Node) -> bool:
    return any(isinstance(inner, Work) and inner.queue is not None for inner in walk(node))


@per_node
def may_wait(node: Node) -> bool:
    """Whether its run is likely to leave memory in the middle of it."""
    return any(isinstance(inner, Approval | Wait | Sleep) or inner.on_failure == "human" for inner in walk(node))
