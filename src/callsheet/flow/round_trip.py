"""Compares a value with what its JSON reads back as, for the losses that its type alone does not show."""

from __future__ import annotations

import dataclasses
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from callsheet.flow.values import Violation, is_record

_SCALARS = (type(None), bool, int, float, str)


def is_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # as from an array in a field
        return False


def refuse_losses(given: Any, back: Any, name: str, *, exact: bool = False) -> None:
    """Raises Violation if a class or an entry is lost, or with `exact`, a value. Any promises only the JSON form."""
    if exact and type(given) is type(back) and not is_record(back):
        is_container = isinstance(back, Mapping | list | tuple | deque)
        if len(given) != len(back) if is_container else not is_equal(given, back):
            raise Violation(
                f"{name} would not come back as it is, since a serializer changes it. "
                "Remove the serializer, and format or mask the value in the step that shows it"
            )
    if is_record(back):
        if type(given) is not type(back) and not _is_trimmed(type(given), type(back)):
            was, now = type(given).__name__, type(back).__name__
            fix = f"Name {was} in the type, as in {now} | {was}" if isinstance(given, type(back)) else f"Return a {now}"
            raise Violation(f"{name} is a {was}, which would come back as a {now}. {fix}")
        _refuse_private_state(given, back, name)
        declared = getattr(back, "__pydantic_fields__", {})
        stored = (key for key in _fields(type(back)) if not getattr(declared.get(key), "exclude", False))
        inside = [(f"{name}.{key}", getattr(given, key, None), getattr(back, key, None)) for key in stored]
    elif isinstance(given, Mapping) and isinstance(back, Mapping):
        if len(given) > len(back):
            raise Violation(f"{name} has keys that are the same as text, which JSON's keys are. Use keys of one type")
        pairs = zip(given.items(), back.values(), strict=False)
        inside = [(f"{name}.{key}", item, back.get(key, read)) for (key, item), read in pairs]
    elif isinstance(given, list | tuple | deque) and isinstance(back, list | tuple | deque):
        inside = [(f"{name}[{index}]", *pair) for index, pair in enumerate(zip(given, back, strict=False))]
    else:
        return
    for path, item, read in inside:
        if exact or type(item) not in _SCALARS:
            refuse_losses(item, read, path, exact=exact)


def unfaithful_fields(value: Any, back: Any, field: tuple[str, Any] | None = None) -> Iterator[tuple[str, Any]]:
    """The name and value of each innermost field in which something has come back with another value or class."""
    if type(value) is not type(back) and not isinstance(value, int | float):
        yield field or ("", value)
    elif is_record(value):
        for name in _fields(type(value)):
            yield from unfaithful_fields(part := getattr(value, name, None), getattr(back, name, None), (name, part))
    elif isinstance(value, Mapping) and value.keys() == back.keys():
        for key, item in value.items():
            yield from unfaithful_fields(item, back[key], field or (key, item))
    elif isinstance(value, list | tuple | deque) and len(value) == len(back):
        for item, read in zip(value, back, strict=True):
            yield from unfaithful_fields(item, read, field)
    elif not is_equal(value, back):
        yield field or ("", value)


def _refuse_private_state(given: Any, back: Any, name: str) -> None:
    """Only plain data that falls back to its default. A table or a client is no part of the value."""
    for key, attribute in getattr(back, "__private_attributes__", {}).items():
        was, now = getattr(given, key, None), getattr(back, key, None)
        is_reset = type(now) in _SCALARS and now in (None, attribute.default)
        if is_reset and type(was) in _SCALARS and was != now:
            raise Violation(f"{name}.{key} is private, so it would not come back. Make it a field")


def _fields(cls: Any) -> list[str]:
    return list(cls.model_fields) if issubclass(cls, BaseModel) else [field.name for field in dataclasses.fields(cls)]


def _is_trimmed(given: type, declared: type) -> bool:
    """A subclass that only adds fields is cut down to the declared ones. Any other matters for its class."""
    if not issubclass(given, declared):
        return False
    if getattr(given, "__pydantic_generic_metadata__", {}).get("origin") is declared:
        return True
    own = [each for each in given.__mro__ if each not in declared.__mro__]
    overrides = (
        not name.startswith("_") and hasattr(declared, name) and (inspect.isroutine(it) or isinstance(it, property))
        for each in own
        for name, it in vars(each).items()
        if name != "model_post_init"
    )
    return len(_fields(given)) > len(_fields(declared)) and not any(overrides)
