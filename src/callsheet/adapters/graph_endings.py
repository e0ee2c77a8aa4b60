"""Notices an agent that ends, hands off or goes on without having heard what its tools have done."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.pregel._loop import PregelLoop
from langgraph.types import Command

from callsheet.adapters import model_calls
from callsheet.adapters.effects import Effects, PartlyDone, Work
from callsheet.adapters.graph_nodes import is_prebuilt, only_reads, tools_named
from callsheet.adapters.graph_tools import Call

HANDED_OFF = "a Command for the parent graph left its result behind"


class Endings:
    """Each graph is known by its loop, and across a pause by that loop's namespace."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._tools: dict[PregelLoop, list[Work]] = {}  # that have finished
        self._unread: dict[PregelLoop, list[tuple[Work, Call]]] = {}  # the calls since its model last replied
        self._unheard: set[PregelLoop] = set()  # those in which a tool has finished since its model gave an answer
        self._earlier: set[str] = set()  # those that were so at a pause, with an effect

    def resume(self, unheard: Iterable[str]) -> None:
        self._earlier = set(unheard)

    def unheard(self) -> list[str]:
        acted = (graph for graph in list(self._unheard) if any(tool.is_effect for tool in self._tools[graph]))
        return sorted(self._earlier.union(_name(graph) for graph in acted if self._effects.is_write()))

    def note_tool(self, graph: PregelLoop, tool: Work, call: Call | None) -> None:
        self._tools.setdefault(graph, []).append(tool)
        self._unheard.add(graph)
        if call:
            self._unread.setdefault(graph, []).append((tool, call))

    def note_reply(self, graph: PregelLoop, node: str, *, is_answer: bool) -> None:
        """Middleware may ask a model of its own, as for a summary, and a tool may too."""
        if node in graph.nodes and (is_prebuilt(graph.nodes[node].bound) or not _is_agent(graph)):
            self._unread.pop(graph, None)
            if is_answer:
                self._unheard.discard(graph)
                self._earlier.discard(_name(graph))

    def require_told(self, graph: PregelLoop, node: str, state: Any, told: Iterable[Any]) -> None:
        """An agent's model is about to be sent `told`, which middleware has made from the messages of `state`."""
        if not (node in graph.nodes and is_prebuilt(graph.nodes[node].bound) and self._effects.is_write()):
            return
        texts = {each.tool_call_id: each.text for each in told if isinstance(each, ToolMessage)}
        for result in takewhile(lambda each: not isinstance(each, AIMessage), reversed(_messages(state))):
            if not isinstance(result, ToolMessage) or result.status == "error":
                continue
            is_read = any(only_reads(tool.metadata or {}) for tool in _tools_of(graph, result))
            if not is_read and not model_calls.conveys(texts.get(result.tool_call_id, result.text), result.text):
                self._effects.halt(
                    f"tool '{result.name}' had finished when middleware replaced its result, which no model had read"
                )

    def end(self, graph: PregelLoop, caller: Work | None, state: Any) -> None:
        if (graph in self._unheard or _name(graph) in self._earlier) and _ends_with_an_excuse(graph, state):
            self.give_up(graph, caller)

    def give_up(self, graph: PregelLoop, caller: Work | None, error: BaseException | None = None) -> None:
        """An agent ends with no reply of its model, so the tool or node that ran it does not hear what it has done."""
        if caller and caller.is_effect and _is_agent(graph):
            for tool in self._tools.get(graph, ()):
                self._effects.discard(tool, model_calls.NO_REPLY)
            if _name(graph) in self._earlier:
                why = f"a tool inside {caller.name} had finished when {model_calls.NO_REPLY}"
                self._effects.doubt(caller, error or PartlyDone(why))

    def hand_off(self, graph: PregelLoop, command: Command[Any]) -> None:
        for tool, call in self._unread.get(graph, ()):
            if not call.is_answered_in(command):
                self._effects.discard(tool, HANDED_OFF)


def _name(graph: PregelLoop) -> str:
    return "|".join(graph.checkpoint_ns)


def _is_agent(graph: PregelLoop) -> bool:
    return any(is_prebuilt(node.bound) for node in graph.nodes.values())


def _messages(state: Any) -> list[Any]:
    messages = state.get("messages") if isinstance(state, dict) else None
    return messages if isinstance(messages, list) else []


def _tools_of(graph: PregelLoop, result: ToolMessage) -> list[Any]:
    return list(tools_named(graph.nodes.values(), result.name or ""))


def _ends_with_an_excuse(graph: PregelLoop, state: Any) -> bool:
    """Whether its last message stands in for an answer. Structured output is one, and so is a direct result."""
    messages = _messages(state)
    if not (messages and isinstance(messages[-1], AIMessage)) or state.get("structured_response") is not None:
        return False
    earlier = dropwhile(lambda each: isinstance(each, AIMessage), reversed(messages))
    results = list(takewhile(lambda each: isinstance(each, ToolMessage), earlier))
    direct = [each.status != "error" and any(tool.return_direct for tool in _tools_of(graph, each)) for each in results]
    return not (direct and all(direct))
