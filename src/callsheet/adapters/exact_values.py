"""Takes a value apart so that it comes back equal and of the same class, or not at all."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from dataclasses import is_dataclass
from datetime import datetime
from enum import Enum
from types import MemberDescriptorType
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from pydantic import BaseModel

_SCALARS = (str, bytes, float, int)
_CONTAINERS = (OrderedDict, dict, list, set, deque, tuple, frozenset)
_BASES: tuple[Any, ...] = (*_SCALARS, *_CONTAINERS)


class Leaves(Protocol):
    """Stores what has no parts, such as a date."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]: ...

    def loads_typed(self, data: tuple[str, bytes]) -> Any: ...


class Unstorable(Exception):
    def __init__(self, kind: type | str) -> None:
        self.kind = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"
        self.key: str | None = None


class Writer:
    """Gives nested lists. An object that is met again is a reference, since a node may change it in place."""

    def __init__(self, inner: Leaves, *, takes_secrets: bool = False) -> None:
        self._inner, self._takes_secrets = inner, takes_secrets
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, so that its id is not used again

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind is str and not value.isascii():  # msgpack would replace a lone surrogate
            return ["text", value.encode(errors="surrogatepass")]
        if value is None or kind in (bool, str, bytes, float) or (kind is int and value.bit_length() < 64):
            return value
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        if kind is datetime and isinstance(value.tzinfo, ZoneInfo):
            return ["zoned", value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
        if isinstance(value, type) and _is_data(value):
            return ["class", _name(value)]
        if isinstance(value, Enum):
            return ["member", _name(kind), self.write(value.value)]
        if not _is_data(kind):
            return ["other", *self._whole(value)]
        base = _base(kind)
        if base in (tuple, frozenset, *_SCALARS):  # made from its contents, which therefore come first
            contents = self._contents(base, value)
            self._seen[id(value)] = len(self._seen), value
        else:
            self._seen[id(value)] = len(self._seen), value
            contents = self._contents(base, value)
        return ["object", _name(kind), contents, self._pairs(attributes_of(value).items())]

    def _contents(self, base: Any, value: Any) -> Any:
        if base in (dict, OrderedDict):
            return self._pairs(base.items(value))
        if base in _CONTAINERS:
            items = [self.write(item) for item in base.__iter__(value)]
            return [value.maxlen, items] if base is deque else items
        if base is int:
            return hex(value)
        return None if base is object else base.__getnewargs__(value)[0]

    def _pairs(self, pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
        written = []
        for key, item in pairs:
            try:
                written.append([self.write(key), self.write(item)])
            except Unstorable as error:
                error.key = key if isinstance(key, str) else None  # the outermost is the last to be set
                raise
        return written

    def _whole(self, value: Any) -> tuple[str, bytes]:
        if hasattr(value, "get_secret_value") and not self._takes_secrets:
            raise Unstorable(type(value))
        try:
            stored = self._inner.dumps_typed(value)
            if type(self._inner.loads_typed(stored)) is type(value):
                return stored
        except Exception as error:  # each serializer has errors of its own
            raise Unstorable(type(value)) from error
        raise Unstorable(type(value))


class Reader:
    """Imports nothing, and calls no constructor or validator of a class that the stored value names."""

    def __init__(self, inner: Leaves) -> None:
        self._inner = inner
        self._seen: list[Any] = []

    def read(self, stored: Any) -> Any:
        match stored:
            case ["object", name, contents, attributes]:
                value = self._object(_class(name), contents)
                for key, item in attributes:
                    set_attribute(value, self.read(key), self.read(item))
                if isinstance(value, BaseModel):
                    _add_new_fields(value)
                return value
            case ["text", data]:
                return data.decode(errors="surrogatepass")
            case ["same", index]:
                return self._seen[index]
            case ["zoned", text, zone, fold]:
                return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone), fold=fold)
            case ["class", name]:
                return _class(name)
            case ["member", name, value] if issubclass(kind := _class(name), Enum):
                return kind(self.read(value))
            case ["other", kind, data]:
                return self._inner.loads_typed((kind, data))
        return stored

    def _object(self, kind: type, contents: Any) -> Any:
        base = _base(kind)
        if base in (tuple, frozenset):
            value = base.__new__(kind, [self.read(item) for item in contents])
        elif base in _SCALARS:
            value = base.__new__(kind, int(contents, 16) if base is int else contents)
        else:
            value = base.__new__(kind)
        self._seen.append(value)
        if base in (dict, OrderedDict):
            for key, item in contents:
                base.__setitem__(value, self.read(key), self.read(item))
        elif base is deque:
            deque.__init__(value, map(self.read, contents[1]), contents[0])
        elif base in (list, set):
            base.__init__(value, map(self.read, contents))
        return value


def _is_data(kind: type) -> bool:
    return kind is not bool and (issubclass(kind, (*_BASES, BaseModel, Enum)) or is_dataclass(kind))


def _base(kind: type) -> Any:
    return next((base for base in _BASES if issubclass(kind, base)), object)


def find_class(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in [path] if "[" in path else path.split("."):  # Pydantic lists Box[a.B] under that whole name
        found = getattr(found, part, None)
    return found if isinstance(found, type) and _is_data(found) else None


def _name(kind: type) -> str:
    if find_class(name := f"{kind.__module__}:{kind.__qualname__}") is not kind:
        raise Unstorable(kind)
    return name


def _class(name: str) -> type:
    if (kind := find_class(name)) is None:
        raise Unstorable(name.replace(":", "."))
    return kind


def attributes_of(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    for kind in type(value).__mro__:
        if kind is defaultdict or "__slots__" in vars(kind):
            slots = (name for name, slot in vars(kind).items() if isinstance(slot, MemberDescriptorType))
            found |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return found


def set_attribute(value: Any, name: str, item: Any) -> None:
    if isinstance(slot := getattr(type(value), name, None), MemberDescriptorType):
        slot.__set__(value, item)
    else:
        vars(value)[name] = item


def _add_new_fields(model: BaseModel) -> None:
    """Those that the class has gained since the model was stored."""
    for name, field in type(model).model_fields.items():
        if name not in vars(model) and not field.is_required():
            vars(model)[name] = field.get_default(call_default_factory=True, validated_data=vars(model))
