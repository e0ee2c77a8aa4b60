"""Compares JSON with what a type reads it as, to find what the type made up or altered."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from callsheet.flow.faults import Where
from callsheet.flow.unset import by_key
from callsheet.flow.values import Json, JsonObject

Alteration: TypeAlias = tuple[Where, Json]  # a place in what was given, and what it becomes


def filled(given: Json, read: Json) -> Json:
    """`given`, with each field that only `read` has."""
    if isinstance(given, dict) and isinstance(read, dict):
        kept = {key: filled(item, read.get(key)) for key, item in given.items()}
        return kept | {key: item for key, item in read.items() if key not in given}
    if isinstance(given, list) and isinstance(read, list) and len(given) == len(read):
        return [filled(*pair) for pair in zip(given, read, strict=True)]
    return given


def overlaid(given: Json, read: Json, *, keeps_lists: bool) -> Json:
    """`read` in the places that `given` has. What a default factory makes anew each time is so left out."""
    if isinstance(given, dict) and isinstance(read, dict):
        return {key: overlaid(item, read.get(key, item), keeps_lists=keeps_lists) for key, item in given.items()}
    if isinstance(given, list) and isinstance(read, list):
        if keeps_lists:
            is_flat = not any(isinstance(item, list | dict) for item in (*given, *read))
            return read if is_flat and sorted(map(repr, given)) != sorted(map(repr, read)) else given
        if len(given) == len(read):
            return [overlaid(*pair, keeps_lists=False) for pair in zip(given, read, strict=True)]
    return read


def with_made_up(given: Json, read: Json, again: Json, made: Collection[str]) -> Json:
    """`given`, with the fields named in `made` that it lacks, and whatever differs between two readings."""
    if isinstance(given, dict) and isinstance(read, dict) and isinstance(again, dict):
        kept = {key: with_made_up(item, read.get(key), again.get(key), made) for key, item in given.items()}
        return kept | {
            key: item for key, item in read.items() if key not in given and (key in made or item != again.get(key))
        }
    if all(isinstance(each, list) and len(each) == len(given) for each in (given, read, again)):
        return [with_made_up(one, two, three, made) for one, two, three in zip(given, read, again, strict=True)]
    return given if read == again else read


def without_added(given: Json, whole: Json, keys: Collection[str]) -> Json:
    """`whole`, less the fields with these keys that `given` lacks."""
    if isinstance(whole, dict):
        had = given if isinstance(given, dict) else {}
        kept = (key for key in whole if key in had or key not in keys)
        return {key: without_added(had.get(key), whole[key], keys) for key in kept}
    if isinstance(whole, list):
        items = given if isinstance(given, list) and len(given) == len(whole) else [None] * len(whole)
        return [without_added(*pair, keys) for pair in zip(items, whole, strict=True)]
    return whole


def steady(read: Json, again: Json) -> Json:
    """`read`, without the fields that a second reading makes anew."""
    if isinstance(read, dict) and isinstance(again, dict):
        parts = {key: steady(item, again.get(key)) for key, item in read.items()}
        return {key: part for key, part in parts.items() if isinstance(part, dict | list) or part == again.get(key)}
    if isinstance(read, list) and isinstance(again, list):
        return [steady(*pair) for pair in zip(read, again, strict=False)]
    return read


@dataclass(frozen=True, slots=True)
class Alterations:
    """`keys` has the stored key of each field in the type. `spells` says whether JSON is a way to write a value."""

    keys: Mapping[str, str]
    spells: Callable[[Json, Any], bool]

    def find(self, given: Json, written: Json, value: Any, path: Where) -> Iterator[Alteration]:
        """The places where `value`, whose JSON is `written`, does not mean `given`."""
        if given == written:
            return
        value = by_key(value, written)
        if isinstance(given, dict) and isinstance(written, dict) and isinstance(value, dict):
            yield from self._in_object(given, written, value, path)
        elif isinstance(given, list) and isinstance(value, set | frozenset):
            if not self._is_same_set(given, written, value):
                yield path, written
        elif isinstance(given, list) and isinstance(written, list) and isinstance(value, Collection):
            if not len(given) == len(written) == len(value):
                yield path, written
                return
            for index, (one, two, three) in enumerate(zip(given, written, value, strict=True)):
                yield from self.find(one, two, three, (*path, index))
        elif not self.spells(given, value):
            yield path, written

    def _in_object(
        self, given: JsonObject, written: JsonObject, value: dict[Any, Any], path: Where
    ) -> Iterator[Alteration]:
        """A record may fill in defaults and ignore what it does not declare. A mapping keeps just its entries."""
        if any(key in written for key in self.keys.values()):
            parts = dict(zip(written, value.values(), strict=False))
            for name, item in given.items():
                if (key := name if name in written else self.keys.get(name)) in parts:
                    yield from self.find(item, written[key], parts[key], (*path, name))
        elif not len(given) == len(written) == len(value):
            yield path, written
        else:
            for (name, item), (key, stored), (read_key, part) in zip(
                given.items(), written.items(), value.items(), strict=True
            ):
                if name != key and not self.spells(name, read_key):
                    yield path, written
                    return
                yield from self.find(item, stored, part, (*path, name))

    def _is_same_set(self, given: list[Json], written: list[Json], value: Collection[Any]) -> bool:
        meant, stored = {repr(item): item for item in given}, set(map(repr, written))
        respelt = [item for text, item in meant.items() if text not in stored]
        return len(meant) >= len(value) and all(self._is_among(item, written, value) for item in respelt)

    def _is_among(self, item: Json, written: list[Json], value: Collection[Any]) -> bool:
        """A record's own class would alter `item` again as it read it, so its fields are compared instead."""
        return any(
            not any(self.find(item, stored, each, ())) if isinstance(stored, dict) else self.spells(item, each)
            for stored, each in zip(written, value, strict=False)
        )
