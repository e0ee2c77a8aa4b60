"""Reads a mapping against a table of its keys."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from callsheet.errors import did_you_mean
from callsheet.flow.checker.draft import Catalog, Draft
from callsheet.flow.faults import Malformed, Where
from callsheet.flow.values import Json, JsonObject

NO_DEFAULT = object()


class Site(NamedTuple):
    """A place inside the node that is being read."""

    catalog: Catalog
    node: Draft
    place: Where = ()

    @property
    def where(self) -> Where:
        return self.node.where + self.place

    def at(self, *parts: str | int) -> Site:
        return Site(self.catalog, self.node, self.place + parts)

    def fault(self, message: str) -> None:
        self.catalog.source.report(self.where, message)

    def give_up(self, message: str = "") -> None:
        """Marks this place as unreadable. Without a message, its cause is reported elsewhere."""
        self.node.broken.add(self.place)
        if message:
            self.fault(message)


Reader: TypeAlias = Callable[[Json, Site], Json]
"""Gives a value's canonical form, or raises Malformed."""


@dataclass(frozen=True, slots=True)
class Key:
    read: Reader
    default: Json = NO_DEFAULT
    """A value that is left out of the spec, so that writing it changes no hash."""
    required: str = ""
    """What to write, if the key must be there."""


def read_keys(
    written: Json, site: Site, keys: Mapping[str, Key], misplaced: Callable[[str], str | None] = lambda key: None
) -> JsonObject:
    """The canonical form of a mapping, in the table's order. `misplaced` explains keys that belong elsewhere."""
    if not isinstance(written, dict):
        raise Malformed(f"expected a mapping with keys such as {', '.join(list(keys)[:3])}, got {shown(written)}.")
    misspelt = set()
    for name in written:
        if name not in keys:
            close = difflib.get_close_matches(str(name), [key for key in keys if key not in written], n=1)
            hint = did_you_mean(str(name), close) or f" The keys here are: {', '.join(keys)}."
            site.at(str(name)).give_up(misplaced(name) or f"unknown key '{name}'.{hint}")
            misspelt.update(close)
    spec = {}
    for name, key in keys.items():
        if name in written:
            try:
                value = key.read(written[name], site.at(name))
            except Malformed as error:
                site.at(name).give_up(str(error))
            else:
                if value != key.default:
                    spec[name] = value
        elif name in misspelt:
            site.at(name).give_up()
        elif key.required:
            is_misplaced = name in site.node.written or (site.node.kind, name) in site.node.broken
            if not is_misplaced:
                site.fault(f"'{name}' is missing. Add {key.required}.")
            site.at(name).give_up()
    return spec


def shown(value: Json) -> str:
    """A short description of a wrong value, for a message."""
    if isinstance(value, dict | list):
        return f"{'a' if value else 'an empty'} {'mapping' if isinstance(value, dict) else 'list'}"
    if value is None:
        return "nothing"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
