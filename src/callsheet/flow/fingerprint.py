"""What a function will do, as far as that can be told from outside: its code, and the values that it carries."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from re import Pattern
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from callsheet.flow.values import Json, digest

_PLAIN = (str, bytes, int, float, complex, type(None), type(...), range, Enum, date, time, timedelta, Decimal)
_SPELT_OUT = (*_PLAIN, PurePath, UUID)


class Unkeyable(Exception):
    """The function carries a value that cannot be told from another of its type."""


def fingerprint(function: Callable[..., Any]) -> str:
    return digest(ascii(_Reader().callable(function, "the function")).encode(), 32)


class _Reader:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # holds each value, so that its id is not used again

    def callable(self, function: object, name: str) -> Json:
        """An object that is the step itself is read by its attributes."""
        call = type(function).__call__
        if isinstance(call, FunctionType):
            return [self.value(call, name), self._attributes(function, name)]
        return self.value(function, name)

    def value(self, value: Any, name: str) -> Json:
        if isinstance(value, _SPELT_OUT):
            return ascii(value)
        if isinstance(value, Pattern):
            return [value.pattern, value.flags]
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type) or _is_free_builtin(value):
            return [value.__module__, value.__qualname__]
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return [type(value).__qualname__, self._contents(value, name)]

    def _contents(self, value: Any, name: str) -> Json:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.value(value.co_consts, name)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return [self.value(value.__func__, name), self._attributes(value.__self__, name)]
        if isinstance(value, partial):
            return [self.callable(value.func, name), self.value([value.args, value.keywords], name)]
        if isinstance(value, list | tuple):
            return [self.value(item, name) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(ascii(_Reader().value(item, name)) for item in value)
        if isinstance(value, Mapping):
            return [[self.value(key, name), self.value(item, name)] for key, item in value.items()]
        if isinstance(value, BaseException):
            return self.value(value.args, name)
        if is_dataclass(value):
            return [self.value(getattr(value, field.name), name) for field in fields(value)]
        if hasattr(type(value), "model_fields"):
            return self.value(dict(value), name)
        if callable(value) and (wrapped := inspect.unwrap(value)) is not value:
            return self.value(wrapped, name)
        raise Unkeyable(f"'{name}', a {type(value).__name__}")

    def _function(self, function: FunctionType) -> Json:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        module = function.__globals__
        constants = {name: module[name] for name in _names(code) if isinstance(module.get(name, module), _PLAIN)}
        return [
            self.value(code, function.__name__),
            self.value([function.__defaults__, function.__kwdefaults__, constants], "a default"),
            [self.value(_held(cell), name) for name, cell in cells],
        ]

    def _attributes(self, owner: object, name: str) -> Json:
        if isinstance(owner, type) or not hasattr(owner, "__dict__") or is_dataclass(owner):
            return self.value(owner, name)
        return [[key, self.value(value, f"self.{key}")] for key, value in vars(owner).items()]


def _is_free_builtin(value: object) -> bool:
    return isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None)


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _held(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        raise Unkeyable("a variable that has no value yet") from None
