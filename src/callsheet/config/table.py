"""The tables of callsheet.toml are structs. msgspec's own errors hide a table's name and may quote a secret."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, Union, get_args, get_origin

from msgspec import Meta, Struct, ValidationError, convert, structs

from callsheet.config.settings import ConfigError, Setting
from callsheet.errors import did_you_mean
from callsheet.flow.durations import seconds

_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_PERIODS |= {"d": 86400, "day": 86400}
_FINITE = sys.float_info.max


def _per_second(written: object) -> float:
    calls, slash, period = str(written).partition("/")
    return float(calls) / ((_PERIODS.get(period.strip()) or seconds(period.strip())) if slash else 1)


def text(what: str) -> Meta:
    return Meta(min_length=1, description=f"set to {what}", extra={"parse": str.strip})


# A description ends the sentence "KEY must be". `parse` is applied first.
Flag = Annotated[bool, Meta(description="true or false")]
Count = Annotated[int, Meta(ge=1, description="a whole number, 1 or more")]
Number = Annotated[float, Meta(ge=0, le=_FINITE, description="a number, 0 or more")]
Duration = Annotated[
    float, Meta(gt=0, description='a duration above zero, such as "500ms", "10s" or "5m"', extra={"parse": seconds})
]
Rate = Annotated[
    float,
    Meta(gt=0, le=_FINITE, extra={"parse": _per_second}),
    Meta(description='a rate above zero, such as "10/s", "600/min" or "100/10s"'),
]
Texts = Annotated[
    tuple[Annotated[str, Meta(pattern=r"\S")], ...], Meta(description="a list of texts, none of them empty")
]
Faults: TypeAlias = Iterator[tuple[str, str]]  # a key, and what it must be


class Place(NamedTuple):
    file: str
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}: {'.'.join(self.keys) or 'the configuration'}"

    def __truediv__(self, key: str) -> Place:
        return Place(self.file, (*self.keys, str(key)))

    def must_be(self, wanted: str) -> ConfigError:
        return ConfigError(f"{self} must be {wanted}.")


class Table(Struct, frozen=True):
    @classmethod
    def read(cls, values: Mapping[str, Any], place: Place, **known: Any) -> Self:
        """`known` gives the fields that are not keys."""
        fields = {field.encode_name: field for field in structs.fields(cls) if field.name not in known}
        refuse_unknown(values, fields, place)
        for key, field in fields.items():
            if key in values or field.required:
                known[field.name] = read(field.type, values.get(key), place / key)
        table = cls(**known)
        for key, wanted in table.faults(values):
            raise (place / key if key else place).must_be(wanted)
        return table

    def faults(self, given: Collection[str]) -> Faults:
        """Those of keys that do not go together."""
        yield from ()


class NamedTable(Table, frozen=True):
    """One of several, such as `[schedules.NAME]`."""

    names: ClassVar[tuple[str, str]]  # a pattern, and the same in words
    where: Place

    @classmethod
    def read(cls, values: Mapping[str, Any], place: Place, **known: Any) -> Self:
        if not re.fullmatch(cls.names[0], place.keys[-1]):
            raise place.must_be(f"named {cls.names[1]}")
        return super().read(values, place, where=place, **known)

    @property
    def name(self) -> str:
        return self.where.keys[-1]


def read(type: Any, value: Any, place: Place) -> Any:
    origin, args = get_origin(type), get_args(type)
    if origin in (Union, UnionType):  # with None, which only a default can be
        return read(args[0], value, place)
    if type is Setting:
        if not isinstance(value, str) or value.strip() in ("", "env:"):
            raise place.must_be('set to text, or to "env:NAME"')
        return Setting(value, str(place))
    if origin is tuple:
        return tuple(read(args[0], each, place) for each in read(Texts, value, place))
    if origin in (Annotated, Literal) or type is Any:
        return _convert(type, value, place)
    if not isinstance(value, Mapping):
        raise place.must_be("a table")
    if origin is dict:
        return {name: read(args[1], each, place / name) for name, each in value.items()}
    return type.read(value, place)


def _convert(type: Any, value: Any, place: Place) -> Any:
    rules: tuple[Meta, ...] = getattr(type, "__metadata__", ())
    try:
        for parse in (rule.extra["parse"] for rule in rules if rule.extra):
            value = parse(value)
        return convert(value, type)
    except (ValidationError, ValueError, TypeError, ZeroDivisionError):
        choices = ", ".join(f'"{choice}"' for choice in get_args(type))
        raise place.must_be(str(rules[-1].description) if rules else f"one of {choices}") from None


def refuse_unknown(given: Collection[str], keys: Collection[str], place: Place) -> None:
    for key in given:
        if key not in keys:
            hint = did_you_mean(str(key), keys) or f" The keys here are: {', '.join(keys)}."
            raise ConfigError(f"{place / key} is not a setting.{hint}")
