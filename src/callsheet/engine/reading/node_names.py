"""The node that a task is an instance of."""

from __future__ import annotations

from functools import lru_cache

from callsheet.core import paths
from callsheet.core.structure import child_node
from callsheet.flow.nodes import Branch, Node, Race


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
    if isinstance(key, int):
        return f"{name}[{key if isinstance(parent, Branch | Race) else '*'}]", node
    member, is_call, _ = key.partition(":")
    return paths.join(name, f"{member}:*" if is_call else key), node
