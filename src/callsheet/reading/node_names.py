"""The node that a task is an instance of, and the nodes that a flow has."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from callsheet import paths
from callsheet.core.structure import child_node
from callsheet.flow.approval_order import parts
from callsheet.flow.nodes import Block, Branch, Node, Race
from callsheet.flow.teams import Team
from callsheet.paths import Key


@lru_cache(maxsize=8192)
def node_at(root: Node, path: str) -> tuple[str, Node]:
    """Its name is the path with `*` for each item, round or call: `findings[*].search`, `draft.lookup:*`."""
    if not path:
        return "", root
    above = paths.parent(path)
    name, parent = node_at(root, above)
    (key,) = paths.split(path[len(above) :])
    node = child_node(parent, key)
    assert node is not None, path
    return _name_below(name, parent, key), node


def names_in(node: Node, name: str = "") -> Iterator[str]:
    """Of the node and all that can run below it."""
    yield name
    keys: list[Key]
    if isinstance(node, Team):
        keys = [0, *(f"{member}:*" for member in node.members)]
    else:
        keys = [*node.nodes] if isinstance(node, Block) else [*range(len(parts(node)))]
    for key in (*keys, *paths.ATTACHMENTS):
        if (child := child_node(node, key)) is not None:
            yield from names_in(child, _name_below(name, node, key))


def _name_below(name: str, parent: Node, key: Key) -> str:
    if isinstance(key, int):
        return f"{name}[{key if isinstance(parent, Branch | Race) else '*'}]"
    member, is_call, _ = key.partition(":")
    return paths.join(name, f"{member}:*" if is_call else key)
