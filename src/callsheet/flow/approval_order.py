"""Where a flow's approvals are, and which nodes wait for them."""

from __future__ import annotations

from callsheet.flow.cycles import sort
from callsheet.flow.derived import per_node
from callsheet.flow.nodes import Approval, Block, Branch, Loop, Map, Node, Race, Work
from callsheet.flow.resumable import TURN
from callsheet.flow.teams import Gate, Member, Supervisor, Team


def is_opaque(node: Node) -> bool:
    """Whether a decider, and not the flow, says which of its parts run."""
    turns = node.nodes.get("turn") if isinstance(node, Block) else None
    return isinstance(node, Team) or (turns is not None and TURN in turns.output_schema)


def parts(node: Node) -> list[Node]:
    """The nodes that make up its own work, which leaves out its fallback and compensation."""
    if isinstance(node, Block):
        return list(node.nodes.values())
    if isinstance(node, Map | Loop):
        return [node.do]
    if isinstance(node, Team):
        return [node.decider, *(member.node for member in node.members.values())]
    if isinstance(node, Branch):
        return [case.do for case in node.cases]
    return list(node.entrants) if isinstance(node, Race) else []


@per_node
def holds_approval(node: Node) -> bool:
    """One that guards what comes after the node."""
    if isinstance(node, Approval) or node.review_if is not None or (node.fallback and holds_approval(node.fallback)):
        return True
    if isinstance(node, Supervisor):
        return asks_in_plans(node)
    return not is_opaque(node) and any(map(holds_approval, parts(node)))


@per_node
def asks_anywhere(node: Node) -> bool:
    return holds_approval(node) or any(map(asks_anywhere, filter(None, (*parts(node), node.fallback))))


@per_node
def approvals_before(block: Block) -> dict[str, tuple[str, ...]]:
    """For each of a block's nodes, those that it waits for at any distance and that hold an approval."""
    before: dict[str, tuple[str, ...]] = {}
    for name in sort(block.needs)[0]:
        needs = block.needs[name]
        own = [need for need in needs if holds_approval(block.nodes[need])]
        before[name] = tuple(dict.fromkeys([*own, *(earlier for need in needs for earlier in before[need])]))
    return before


@per_node
def guards_a_write(node: Node) -> bool:
    """Whether some of its own work may write only after an approval that it holds."""
    if isinstance(node, Supervisor):  # whose plans may put any member after any other
        members = [member.node for member in node.members.values()]
        return asks_in_plans(node) and any(map(_may_write, members))
    if is_opaque(node):
        return False
    if isinstance(node, Block) and any(
        earlier and _may_write(node.nodes[name]) for name, earlier in approvals_before(node).items()
    ):
        return True
    return any(guards_a_write(each) for part in parts(node) for each in _with_fallbacks(part))


def _with_fallbacks(node: Node) -> list[Node]:
    return [node, *_with_fallbacks(node.fallback)] if node.fallback else [node]


def asks_in_plans(node: Supervisor) -> bool:
    return any(map(guards_other_calls, node.members.values()))


def guards_other_calls(member: Member) -> bool:
    """A tool's own approval does not."""
    return holds_approval(member.node.nodes["call"] if isinstance(member.node, Gate) else member.node)


def _may_write(node: Node) -> bool:
    is_own = isinstance(node, Work) and node.writes is not False
    return is_own or any(map(_may_write, filter(None, (*parts(node), node.fallback))))
