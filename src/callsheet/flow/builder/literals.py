"""Ordinary Python values written in a traced function, as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from callsheet.flow import unset
from callsheet.flow.builder.hints import field_of
from callsheet.flow.builder.misuse import Misuse, no_value_yet
from callsheet.flow.codec import Codec
from callsheet.flow.values import Violation, find_unstorable

REPR_MARK = "<traced flow value "
_QUANTITIES = (Decimal, datetime, date, timedelta)  # a datetime is also a date


def quantity(value: Any) -> str | None:
    """The expression for a value that is stored as text but computed on by value, if this is one."""
    if isinstance(value, Enum):
        return quantity(value.value)
    kind = next((kind for kind in _QUANTITIES if isinstance(value, kind)), None)
    return kind and f"{kind.__name__}({plain(value)!r})"


def plain(value: Any) -> Any:
    """Converts the outermost level only, since the items of a container may be traced."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        return unset.marked({_key(key): item for key, item in value.items()}, unset.keys_of(value))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # a set's order differs between processes, and the flow's hash must not
    if _is_record(value):
        return _fields(value)
    if isinstance(value, Decimal) and not value.is_finite():
        raise Misuse(f"A flow cannot compute with Decimal('{value}'). Use a finite number, or None.")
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
            return _with_quantities(unset.decode(Codec(type(value), type(value).__name__).dump(value)), value)
        except Violation as error:
            raise Misuse(f"{error}.") from None
    return unset.marked(_by_key(value), unset.keys_in(value))


def _with_quantities(stored: Any, value: Any) -> Any:
    """Puts back the Decimals and dates that storing `value` turned into text."""
    if isinstance(value, _QUANTITIES):
        return value if stored == to_jsonable_python(value) else stored  # a field may have a serializer of its own
    if isinstance(stored, list) and isinstance(value, list | tuple) and len(stored) == len(value):
        return list(map(_with_quantities, stored, value))
    if isinstance(stored, dict) and (isinstance(value, Mapping) or _is_record(value)):
        fields = value if isinstance(value, Mapping) else _by_key(value)
        parts = {key: _with_quantities(item, fields.get(key)) for key, item in stored.items()}
        return unset.marked(parts, unset.keys_of(stored))
    return stored


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _by_key(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return {field_of(type(value), name)[0]: item for name, item in value}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
