"""Names a value's class where it enters a union whose classes JSON could not tell apart."""

from __future__ import annotations

from types import NoneType
from typing import Any

from callsheet.flow.builder.hints import classes_of, item_of
from callsheet.flow.builder.literals import plain
from callsheet.flow.builder.traced import Binding, Traced, fields_of, is_traced, source, type_of
from callsheet.flow.schema_parts import options
from callsheet.flow.signatures import json_schema
from callsheet.flow.values import CLASS_KEY


def as_member(value: Any, wanted: Any) -> Any:
    """`value`, as it is stored where the type `wanted` is declared."""
    if type(value) in (list, tuple):
        return [as_member(item, item_of(wanted, at)) for at, item in enumerate(value)]
    members, given = classes_of(wanted) or set(), classes_of(type_of(value)) or set()
    if len(members - {NoneType}) < 2 or len(given) != 1 or not given <= members:
        return value
    name = given.pop().__name__
    stored = options(json_schema(wanted, "validation", name))
    if not any(each.get("properties", {}).get(CLASS_KEY, {}).get("const") == name for each in stored):
        return value
    if is_traced(value):
        return Traced(("{**", *source(value, Binding.ATOM), f", {CLASS_KEY!r}: {name!r}}}"))
    return dict(fields_of(plain(value))) | {CLASS_KEY: name}
