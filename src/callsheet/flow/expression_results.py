"""The types that operators and functions give."""

from __future__ import annotations

from callsheet.flow.expression_quantities import QUANTITIES
from callsheet.flow.expression_shapes import type_name
from callsheet.flow.schema_parts import (
    BOOL,
    DATE,
    DATETIME,
    DECIMAL,
    FLOAT,
    INT,
    NULL,
    NUMBER_KEY,
    STR,
    TIMEDELTA,
    field_of,
    item_of,
    item_types,
    kind_of,
    known_values,
    list_of,
    options,
    tuple_of,
    union,
    value_types,
    without_null,
)
from callsheet.flow.schema_refs import part_of
from callsheet.flow.values import Json, JsonObject

SPELT_OUT = ("str", "date", "datetime")
"""What can be sliced, searched and given to a text function. A date or datetime is then its ISO 8601 text."""

_WHOLE = {"int", "bool"}
_NUMBERS = {"int", "bool", "float"}
_TYPES = {"Decimal": DECIMAL, "datetime": DATETIME, "date": DATE, "timedelta": TIMEDELTA, "int": INT, "float": FLOAT}
_SIGNS = ("+", "-", "*", "/", "//", "%", "**")
_WITH_QUANTITIES = {
    **{
        (left, sign, right): "Decimal"
        for left, right in (("Decimal", "Decimal"), ("Decimal", "int"), ("int", "Decimal"))
        for sign in _SIGNS
    },
    **{(moment, sign, "timedelta"): moment for moment in ("datetime", "date", "timedelta") for sign in "+-"},
    **{("timedelta", "+", moment): moment for moment in ("datetime", "date")},
    **{(moment, "-", moment): "timedelta" for moment in ("datetime", "date")},
    **{("timedelta", sign, number): "timedelta" for sign in "*/" for number in ("int", "float")},
    **{(number, "*", "timedelta"): "timedelta" for number in ("int", "float")},
    ("timedelta", "//", "int"): "timedelta",
    ("timedelta", "/", "timedelta"): "float",
    ("timedelta", "//", "timedelta"): "int",
    ("timedelta", "%", "timedelta"): "timedelta",
}
_FIXED = {
    **_TYPES,
    "len": INT,
    **dict.fromkeys(("any", "all", "bool", "startswith", "endswith"), BOOL),
    **dict.fromkeys(("str", "join", "replace", "lower", "upper", "strip"), STR),
    "split": list_of(STR),
    "range": list_of(INT),
}


def kinds_of(schema: JsonObject) -> set[str | None]:
    return set(map(type_name, options(schema)))


def is_decision(option: JsonObject) -> bool:
    """Whether one option of a type is what an approval gives."""
    return {"approved", "by", "comment", "value"}.issubset(option.get("properties", ()))


def each_of(schema: JsonObject) -> JsonObject:
    """What a loop gives. Keys that stand for a number or a quantity are Any, so that they still find their values."""
    found = options(without_null(schema))
    if not any("propertyNames" in option for option in found):
        return item_of(schema)
    return union(_key_of(option) if kind_of(option) == "dict" else item_of(option) for option in found)


def _key_of(option: JsonObject) -> JsonObject:
    name = type_name((key := part_of(option, option.get("propertyNames"))) | STR)
    return DATE if name == "date" else {} if name in QUANTITIES or key == NUMBER_KEY else STR


def number_like(schema: JsonObject) -> JsonObject:
    kinds = kinds_of(without_null(schema))
    if None not in kinds and (quantities := kinds & {"Decimal", "timedelta"}):
        plain = [INT] * bool(kinds & _WHOLE) + [FLOAT] * ("float" in kinds)
        return union([*(_TYPES[name] for name in sorted(map(str, quantities))), *plain])
    return INT if kinds <= _WHOLE else FLOAT if kinds <= _NUMBERS else {}


def arithmetic_result(sign: str, left: JsonObject, right: JsonObject) -> JsonObject | None:
    """For one option on each side. None when the operator cannot take them."""
    first, second = type_name(left), type_name(right)
    kinds = {first, second}
    if not kinds.isdisjoint(QUANTITIES):
        # Text of unknown type is never read as a quantity, so Any can only be a number.
        first, second = ("int" if name in ("bool", None) else name for name in (first, second))
        return _TYPES.get(_WITH_QUANTITIES.get((str(first), sign, str(second)), ""))
    if "null" in kinds or "dict" in kinds or (kinds & {"str", "list"} and sign not in ("+", "*")):
        return None
    if None in kinds:
        return {}
    if kinds <= _NUMBERS:
        if sign == "**" and kinds <= _WHOLE:  # a negative power is a fraction
            return INT if min(known_values(right) or [-1]) >= 0 else {}
        return INT if kinds <= _WHOLE and sign != "/" else FLOAT
    if (sign == "+" and first == second) or (sign == "*" and kinds & _WHOLE):
        lists = [side for side in (left, right) if kind_of(side) == "list"]
        return list_of(item_of(union(lists))) if lists else STR
    return None


def comparable(sign: str, left: JsonObject, right: JsonObject) -> bool:
    first, second = type_name(left), type_name(right)
    if sign in ("in", "not in"):
        if second == "dict":
            return first == "date" or first not in QUANTITIES  # the others have several spellings
        return second in (None, "list") or (second in SPELT_OUT and first in (None, "str", "date"))
    if sign in ("<", "<=", ">", ">="):
        kinds = {first, second} - {None}
        return kinds <= {*_NUMBERS, "Decimal"} or (len(kinds) == 1 and kinds <= {"str", "list", *QUANTITIES})
    return True


def element(option: JsonObject, key: Json) -> JsonObject | None:
    """The type of `value[key]` for one option, or None if there is no such thing. A `key` of None is not known."""
    found = kind_of(option)
    if found == "dict" and isinstance(key, str):
        return field_of(option, key)
    if found == "dict" and key is None:
        return _one_of(value_types(option)) if "properties" in option else union(value_types(option))
    if found == "list" and not isinstance(key, str):
        items = item_types(option)
        if "prefixItems" not in option:
            return union(items)
        return items[min(key, len(items) - 1)] if isinstance(key, int) and key >= 0 else _one_of(items)
    if type_name(option) in SPELT_OUT and not isinstance(key, str):
        return STR
    return None if found else {}


def _one_of(places: list[JsonObject]) -> JsonObject:
    """The writer may know which place is read, so places of different kinds give Any."""
    return union(places) if len({frozenset(kinds_of(place)) for place in places}) == 1 else {}


def call_result(name: str, arguments: list[JsonObject], keywords: dict[str, JsonObject]) -> JsonObject:
    if name in _FIXED:
        return _FIXED[name]
    first, item = without_null(arguments[0]), each_of(arguments[0])
    match name:
        case "sum":
            return number_like(item)
        case "abs":
            return number_like(first)
        case "round":
            return INT if len(arguments) == 1 else number_like(first)
        case "min" | "max":
            choices = arguments if len(arguments) > 1 else [item]
            return union([*choices, keywords["default"]] if "default" in keywords else choices)
        case "unset":
            return arguments[0]
        case "present":
            return list_of(without_null(item))
        case "flatten":
            return list_of(union(item_of(each) if kind_of(each) == "list" else each for each in options(item)))
        case "zip":
            return list_of(tuple_of([each_of(argument) for argument in arguments]))
        case "enumerate":
            return list_of(tuple_of([INT, item]))
        case "values" | "items":
            value = union(element(option, None) or {} for option in options(first))
            return list_of(value if name == "values" else tuple_of([item, value]))
        case "get":
            return _get_result(*arguments)
    return list_of(item)  # sorted, reversed, list, keys and unique


def _get_result(owner: JsonObject, key: JsonObject, default: JsonObject = NULL) -> JsonObject:
    names = known_values(key) or []
    name = names[0] if len(names) == 1 else None
    found: list[JsonObject] = []
    for option in options(owner):
        if kind_of(option) is None:
            return {}
        if (value := element(option, name)) is not None:
            found.append(value)
        if name not in option.get("required", ()) and "default" not in (value or {}):
            found.append(default)
    return union(found)
