"""Holds a call that HumanInTheLoopMiddleware asks about to the arguments that were signed.

The middleware asks about a call as the model wrote it. Its tool reads it later, after other middleware has had its say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_READ
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel
from pydantic_core import PydanticCustomError, ValidationError, to_json

from callsheet.adapters import graph_tools, graph_watch, model_calls
from callsheet.adapters.arguments import as_given, as_read, holds, schema_misfit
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
        case {"name": str(name), "args": dict(said)} if model := next(_models(nodes, name), None):
            with suppress(ValueError):  # which the tool will refuse
                return call | {"args": as_read(model.model_validate(said), said)}
    return call


def _models(nodes: Iterable[Any], name: str) -> Iterator[type[BaseModel]]:
    for node in nodes:
        if isinstance(node.bound, ToolNode) and (tool := node.bound.tools_by_name.get(name)):
            whole: Any = tool.args_schema
            own: Any = tool.tool_call_schema  # which lacks injected arguments, and validators
            if isinstance(whole, type) and issubclass(whole, BaseModel):
                yield whole if whole.model_fields.keys() == own.model_fields.keys() else own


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
                whys = [_misreading(model, edit) for model in _models(nodes, name)]
                if whys and all(whys):
                    return whys[0]
    return None


def _misreading(model: type[BaseModel], edit: dict[str, Any]) -> str | None:
    try:
        read = as_read(model.model_validate(edit), edit)
    except ValueError as error:
        return model_calls.misfit(error)
    return None if read == edit else f"The tool would read those arguments as {to_json(read).decode():.500}. Give that."


def sign(asked: Any, as_shown: Any, resumed: Any, given: dict[str, Any]) -> Iterator[tuple[str, Json]]:
    """Each call that an answer lets run, by its id. `given` is the configuration of the node that asks."""
    for call, signed, decision in zip(calls_in(asked), calls_in(as_shown), _decisions(resumed), strict=False):
        match call, decision:
            case {"name": _, "args": _}, {"type": "approve" | "edit"} if id := _id_of(call, given):
                left = decision.get("edited_action", signed)
                yield id, as_given({"name": left["name"], "args": left["args"]})


def _id_of(call: dict[str, Any], given: dict[str, Any]) -> str | None:
    """A batch names no ids, but holds the very arguments of the model's message."""
    if "tool_call_id" in call:
        return str(call["tool_call_id"])
    messages = given[CONFIG_KEY_READ](["messages"], False).get("messages", ())
    made = (each for message in reversed(messages) for each in getattr(message, "tool_calls", ()))
    return next((each["id"] for each in made if each["args"] is call["args"]), None)


@intercepts(BaseTool, "_parse_input")
def _parse_input(_: Turn, original: Callable[..., Any], tool: BaseTool, said: Any, tool_call_id: str | None) -> Any:
    read, call = original(tool, said, tool_call_id), graph_tools.running_call(tool_call_id)
    if call is None or call.signed is None or not isinstance(read, dict):
        return read
    signed, schema = call.signed["args"], tool.args_schema
    if isinstance(schema, dict) and (why := schema_misfit(schema, signed)):
        fault: Any = {"type": PydanticCustomError("misfit", "{why}", {"why": why}), "loc": ("args",), "input": signed}
        raise ValidationError.from_exception_data(tool.name, [fault])  # which is how a model hears of a bad argument
    declared = tool.args.keys()
    own = {key: item for key, item in read.items() if key in declared or key in signed}
    fields = getattr(schema, "model_fields", {})
    aliases = {name: each.validation_alias for name, each in fields.items() if isinstance(each.validation_alias, str)}
    gets = as_given({aliases.get(key, key): item for key, item in own.items()}, signed)
    added = {aliases.get(key, key) for key in said.keys() & declared} - signed.keys()
    passed = signed if isinstance(schema, dict) else {key: item for key, item in signed.items() if key in gets}
    if tool.name != call.signed["name"] or added or not holds(gets, passed):
        raise Permanent(
            f"Tool '{tool.name}' would get {gets!r:.200}, which is not what was approved. Have middleware and "
            "validators settle its arguments before the approval."
        )
    return read
