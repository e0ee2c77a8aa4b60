"""Checks values against a JSON Schema, and trims them to what it declares."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

from callsheet.flow import unset
from callsheet.flow.contract_validation import build_validator, explain, undeclared
from callsheet.flow.decimals import check_bounds, decimal_text, decode_exactly, mentions_decimal
from callsheet.flow.expression_operators import kind
from callsheet.flow.schema_parts import field_of, is_closed, item_types, kind_of, meaning_of, names_classes, options
from callsheet.flow.schema_refs import canonical, part_of
from callsheet.flow.values import CLASS_KEY, MAX_DEPTH, Json, JsonObject, Violation, decode, encode, find_unstorable

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_LOOKAHEAD = 4  # levels compared to choose between members of a union that all fit
_Change = Callable[[JsonObject, JsonObject, str], Json]  # takes an object's schema, the object and its path


class Contract:
    """`{}` admits anything. Nothing is compiled until the first value arrives."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema

    def __repr__(self) -> str:
        return f"Contract({self.schema!r})"

    @cached_property
    def _shape(self) -> _Shape:
        return _Shape(canonical(self.schema), {})

    def compile(self) -> Validator:
        """Raises TypeSpellingError if the schema is not valid."""
        return self._shape.validator

    @cached_property
    def has_decimals(self) -> bool:
        return mentions_decimal(self.schema)

    def with_decimals(self, value: Json, name: str) -> Json:
        """`value` with each number for a Decimal as its text, for `admit` to judge."""
        return self._shape.with_decimals(value, name, 0, bounded=False) if self.has_decimals else value

    def with_objects(self, value: Json, name: str, change: _Change) -> Json:
        """`value`, with each outermost object for which `change` gives something replaced by that."""
        return self._shape.with_objects(value, name, change)

    def without_defaults(self, value: Json, empty: Collection[str]) -> Json:
        """Less the unset fields that its reader would fill in the same. Those in `empty` default to [] or {}."""
        return self._shape.without_defaults(value, "it", empty)

    def without_class_names(self, value: Json, taken: Collection[str]) -> Json:
        """For a taker that declares the classes `taken`. Raises Violation if it would mistake a look-alike for one."""
        return self._shape.without_class_names(value, "it", taken)

    def mentions(self, word: str) -> bool:
        """As a field's name, a keyword or a format."""
        return encode(word) in self._text

    def names_class(self, name: str) -> bool:
        """Whether objects of this class say so, in one of its unions."""
        return encode({CLASS_KEY: {"const": name}})[1:-2] in self._text

    @cached_property
    def _text(self) -> bytes:
        return encode(self._shape.schema)

    def read(self, text: str, name: str) -> Json:
        """JSON text as a value that is ready for `admit`. Raises ValueError if it is not JSON."""
        if self.has_decimals:
            return decode(encode(self.with_decimals(decode_exactly(text), name), name))
        return decode(text)

    def admit(self, value: Json, name: str, *, extra: Literal["refuse", "drop"] = "drop") -> Json:
        """`value` with defaults filled in as unset, and only declared fields. `value` itself is left as it is."""
        if not self.schema:
            return value
        shape, validator = self._shape, self.compile()
        try:
            if self.has_decimals:
                value = shape.with_decimals(value, name, 0, bounded=True)
            # Shaping comes first: a misspelt field says more than the missing field that it causes.
            shaped = shape.apply(value, name, extra == "refuse", 0)
            if validator.is_valid(value):
                return shaped
            error = next(validator.iter_errors(value))
            # The validator reads NaN and infinity as null.
            unstorable = find_unstorable(value, name) if error.instance is None else None
            problem = unstorable or explain(error, name, shape.schema)
        except Violation:
            raise
        except ValueError as failure:
            problem = find_unstorable(value, name) or f"{name} is not JSON: {failure}"
        raise Violation(problem)


class _Shape:
    """One place in a schema. Children are made on demand and shared, so a recursive type needs only a few."""

    def __init__(self, schema: JsonObject, shapes: dict[str, _Shape]) -> None:
        self.schema = schema
        self._shapes = shapes

    def _child(self, schema: JsonObject) -> _Shape:
        return self._shapes.setdefault(repr(schema), _Shape(schema, self._shapes))

    @cached_property
    def validator(self) -> Validator:
        return build_validator(self.schema)

    @cached_property
    def _candidates(self) -> dict[str | None, list[_Shape]]:
        found: dict[str | None, list[_Shape]] = {}
        for option in options(self.schema):
            found.setdefault(kind_of(option), []).append(self if option is self.schema else self._child(option))
        return found

    @cached_property
    def _items(self) -> list[_Shape]:
        return [self._child(item) for item in item_types(self.schema)]

    @cached_property
    def _declared(self) -> dict[str, _Shape]:
        return {name: self._child(field_of(self.schema, name) or {}) for name in self.schema.get("properties", ())}

    @cached_property
    def _others(self) -> _Shape | None:
        if is_closed(self.schema):
            return None
        patterned = "patternProperties" in self.schema
        return self._child({} if patterned else part_of(self.schema, self.schema.get("additionalProperties")))

    @cached_property
    def _has_decimals(self) -> bool:
        return mentions_decimal(self.schema)

    @cached_property
    def _decimals(self) -> list[JsonObject]:
        return [each.schema for each in self._candidates.get("str", ()) if meaning_of(each.schema) == "Decimal"]

    def with_decimals(self, value: Json, name: str, depth: int, *, bounded: bool) -> Json:
        if not self._has_decimals or None in self._candidates or depth > MAX_DEPTH:
            return value
        if not isinstance(value, list | dict):
            return self._decimal(value, name, bounded) if self._decimals else value
        candidates = self._candidates.get("list" if isinstance(value, list) else "dict", [])
        convert = partial(_Shape.with_decimals, depth=depth + 1, bounded=bounded)
        if len(candidates) == 1:
            return candidates[0]._inside(value, name, convert)
        refusal = None
        for candidate in sorted(candidates, key=lambda each: each._has_decimals):
            try:
                converted = candidate._inside(value, name, convert)
            except Violation as violation:
                refusal = violation
                continue
            if candidate.validator.is_valid(decode(encode(converted, name))):
                return converted
        if refusal:
            raise refusal
        return value

    def _decimal(self, value: Json, name: str, bounded: bool) -> Json:
        others = {meaning_of(each.schema) for alike in self._candidates.values() for each in alike}
        if ("float" in others and not isinstance(value, str)) or ("int" in others and type(value) is int):
            return value
        text = decimal_text(value)
        if bounded and isinstance(text, str) and len(self._candidates["str"]) == 1:
            check_bounds(text, self._decimals[0], name)
        return text

    def _inside(self, value: Json, name: str, convert: Callable[[_Shape, Json, str], Json]) -> Json:
        """An object or list with `convert` applied to each part that has a type."""
        if isinstance(value, dict):
            fields = ((key, item, self._declared.get(key, self._others)) for key, item in value.items())
            inside = {key: convert(shape, item, f"{name}.{key}") if shape else item for key, item, shape in fields}
            return unset.marked(inside, unset.keys_of(value))
        if not (items := self._items):
            return value
        return [convert(items[min(i, len(items) - 1)], item, f"{name}[{i}]") for i, item in enumerate(value)]

    def with_objects(self, value: Json, name: str, change: _Change) -> Json:
        if not isinstance(value, list | dict) or (chosen := self._choose(value)) is None:
            return value
        if isinstance(value, dict) and (changed := change(chosen.schema, value, name)) is not None:
            return changed
        return chosen._inside(value, name, lambda shape, item, path: shape.with_objects(item, path, change))

    def without_defaults(self, value: Json, name: str, empty: Collection[str]) -> Json:
        if not isinstance(value, list | dict) or (chosen := self._choose(value)) is None:
            return value
        if isinstance(value, dict) and (unset_keys := unset.keys_of(value)):
            rivals = [each for each in self._candidates["dict"] if each is not chosen]
            defaults = chosen._defaults_but_tags if rivals else chosen._defaults
            given = {
                key: item
                for key, item in value.items()
                if key not in unset_keys or item != defaults.get(key, ...)
                if not (key in empty and key in unset_keys and key in chosen._made and item in ([], {}))
            }
            if not any(rival.validator.is_valid(given) for rival in rivals):  # or it could be read as that one
                value = unset.marked(given, given.keys() & unset_keys)
        if not unset.nested(value):
            return value
        return chosen._inside(value, name, partial(_Shape.without_defaults, empty=empty))

    @cached_property
    def _defaults(self) -> JsonObject:
        return {key: shape.schema["default"] for key, shape in self._declared.items() if "default" in shape.schema}

    @cached_property
    def _defaults_but_tags(self) -> JsonObject:
        """A union reads a member's tag before it fills in any default."""
        tags = {key for key, shape in self._declared.items() if {"const", "enum"} & shape.schema.keys()}
        return {key: default for key, default in self._defaults.items() if key not in tags}

    @cached_property
    def _made(self) -> set[str]:
        """The fields that need not be given, and whose defaults are not in the schema."""
        return self._declared.keys() - self._defaults.keys() - set(self.schema.get("required", ()))

    def without_class_names(self, value: Json, name: str, taken: Collection[str]) -> Json:
        if not isinstance(value, list | dict) or (chosen := self._choose(value)) is None:
            return value
        inside = chosen._inside(value, name, partial(_Shape.without_class_names, taken=taken))
        if (own := chosen._class) and inside.pop(CLASS_KEY, None) and own not in taken:
            for other in self._candidates["dict"]:
                if other._class and other._class in taken:
                    raise Violation(f"{name} is of class {own}, but {other._class} is needed. Take the whole union")
        return inside

    @cached_property
    def _class(self) -> str | None:
        named = self.schema.get("properties", {}).get(CLASS_KEY, {})
        return str(named["const"]) if names_classes(named) else None

    def apply(self, value: Json, name: str, refuse: bool, depth: int) -> Json:
        if not isinstance(value, list | dict) or (chosen := self._choose(value)) is None:
            return value
        if depth > MAX_DEPTH:
            raise Violation(f"{name[:60]}... is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):
            return chosen._apply_fields(value, name, refuse, depth + 1)
        items, last = chosen._items, len(chosen._items) - 1
        return [
            items[min(index, last)].apply(item, f"{name}[{index}]", refuse, depth + 1)
            if items and isinstance(item, list | dict)
            else item
            for index, item in enumerate(value)
        ]

    def _choose(self, value: Json) -> _Shape | None:
        """The member of a union that `value` belongs to: of those it meets, the one that keeps most of it."""
        candidates = self._candidates.get(kind(value), [])
        if None in self._candidates or not candidates:
            return None
        if len(candidates) == 1:
            return candidates[0]
        fitting = [candidate for candidate in candidates if candidate.validator.is_valid(value)]
        if len(fitting) == 1:
            return fitting[0]
        return max(fitting, key=lambda candidate: candidate._kept(value, _LOOKAHEAD), default=None)

    def _kept(self, value: Json, levels: int) -> int:
        if isinstance(value, list):
            chosen = [(self._items[min(i, len(self._items) - 1)], item) for i, item in enumerate(value) if self._items]
        else:
            chosen = [(shape, item) for key, item in value.items() if (shape := self._declared.get(key, self._others))]
        return len(chosen) + sum(
            max((each._kept(item, levels - 1) for each in shape._candidates.get(kind(item), ())), default=0)
            for shape, item in chosen
            if levels > 1 and isinstance(item, list | dict)
        )

    def _apply_fields(self, value: JsonObject, name: str, refuse: bool, depth: int) -> JsonObject:
        declared, others = self._declared, self._others
        shaped = {}
        for key, item in value.items():
            if shape := declared.get(key, others):
                nested = isinstance(item, list | dict)
                shaped[key] = shape.apply(item, f"{name}.{key}", refuse, depth) if nested else item
            elif key == CLASS_KEY:  # its class is known here
                continue
            elif refuse or "additionalProperties" in self.schema:
                raise Violation(undeclared(name, str(key), list(declared)))
        defaulted = unset.keys_of(value)
        for key, shape in declared.items():
            if key not in shaped and "default" in shape.schema:
                shaped[key], defaulted = deepcopy(shape.schema["default"]), (*defaulted, key)
        return unset.marked(shaped, defaulted)
