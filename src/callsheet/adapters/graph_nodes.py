"""Tells the nodes and tools that may have an effect from those that only read, or only hold other work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

_PREBUILT_AGENTS = ("langgraph.prebuilt.chat_agent_executor", "langchain.agents.factory")


def runs_own_code(graph: Any, place: str) -> bool:
    """False for a node that says that it has no effect, or that only runs a subgraph, tools or a prebuilt's model."""
    for part in place.split("|"):
        if not isinstance(graph, CompiledStateGraph) or (node := graph.nodes.get(part.partition(":")[0])) is None:
            return True
        if (node.metadata or {}).get("writes") is False:
            return False
        graph = node.bound
    return is_own_code(node)


def is_own_code(node: Any) -> bool:
    runs = node.bound
    only_holds = is_prebuilt(runs) or isinstance(runs, CompiledStateGraph) or type(runs) is ToolNode
    return not only_holds and (node.metadata or {}).get("writes") is not False


def is_prebuilt(node: Any) -> bool:
    return getattr(getattr(node, "afunc", None), "__module__", None) in _PREBUILT_AGENTS


def only_reads(metadata: dict[str, Any]) -> bool:
    """`metadata` is a tool's."""
    hints = metadata.get("mcp", {}).get("tool", {}).get("annotations") or metadata
    return True in (hints.get("readOnlyHint"), hints.get("read_only_hint"))


def tools_named(nodes: Iterable[Any], name: str) -> Iterator[BaseTool]:
    for node in nodes:
        if isinstance(node.bound, ToolNode) and (tool := node.bound.tools_by_name.get(name)):
            yield tool
