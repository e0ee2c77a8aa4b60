"""Takes schemas apart and puts them together. Whatever it cannot read is Any, which is `{}`."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic_core import to_json

from callsheet.flow.expression_operators import kind
from callsheet.flow.expression_syntax import shorten
from callsheet.flow.schema_refs import opened, part_of
from callsheet.flow.values import JsonObject

NULL: JsonObject = {"type": "null"}
BOOL: JsonObject = {"type": "boolean"}
INT: JsonObject = {"type": "integer"}
FLOAT: JsonObject = {"type": "number"}
STR: JsonObject = {"type": "string"}

KINDS = {
    "null": "null",
    "boolean": "bool",
    "integer": "int",
    "number": "float",
    "string": "str",
    "array": "list",
    "object": "dict",
}
_TYPES = {kind: name for name, kind in KINDS.items()}
_MAX_UNION_NESTING = 8
_MAY_ADD_FIELDS = {"patternProperties", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "unevaluatedProperties"}


def options(schema: JsonObject, depth: int = 0) -> list[JsonObject]:
    """The alternatives of a type. Each has one `type`, or none when it may be anything."""
    schema = opened(schema)
    declared = schema.get("type")
    if (values := literals(schema)) is not None:
        kinds = dict.fromkeys(map(kind, values))
        return [{"type": _TYPES[each], "enum": [value for value in values if kind(value) == each]} for each in kinds]
    if isinstance(declared, list):
        return [{**schema, "type": each} for each in declared]
    members = schema.get("anyOf") or schema.get("oneOf")
    if declared is None and members and depth < _MAX_UNION_NESTING and "properties" not in schema:
        return [option for member in members for option in options(part_of(schema, member), depth + 1)]
    return [schema]


def literals(schema: JsonObject) -> list[object] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def kind_of(option: JsonObject) -> str | None:
    """`str`, `list`, `null` and so on for one of `options`, or None for Any."""
    return KINDS.get(option.get("type", ""))


def union(schemas: Iterable[JsonObject]) -> JsonObject:
    """With Any among the members, only a possible null is remembered."""
    members: list[JsonObject] = []
    for schema in schemas:
        members += [option for option in options(schema) if option not in members]
    if any(kind_of(member) is None for member in members):
        return {"anyOf": [{}, NULL]} if any(kind_of(member) == "null" for member in members) else {}
    members = [each for each in members if "enum" not in each or {"type": each["type"]} not in members]
    return {"anyOf": members} if len(members) > 1 else members[0] if members else {}


def may_be_null(schema: JsonObject) -> bool:
    return any(kind_of(option) == "null" for option in options(schema))


def without_null(schema: JsonObject) -> JsonObject:
    if not may_be_null(schema):
        return schema
    return union(option for option in options(schema) if kind_of(option) != "null")


def list_of(item: JsonObject) -> JsonObject:
    return {"type": "array", "items": item}


def tuple_of(items: list[JsonObject]) -> JsonObject:
    fixed = {"type": "array", "minItems": len(items), "maxItems": len(items)}
    return {**fixed, "prefixItems": items} if items else fixed


def dict_of(value: JsonObject) -> JsonObject:
    return {"type": "object", "additionalProperties": value or True}


def record(fields: dict[str, JsonObject]) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields)}


def is_closed(option: JsonObject) -> bool:
    """Whether an object has only the fields that it declares. Contracts drop or refuse the others."""
    if _MAY_ADD_FIELDS & option.keys():
        return False
    if "additionalProperties" in option:
        return option["additionalProperties"] is False
    return "properties" in option and all(name in option["properties"] for name in option.get("required", ()))


def field_of(option: JsonObject, name: str) -> JsonObject | None:
    """The type of an object's field, or None when it cannot have that field."""
    if name in option.get("properties", ()):
        return part_of(option, option["properties"][name])
    if is_closed(option):
        return None
    return {} if "patternProperties" in option else part_of(option, option.get("additionalProperties"))


def value_types(option: JsonObject) -> list[JsonObject]:
    """The types that an object's values may have."""
    declared = [part_of(option, field) for field in option.get("properties", {}).values()]
    return declared if is_closed(option) else [*declared, part_of(option, option.get("additionalProperties"))]


def item_types(option: JsonObject) -> list[JsonObject]:
    """The types of a list's fixed places, then that of the rest if there may be more."""
    fixed = [part_of(option, item) for item in option.get("prefixItems", ())]
    if option.get("items") is False or option.get("maxItems", len(fixed) + 1) <= len(fixed):
        return fixed
    return [*fixed, part_of(option, option.get("items"))]


def item_of(schema: JsonObject) -> JsonObject:
    """The type of what a loop over a value of this type gives."""
    found: list[JsonObject] = []
    for option in options(without_null(schema)):
        each = kind_of(option)
        found += item_types(option) if each == "list" else [STR if each in ("str", "dict") else {}]
    return union(found)


def describe(schema: JsonObject, depth: int = 0) -> str:
    """A type in Python's spelling, for messages. Deep or wide parts are cut short."""
    if depth > 3:
        return "..."
    return " | ".join(dict.fromkeys(_describe_option(option, depth) for option in options(schema)))


def _describe_option(option: JsonObject, depth: int) -> str:
    each = kind_of(option)
    if each == "null":
        return "None"
    if "enum" in option:
        return f"Literal[{_listed([as_json(value) for value in option['enum']])}]"
    if each == "list" and "prefixItems" in option:
        return f"tuple[{_listed([describe(item, depth + 1) for item in item_types(option)])}]"
    if each == "list":
        return f"list[{describe(item_of(option), depth + 1)}]"
    if each == "dict" and "properties" in option:
        fields = zip(option["properties"], value_types(option), strict=False)
        return f"{{{_listed([f'{name}: {describe(field, depth + 1)}' for name, field in fields])}}}"
    if each == "dict":
        return f"dict[str, {describe(union(value_types(option)), depth + 1)}]"
    return each or "Any"


def as_json(value: object) -> str:
    """A value as a message shows it."""
    return shorten(to_json(value).decode(), 60)


def _listed(parts: list[str]) -> str:
    return ", ".join(parts if len(parts) <= 8 else [*parts[:8], "..."])
