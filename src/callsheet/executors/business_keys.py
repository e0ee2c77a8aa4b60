"""A business key as it is stored: the same for keys that are equal, however they were written."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

from callsheet.flow.values import Json, comparable, encode


class BusinessKey(NamedTuple):
    """`spellings` are those under which schema 1 may have stored it. `steps` are its step's names, oldest first."""

    by_value: bytes
    spellings: tuple[bytes, ...]
    steps: tuple[str, ...]

    @staticmethod
    def of(key: object, steps: tuple[str, ...]) -> BusinessKey:
        """Raises Violation if it is not data."""
        written, plain = encode(key, "key"), encode(_plain(key), "key")
        return BusinessKey(comparable(plain).encode(), (written, plain), steps)


def _plain(value: object) -> Json:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, float | Decimal):
        number = Decimal(str(value))
        return int(number) if number == number.to_integral_value() else format(number, "f").rstrip("0")
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.astimezone(UTC)
    if isinstance(value, Mapping):
        return {_plain(name): _plain(item) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=encode)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value))
    dump = getattr(value, "model_dump", None)
    return value if dump is None else _plain(dump())
