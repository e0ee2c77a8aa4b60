"""Ordinary Python values written in a traced function, as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from callsheet.flow.builder.hints import field_of
from callsheet.flow.builder.misuse import Misuse, no_value_yet
from callsheet.flow.codec import Codec
from callsheet.flow.values import Violation, decode, find_unstorable

REPR_MARK = "<traced flow value "


def plain(value: Any) -> Any:
    """Converts the outermost level only, since the items of a container may be traced."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        return {_key(key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # a set's order differs between processes, and the flow's hash must not
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return _fields(value)
    if isinstance(value, str) and REPR_MARK in value:
        raise no_value_yet("turned into text by repr() or an f-string", 'Use cs.format("Dear {}", value).')
    if problem := find_unstorable(value, "This value"):
        raise Misuse(f"{problem}.")
    try:
        # An iterator or a function would be consumed or turned into something else.
        if not callable(value) and not hasattr(value, "__next__"):
            return to_jsonable_python(value)
    except (PydanticSerializationError, ValueError):
        pass
    fix = "Call it to use its result." if callable(value) else "Use JSON data; clients come from cs.context().deps."
    raise Misuse(f"A flow cannot store a value of type {type(value).__name__}. {fix}")


def _key(key: object) -> str:
    if isinstance(written := plain(key), str):
        return written
    raise Misuse(f"The dict key {key!r} is not text, which JSON requires.")


def _fields(value: Any) -> Any:
    if REPR_MARK not in repr(value):
        try:
            return decode(Codec(type(value), type(value).__name__).dump(value))
        except Violation as error:
            raise Misuse(f"{error}.") from None
    if isinstance(value, BaseModel):
        return {field_of(type(value), name)[0]: item for name, item in value}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
