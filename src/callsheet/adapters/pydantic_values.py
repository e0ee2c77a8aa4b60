"""What Pydantic's JSON does not give back as it was, such as the class of a tool's result."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import AnyHttpUrl, AnyUrl, BaseModel, HttpUrl, TypeAdapter
from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter

from callsheet.adapters.exact_values import Reader, Unstorable, Writer, attributes_of, set_attribute
from callsheet.errors import Permanent
from callsheet.flow.values import JsonObject

_LEAVES: dict[str, TypeAdapter[Any]] = {
    kind.__name__: TypeAdapter(kind)
    for kind in (date, datetime, time, timedelta, Decimal, UUID, AnyUrl, AnyHttpUrl, HttpUrl)
} | {type(Path()).__name__: TypeAdapter(Path)}


def dump_messages(messages: list[ModelMessage]) -> JsonObject:
    """The framework's own form, which outlasts its upgrades, and what that would lose. Raises Unstorable."""
    text = ModelMessagesTypeAdapter.dump_json(messages, fallback=lambda _: None)
    lost = list(differences(messages, ModelMessagesTypeAdapter.validate_json(text)))
    exact = json.dumps(Writer(_Leaves()).write(lost), default=lambda data: {"bytes": b64encode(data).decode()})
    return {"messages": text.decode()} | ({"exact": exact} if lost else {})


def load_messages(state: JsonObject) -> list[ModelMessage]:
    messages = ModelMessagesTypeAdapter.validate_json(state["messages"])
    exact = json.loads(state.get("exact", "[]"), object_hook=lambda each: b64decode(each["bytes"]))
    try:
        lost = Reader(_Leaves()).read(exact)
    except Unstorable as error:
        fix = "Import its module with the agent's, or start a new run."
        raise Permanent(f"The agent's messages hold a {error.kind}, which is not defined here. {fix}") from None
    for (*path, last), value in lost:
        owner: Any = messages
        for key in path:
            owner = _parts(owner)[key]
        if isinstance(owner, list | dict):
            owner[last] = value
        else:
            set_attribute(owner, last, value)
    return messages


def differences(value: Any, back: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each part of `value` that `back` lacks, with its place. `==` overlooks classes and undeclared attributes."""
    ours, theirs = _parts(value), _parts(back)
    arrange = list if isinstance(value, dict) else set  # the order of attributes means nothing
    if type(value) is not type(back) or arrange(ours) != arrange(theirs):
        yield path, value
    elif ours:
        for key, part in ours.items():
            yield from differences(part, theirs[key], (*path, key))
    elif value != back:
        yield path, value


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return dict(value) | attributes_of(value)
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value)) | attributes_of(value)
    found = attributes_of(value) if isinstance(value, BaseModel) or is_dataclass(type(value)) else {}
    found.pop("__pydantic_fields_set__", None)  # reading sets every field
    return found


class _Leaves:
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return type(obj).__name__, _LEAVES[type(obj).__name__].dump_json(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _LEAVES[data[0]].validate_json(data[1])
