"""How a LangChain tool reads a call's arguments, leaving out those that are injected and that no model gives."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt.tool_node import _get_all_injected_args
from pydantic import BaseModel, create_model, v1

from callsheet.adapters.arguments import as_given
from callsheet.flow.readings import steady
from callsheet.flow.values import Json


def as_read(tool: BaseTool, said: dict[str, Any]) -> Json:
    """Without what default factories make anew each time. Raises ValueError if the tool would refuse them."""
    said = _own(tool, said)
    first, again = (as_passed(tool, _validated(tool, said), said) for _ in range(2))
    settled = steady(first, again)
    return {key: settled.get(key, item) for key, item in first.items() if key in settled or key in said}


def as_passed(tool: BaseTool, read: dict[str, Any], said: Json) -> Json:
    """The keywords of the tool's function, under the names that a model gives them."""
    schema, own = tool.args_schema, _own(tool, read)
    if isinstance(schema, type) and issubclass(schema, v1.BaseModel):
        return as_given(schema.construct(**own).dict(by_alias=True, include=set(own)), said)
    fields = getattr(schema, "model_fields", {})
    aliases = {name: each.validation_alias for name, each in fields.items() if isinstance(each.validation_alias, str)}
    return as_given({aliases.get(key, key): item for key, item in own.items()}, said)


def _validated(tool: BaseTool, said: dict[str, Any]) -> dict[str, Any]:
    schema: Any = tool.args_schema
    if schema is None or isinstance(schema, dict):
        return said
    blanks: Any = dict.fromkeys(_injected(tool) & get_fields(schema).keys(), (Any, None))
    if not issubclass(schema, BaseModel):
        return dict(v1.create_model(schema.__name__, __base__=schema, **blanks).parse_obj(said))
    model = create_model(schema.__name__, __base__=schema, **blanks) if blanks else schema
    try:
        read = model.model_validate(said)
    except (AttributeError, LookupError, TypeError, ValueError):
        if not blanks:
            raise
        bare: Any = tool.tool_call_schema  # which lacks the validators, since one may need what is injected
        read = bare.model_validate(said)
    return {**dict(read), **{name: getattr(read, name) for name in type(read).model_computed_fields}}


def _own(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    injected = _injected(tool)
    return {key: item for key, item in arguments.items() if key not in injected}


def _injected(tool: BaseTool) -> set[str]:
    return {*_get_all_injected_args(tool).all_injected_keys, *tool._injected_args_keys}
