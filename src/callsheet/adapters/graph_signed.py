"""Holds a call that HumanInTheLoopMiddleware asks about to the arguments that were signed.

The middleware asks about a call as the model wrote it. Its tool reads it later, after other middleware has had its say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_READ
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import interrupt
from pydantic_core import PydanticCustomError, ValidationError, to_json

from callsheet.adapters import graph_tools, graph_watch, model_calls
from callsheet.adapters.arguments import as_given, holds, schema_misfit
from callsheet.adapters.graph_arguments import as_passed, as_read
from callsheet.adapters.graph_nodes import tools_named
from callsheet.adapters.turn import Turn, intercepts
from callsheet.errors import Permanent
from callsheet.flow.values import Json


def calls_in(value: Any) -> list[Any]:
    """Those that an interrupt's value asks about, if it is the middleware's."""
    match value:
        case {"action_requests": [*asked], "review_configs": _}:
            return asked
        case {"type": "tool_approval"}:
            return [value]
    return []


def shown(value: Any) -> Any:
    """An interrupt's value, with each call as its tool will read it."""
    if not (asked := calls_in(value)) or (watch := graph_watch.of_caller()) is None:
        return value
    read = [_as_read(call, watch.nodes_of_caller()) for call in asked]
    return value | {"action_requests": read} if "action_requests" in value else read[0]


def _as_read(call: Any, nodes: Iterable[Any]) -> Any:
    match call:
        case {"name": str(name), "args": dict(said)} if tool := next(tools_named(nodes, name), None):
            with suppress(ValueError):  # which the tool will refuse
                return call | {"args": as_read(tool, said)}
    return call


def _decisions(resumed: Any) -> list[Any]:
    decisions = resumed.get("decisions", [resumed]) if isinstance(resumed, dict) else None
    return decisions if isinstance(decisions, list) else []


def objection(graph: Any, resumed: Any) -> str | None:
    """Levels are tried on an edit as it was typed, so its tool must read it in the same way."""
    graphs = (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True)))
    nodes = [node for each in graphs for node in getattr(each, "nodes", {}).values()]
    for decision in _decisions(resumed):
        match decision:
            case {"type": "edit", "edited_action": {"name": str(name), "args": dict(edit)}}:
                whys = [_misreading(tool, edit) for tool in tools_named(nodes, name)]
                if whys and all(whys):
                    return whys[0]
    return None


def _misreading(tool: BaseTool, edit: dict[str, Any]) -> str | None:
    try:
        read = as_read(tool, edit)
    except ValueError as error:
        return model_calls.misfit(error)
    return None if read == edit else f"The tool would read those arguments as {to_json(read).decode():.500}. Give that."


def sign(asked: Any, as_shown: Any, resumed: Any, given: dict[str, Any]) -> Iterator[tuple[str, Json]]:
    """Each call that an answer lets run, by its id. `given` is the configuration of the node that asks."""
    nodes = watch.nodes_of_caller() if (watch := graph_watch.of_caller()) else []
    answered = zip(calls_in(asked), calls_in(as_shown), _decisions(resumed), strict=False)
    for index, (call, signed, decision) in enumerate(answered):
        match call, decision:
            case {"name": _, "args": _}, {"type": "approve" | "edit"} if id := _id_of(call, given):
                left = decision.get("edited_action", signed)
                kept = {"name": left["name"], "args": left["args"], "graph": graph_tools.graph_at(given)}
                if not any(tools_named(nodes, left["name"])):  # middleware will supply it
                    kept["unread"] = {"call": call, "reviews": asked.get("review_configs", [])[index : index + 1]}
                yield id, as_given(kept)


def _id_of(call: dict[str, Any], given: dict[str, Any]) -> str | None:
    """A batch names no ids, but holds the very arguments of the model's message."""
    if "tool_call_id" in call:
        return str(call["tool_call_id"])
    messages = given[CONFIG_KEY_READ](["messages"], False).get("messages", ())
    made = (each for message in reversed(messages) for each in getattr(message, "tool_calls", ()))
    return next((each["id"] for each in made if each["args"] is call["args"]), None)


def _reviewed(request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
    """A tool that middleware supplies is known only now. If it reads the call otherwise, that is asked about too."""
    id, name = request.tool_call["id"], request.tool_call["name"]
    call = graph_tools.running_call(id)
    unread = call.signed[0].get("unread") if call and call.signed else None
    while unread and request.tool and (read := _misread(request.tool, request.tool_call["args"])) is not None:
        question = unread["call"] | {"tool_call_id": id, "args": read}
        if unread["reviews"]:
            question = {"action_requests": [question], "review_configs": unread["reviews"]}
        [decision] = _decisions(interrupt(question))
        if decision["type"] == "approve":
            break
        if decision["type"] != "edit":
            told = decision.get("message") or f"A person rejected the call of '{name}'."
            status = "error" if decision["type"] == "reject" else "success"
            return ToolMessage(told, name=name, tool_call_id=id, status=status)
        request = request.override(tool_call={**request.tool_call, "args": decision["edited_action"]["args"]})
    return request


def _misread(tool: BaseTool, said: dict[str, Any]) -> Json:
    with suppress(ValueError):  # which the tool will refuse
        if (read := as_read(tool, said)) != said:
            return read
    return None


@intercepts(ToolNode, "_execute_tool_sync")
def _execute(_: Turn, original: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    reviewed = _reviewed(request)
    return reviewed if isinstance(reviewed, ToolMessage) else original(node, reviewed, *rest)


@intercepts(ToolNode, "_execute_tool_async")
async def _aexecute(_: Turn, original: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    reviewed = _reviewed(request)
    return reviewed if isinstance(reviewed, ToolMessage) else await original(node, reviewed, *rest)


@intercepts(BaseTool, "_parse_input")
def _parse_input(_: Turn, original: Callable[..., Any], tool: BaseTool, said: Any, tool_call_id: str | None) -> Any:
    read, call = original(tool, said, tool_call_id), graph_tools.running_call(tool_call_id)
    if call is None or not call.signed or not isinstance(read, dict):
        return read
    gets, settled = as_passed(tool, read, said), as_read(tool, said)
    if not any(_is_as_signed(tool, gets, settled, each) for each in call.signed):
        raise Permanent(
            f"Tool '{tool.name}' would get {gets!r:.200}, which is not what was approved. Have middleware and "
            "validators settle its arguments before the approval."
        )
    if isinstance(tool.args_schema, dict) and (why := schema_misfit(tool.args_schema, gets)):
        fault: Any = {"type": PydanticCustomError("misfit", "{why}", {"why": why}), "loc": ("args",), "input": gets}
        raise ValidationError.from_exception_data(tool.name, [fault])  # which is how a model hears of a bad argument
    return read


def _is_as_signed(tool: BaseTool, gets: Json, settled: Json, signed: Json) -> bool:
    """`gets` may hold more than was shown, but only what is made anew each time, and so is not in `settled`."""
    passed = {key: item for key, item in signed["args"].items() if key in gets}
    return bool(tool.name == signed["name"] and settled == signed["args"] and holds(gets, passed))
