"""The parts of a shown value, and which of them an edit changes. A list is one part."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import reduce
from itertools import repeat

from callsheet.core.provenance import ITEM, Fields
from callsheet.flow.values import Json, encode


def holds(whole: Fields, part: Fields) -> bool:
    return part[: len(whole)] == whole


def likeness(value: Json, at: Fields) -> object:
    """The same for equal numbers, however they are written. An empty value is like another only under one name."""
    if not value or value is True:
        return value is True, at[-1:]
    return as_number(value) or encode(value)


def pieces(value: Json, at: Fields) -> Iterator[tuple[Fields, Json]]:
    """It and all that is in it, lists' items too."""
    yield at, value
    inner = value.items() if isinstance(value, dict) else zip(repeat(ITEM), value) if isinstance(value, list) else ()
    for key, item in inner:
        yield from pieces(item, (*at, key))


def lost_pieces(was: Json, now: Json, at: Fields) -> Iterator[object]:
    """The likeness of each number or text in `was` that is not in the same place in `now`."""
    if isinstance(was, dict) and isinstance(now, dict):
        for key, item in was.items():
            yield from lost_pieces(item, now.get(key), (*at, key))
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for item, other in zip(was, now, strict=True):
            yield from lost_pieces(item, other, (*at, ITEM))
    elif not is_same(was, now):
        yield from (likeness(each, place) for place, each in pieces(was, at) if not isinstance(each, dict | list))


def is_number_changed(was: Json, now: Json) -> bool:
    """For a changed part. A list counts if a number in it has changed, come or gone."""
    if any(isinstance(each, Decimal) for each in (*lost_pieces(was, now, ()), *lost_pieces(now, was, ()))):
        return as_number(was) is not None or not isinstance(was, str)  # a text is still one if it now spells a number
    return False


def as_number(value: Json) -> Decimal | None:
    """Text too, since that is how a Decimal is stored."""
    with suppress(InvalidOperation):
        if type(value) in (int, float, str) and (number := Decimal(str(value))).is_finite():
            return number
    return None


def is_same(one: Json, other: Json) -> bool:
    """Python's equality, but that true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def changed(was: Json, now: Json, at: Fields) -> Iterator[Fields]:
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            yield from changed(was[key], now[key], (*at, key)) if key in was and key in now else [(*at, key)]
    elif not is_same(was, now):
        yield at


def all_parts(value: Json, at: Fields) -> Iterator[Fields]:
    yield at
    if isinstance(value, dict):
        for key, item in value.items():
            yield from all_parts(item, (*at, key))


def part_at(value: Json, part: Fields) -> Json:
    return reduce(lambda whole, key: whole.get(key) if isinstance(whole, dict) else None, part, value)


def replaced(whole: Json, path: Fields, part: Json) -> Json:
    around = whole if isinstance(whole, dict) else {}
    return {**around, path[0]: replaced(around.get(path[0]), path[1:], part)} if path else part
