"""A tool's validated arguments, or what a graph asks about, as an approver must see them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from callsheet.flow.contract import Contract
from callsheet.flow.readings import steady
from callsheet.flow.types import TypeSpellingError
from callsheet.flow.values import Json, Violation


def as_given(value: Any, said: Json = None) -> Json:
    """Field by field, since a class's own serializer may leave out or alter what the tool will act on.

    `said` is what the model or an editor wrote. A secret is shown only if it comes from there.
    """
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(value, BaseModel):
        aliases = {name: each.validation_alias for name, each in type(value).model_fields.items()}
        items = [*value, *((name, getattr(value, name)) for name in type(value).model_computed_fields)]
        value = {alias if isinstance(alias := aliases.get(name), str) else name: item for name, item in items}
    elif is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in fields(value)}
    elif hasattr(value, "get_secret_value") and repr(secret := value.get_secret_value()) in repr(said):
        value = secret
    if isinstance(value, Mapping):
        value = {key: as_given(item, said) for key, item in value.items()}
    elif isinstance(value, set | frozenset):
        value = sorted((as_given(item, said) for item in value), key=repr)
    elif isinstance(value, list | tuple):
        value = [as_given(item, said) for item in value]
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return to_jsonable_python(value, fallback=str)


def as_read(read: BaseModel, said: dict[str, Any]) -> Json:
    """The arguments that `said` was read as, but for what default factories make anew each time."""
    first = as_given(read, said)
    settled = steady(first, as_given(type(read).model_validate(said), said))
    return {key: settled.get(key, item) for key, item in first.items() if key in settled or key in said}


def holds(given: Json, signed: Json) -> bool:
    """Whether `given` is `signed`, but for fields that were not shown, since they are made anew each time."""
    if isinstance(given, dict) and isinstance(signed, dict):
        return all(key in given and holds(given[key], item) for key, item in signed.items())
    if isinstance(given, list) and isinstance(signed, list):
        return len(given) == len(signed) and all(map(holds, given, signed))
    return bool(given == signed)


def schema_misfit(schema: Json, arguments: Json) -> str | None:
    """For a tool that has only a JSON Schema. Its server may read as a number what a level has compared as text."""
    try:
        with suppress(TypeSpellingError):
            Contract(schema).admit(arguments, "arguments")
    except Violation as error:
        return f"The arguments do not fit the tool. {error}"
    return None
