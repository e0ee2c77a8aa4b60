"""Which fields of a model nobody has set, which a patch depends on.

An object holds all of its fields, so it reads, compares and shows the same either way. In memory, one with unset fields
is a `Defaulted`. In stored JSON, their keys are followed by a tab, which every other reader takes for white space.
"""

from __future__ import annotations

import dataclasses
import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from callsheet.flow import values
from callsheet.flow.values import Json, JsonObject

_MARK = b'"\t:'  # no JSON string holds a raw tab, so this can only end a key
_SUFFIX = os.urandom(12).hex()  # stands for the mark while JSON is written or read, and is in nobody's key
_SUFFIXED = f'{_SUFFIX}":'.encode()
_NESTED = (dict, list)


class Defaulted(dict[str, Json]):
    """A plain copy has all of its fields set, as `Model(**fields)` would."""

    __slots__ = ("unset",)
    unset: Collection[str]


def marked(fields: JsonObject, unset: Collection[str]) -> JsonObject:
    if not unset:
        return fields
    copy = Defaulted(fields)
    copy.unset = unset
    return copy


def keys_of(fields: object) -> Collection[str]:
    return fields.unset if type(fields) is Defaulted else ()


def matters_to(schema: Json) -> bool:
    """Whether a value of this type may hold an object with a field that need not be given."""
    if isinstance(schema, dict):
        fields, required = schema.get("properties"), schema.get("required", ())
        has_optional = isinstance(fields, dict) and any(name not in required for name in fields)
        return has_optional or any(map(matters_to, schema.values()))
    return isinstance(schema, list) and any(map(matters_to, schema))


# Stored JSON


def encode(value: Json, name: str = "value", *, trusted: bool = False) -> bytes:
    return with_marks(values.encode(value, name, trusted=trusted), value)


def with_marks(data: bytes, value: Json) -> bytes:
    """`data` is `value` as plain JSON."""
    if not isinstance(value, _NESTED) or (suffixed := _suffixed(value)) is value:
        return data
    return to_json(suffixed).replace(_SUFFIXED, _MARK)


def decode(data: bytes) -> Json:
    return _unsuffixed(values.decode(data.replace(_MARK, _SUFFIXED))) if 9 in data else values.decode(data)


def _suffixed(value: Any) -> Json:
    """`value` itself if nothing in it is unset."""
    changed = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, _NESTED) and (new := _suffixed(item)) is not item:
            changed[key] = new
    if isinstance(value, list):
        return [changed.get(index, item) for index, item in enumerate(value)] if changed else value
    if not (unset := keys_of(value)) and not changed:
        return value
    return {key + _SUFFIX if key in unset else key: changed.get(key, item) for key, item in value.items()}


def _unsuffixed(value: Json) -> Json:
    if isinstance(value, list):
        return [_unsuffixed(item) if isinstance(item, _NESTED) else item for item in value]
    fields, unset = {}, []
    for key, item in value.items():
        if key.endswith(_SUFFIX):
            unset.append(key := key.removesuffix(_SUFFIX))
        fields[key] = _unsuffixed(item) if isinstance(item, _NESTED) else item
    return marked(fields, unset)


# From one form of a value to the next


def carried(old: Json, new: Json, *, fills: bool = False) -> Json:
    """`new`, in which what was unset in `old` and is unchanged is unset too. With `fills`, so is what `old` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        fields = {key: carried(old.get(key), item, fills=fills) for key, item in new.items()}
        unset = {*keys_of(new), *(key for key in keys_of(old) if key in new and new[key] == old.get(key))}
        return marked(fields, unset | (new.keys() - old.keys()) if fills else unset)
    if isinstance(old, list) and isinstance(new, list):
        return [carried(was, item, fills=fills) for was, item in zip(_counterparts(old, new), new, strict=True)]
    return new


def _counterparts(old: list[Json], new: list[Json]) -> Iterator[Json]:
    """An item that has only moved is known by its value, and any other by its place."""
    by_value: dict[str, Json] = {}
    for index, item in enumerate(new):
        was = old[index] if index < len(old) else None
        if was != item and isinstance(item, _NESTED):
            by_value = by_value or {values.comparable(to_json(each)): each for each in old}
            was = by_value.get(values.comparable(to_json(item)), was)
        yield was


# Python values


def keys_in(value: Any) -> Collection[str]:
    """The stored keys of a model's own unset fields."""
    if (given := getattr(value, "__pydantic_fields_set__", None)) is None:
        return keys_of(value)
    return [key for name, key in _optional(value.__class__) if name not in given]


def noted(value: Any, written: Json) -> Json:
    """`written`, which is the JSON of `value`, with the unset fields of its models."""
    if not isinstance(written, _NESTED):
        return written
    value, copy = _unwrapped(value), written.copy()
    for key, part in _nested_parts(value, written):
        copy[key] = noted(part, written[key])
    if not isinstance(copy, dict):
        return copy
    return marked(copy, [key for key in keys_in(value) if key in copy])


def restore(value: Any, read: Json) -> None:
    """Unsets those fields of the models in `value` that are unset in `read`, its JSON."""
    value = _unwrapped(value)
    if type(read) is Defaulted and (given := getattr(value, "__pydantic_fields_set__", None)):
        given.difference_update(name for name, key in _optional(value.__class__) if key in read.unset)
    for key, part in _nested_parts(value, read):
        restore(part, read[key])


def _unwrapped(value: Any) -> Any:
    return _unwrapped(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def _nested_parts(value: Any, written: Json) -> list[tuple[Any, Any]]:
    """Each part of `value` whose JSON is an object or a list, with its key or index in `written`."""
    pairs: Any = ()
    if isinstance(written, dict):
        if isinstance(value, Mapping) and value.keys() >= written.keys():
            pairs = ((key, value[key]) for key in written)
        elif isinstance(value, Mapping):  # whose keys are not text, or have aliases
            pairs = zip((key for key in written if key != values.CLASS_KEY), value.values(), strict=False)
        elif values.is_record(value):
            pairs = ((key, getattr(value, name, None)) for name, key in _fields(value.__class__) if key in written)
    elif isinstance(written, list):
        if isinstance(value, list | tuple | deque) and len(value) == len(written):
            pairs = enumerate(value)
        elif isinstance(value, set | frozenset):  # whose order is by chance
            models = {to_json(each, by_alias=True): each for each in value if values.is_record(each)}
            pairs = ((index, models.get(to_json(item))) for index, item in enumerate(written) if models)
    return [(key, part) for key, part in pairs if isinstance(written[key], _NESTED)]


@lru_cache(maxsize=512)
def _fields(cls: Any) -> list[tuple[str, str]]:
    """The name and stored key of each."""
    from callsheet.flow.aliases import stored_key

    if (declared := getattr(cls, "__pydantic_fields__", None)) is None:
        return [(field.name, field.name) for field in dataclasses.fields(cls)]
    return [(name, stored_key(name, field.validation_alias)) for name, field in declared.items()]


@lru_cache(maxsize=512)
def _optional(cls: Any) -> list[tuple[str, str]]:
    return [(name, key) for name, key in _fields(cls) if not cls.__pydantic_fields__[name].is_required()]
