"""What a subgraph or a task was given, without the parts that differ each time its caller is run."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.channels import BaseChannel, UntrackedValue
from langgraph.prebuilt import ToolRuntime
from langgraph.pregel._loop import PregelLoop
from langgraph.runtime import Runtime
from pydantic import BaseModel

from callsheet.flow.values import digest

_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}", re.IGNORECASE)
_COLLECTIONS = (Mapping, list, tuple, deque, set, frozenset)
_SAID = ("type", "name", "content", "additional_kwargs", "artifact")


def fingerprint(given: Any, callers: Iterable[PregelLoop]) -> str:
    """The untracked and managed keys of the `callers`' state are left out, since an approval resets them."""
    specs = [each for loop in callers for each in loop.specs.items()]
    unstored = {key for key, spec in specs if isinstance(spec, UntrackedValue) or not isinstance(spec, BaseChannel)}

    def spell(value: Any, within: tuple[int, ...]) -> str:
        if id(value) in within:
            return "..."
        within, parts = (*within, id(value)), _parts(value)
        if isinstance(parts, Mapping):
            parts = {spell(pair, within) for pair in parts.items() if pair[0] not in unstored}
        if isinstance(parts, _COLLECTIONS):
            items = [spell(item, within) for item in parts]
            return digest(repr(sorted(items) if isinstance(parts, set | frozenset) else items).encode())
        return hex(parts) if type(parts) is int else repr(parts)  # repr refuses a long number

    return digest(spell(given, ()).encode())


def _parts(value: Any) -> Any:
    match value:
        case BaseMessage():
            calls = [(call["name"], call["args"]) for call in getattr(value, "tool_calls", ())]
            return [*(getattr(value, name, None) for name in _SAID), calls]
        case Runnable() | Runtime() | ToolRuntime() | {"configurable": _}:
            return type(value).__name__, getattr(value, "name", None)
        case {"role": _, "content": _} | {"type": "text" | "image" | "audio" | "video" | "file", "id": str()}:
            is_made_up = "role" in value or value["id"].startswith("lc_")  # a message, or a block of one
            return {key: item for key, item in value.items() if key != "id" or not is_made_up}
        case BaseModel():
            made = {name for name, each in type(value).model_fields.items() if each.default_factory}
            made -= value.model_fields_set
            return {name: item for name, item in value if name not in made or _has_parts(item)}
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in fields(value)}
    if value is None or isinstance(value, (*_COLLECTIONS, str, bytes, int, float, Enum)):
        return value
    if hasattr(value, "get_secret_value"):  # of which not even a digest is stored
        return None
    # A plain object may be a record, or a client whose insides change as it is used.
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    public = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    held = {name: item for name, item in public.items() if _has_parts(item) or not hasattr(item, "__dict__")}
    return _ADDRESS.sub("", repr(value)), held


def _has_parts(value: Any) -> bool:
    return isinstance(value, (*_COLLECTIONS, BaseModel, Enum)) or is_dataclass(value)
