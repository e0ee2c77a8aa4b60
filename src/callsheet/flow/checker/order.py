"""Works out which nodes of each block need which, and refuses cycles."""

from __future__ import annotations

from collections.abc import Set

from callsheet.errors import did_you_mean
from callsheet.flow.checker.draft import Draft
from callsheet.flow.cycles import sort, spell_cycle
from callsheet.flow.faults import Source


def link(node: Draft, source: Source, visible: Set[str] = frozenset()) -> None:
    """Fills in `needs` and `order` for every block. `visible` holds the nodes that `after` may name."""
    for earlier in node.after:
        name = str(earlier.path[0])
        if name not in visible:
            node.misreads = True
            hint = did_you_mean(name, visible) or " Name a node in this block, or in one around it."
            source.report(earlier.where, f"there is no node named '{name}'.{hint}")
    members = node.members
    inside = visible | members.keys() if members else visible
    for place, child in node.children.items():
        link(child, source, inside if place[0] == "nodes" else visible)
    if node.kind == "nodes":
        edges = {
            name: {str(read.path[0]): read.where for read in child.free_reads() if read.path[0] in members}
            for name, child in members.items()
        }
        node.spec["needs"] = {name: sorted(needs) for name, needs in edges.items()}
        node.order, cycles = sort(edges)
        for cycle in cycles:
            source.report(edges[cycle[0]][(cycle * 2)[1]], _describe(cycle))


def _describe(cycle: list[str]) -> str:
    if len(cycle) == 1:
        return (
            f"'{cycle[0]}' needs itself, which is a cycle. "
            "Its own output is 'result' in until, review_if and compensate, and its last round is 'previous'."
        )
    return f"these nodes need each other in a cycle: {spell_cycle(cycle)}. Remove a link, or use a loop."
