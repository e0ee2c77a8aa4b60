"""Which fields of a model nobody has set, which a patch depends on.

An object holds all of its fields, so it reads, compares and shows the same either way. In memory, one with unset fields
is a `Defaulted`. In stored JSON, their keys are followed by a tab, which every other reader takes for white space.
"""

from __future__ import annotations

import dataclasses
import os
from base64 import b64encode
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from callsheet.flow import values
from callsheet.flow.values import Json, JsonObject

_MARK = b'"\t:'  # no JSON string holds a raw tab, so this can only end a key
_SUFFIX = b64encode(os.urandom(9)).decode()  # stands for the mark while JSON is written or read. No key has it
_SUFFIXED = f'{_SUFFIX}":'.encode()
_NESTED = (dict, list)
_SCALARS = frozenset({type(None), bool, int, float, str})


class Defaulted(dict[str, Json]):
    """A plain copy has all of its fields set, as `Model(**fields)` would."""

    __slots__ = ("unset",)
    unset: frozenset[str]


def marked(fields: JsonObject, unset: Collection[str]) -> JsonObject:
    if not unset:
        return fields
    copy = Defaulted(fields)
    copy.unset = frozenset(unset)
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
    copy = value
    for key in nested(value):
        if (new := _suffixed(value[key])) is not value[key]:
            copy = value.copy() if copy is value else copy
            copy[key] = new
    if type(value) is not Defaulted:
        return copy
    return dict(zip(_suffixed_keys(tuple(value), value.unset), copy.values(), strict=True))


def _unsuffixed(value: Json) -> Json:
    """It takes `value` apart."""
    for key in nested(value):
        value[key] = _unsuffixed(value[key])
    if isinstance(value, list):
        return value
    if _SUFFIX not in "".join(value):  # so that a large mapping's keys are not kept in the cache
        return value
    keys, unset = _unsuffixed_keys(tuple(value))
    fields = Defaulted(zip(keys, value.values(), strict=True))
    fields.unset = unset
    return fields


# The objects in a long list mostly have the same keys, so none of these walks does work in Python for each field.


def nested(value: Json) -> list[Any]:
    """The keys or indexes of the objects and lists in one."""
    is_object = isinstance(value, dict)
    if _SCALARS.issuperset(map(type, value.values() if is_object else value)):
        return []
    return [key for key, item in (value.items() if is_object else enumerate(value)) if isinstance(item, _NESTED)]


@lru_cache(maxsize=256)
def _suffixed_keys(keys: tuple[str, ...], unset: frozenset[str]) -> list[str]:
    return [key + _SUFFIX if key in unset else key for key in keys]


@lru_cache(maxsize=256)
def _unsuffixed_keys(keys: tuple[str, ...]) -> tuple[list[str], frozenset[str]]:
    """All of them, and those that are unset."""
    plain = [key.removesuffix(_SUFFIX) for key in keys]
    return plain, frozenset(plain).difference(keys)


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
    return _keys_besides(value.__class__, frozenset(given))


def noted(value: Any, written: Json) -> Json:
    """`written`, which is the JSON of `value`, with the unset fields of its models."""
    if not isinstance(written, _NESTED):
        return written
    parts = _nested_parts(value := _unwrapped(value), written)
    copy = written.copy() if parts or type(written) is Defaulted else written
    for key, part in parts:
        copy[key] = noted(part, written[key])
    if not isinstance(copy, dict):
        return copy
    unset = frozenset(keys_in(value))
    return marked(copy, unset if copy.keys() >= unset else unset & copy.keys())


def restore(value: Any, read: Json) -> None:
    """Unsets those fields of the models in `value` that are unset in `read`, its JSON."""
    value = _unwrapped(value)
    if type(read) is Defaulted and (given := getattr(value, "__pydantic_fields_set__", None)):
        given.difference_update(_names_of(value.__class__, read.unset))
    for key, part in _nested_parts(value, read):
        restore(part, read[key])


def by_key(value: Any, written: Json) -> Any:
    """A record's fields, under the keys of `written`, its JSON. Any other value is left as it is."""
    if not (values.is_record(value := _unwrapped(value)) and isinstance(written, dict)):
        return value
    names = {key: name for name, key in _fields(value.__class__)}
    return {key: getattr(value, names.get(key) or key, item) for key, item in written.items()}


def _unwrapped(value: Any) -> Any:
    return _unwrapped(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def _nested_parts(value: Any, written: Json) -> list[tuple[Any, Any]]:
    """Each part of `value` whose JSON is an object or a list, with its key or index in `written`."""
    if not isinstance(written, _NESTED) or not nested(written):
        return []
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


@lru_cache(maxsize=512)
def _keys_besides(cls: Any, given: frozenset[str]) -> frozenset[str]:
    return frozenset(key for name, key in _optional(cls) if name not in given)


@lru_cache(maxsize=512)
def _names_of(cls: Any, keys: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name, key in _optional(cls) if key in keys)
