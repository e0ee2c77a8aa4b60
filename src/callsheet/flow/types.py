"""Types as flows spell them, to JSON Schema and back."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Mapping
from typing import Any, Literal

from callsheet.errors import did_you_mean
from callsheet.flow.contract import Contract
from callsheet.flow.contract_cost import refuse_costly
from callsheet.flow.contract_validation import FORMATS
from callsheet.flow.decimals import written_number
from callsheet.flow.expression_syntax import JSON_WORDS, MAX_LENGTH, shorten, spell
from callsheet.flow.faults import lookalike_fix
from callsheet.flow.schema_parts import (
    BOOL,
    FLOAT,
    INT,
    NULL,
    STR,
    describe,
    dict_of,
    list_of,
    may_be_null,
    tuple_of,
)
from callsheet.flow.schema_refs import TypeSpellingError, canonical
from callsheet.flow.values import MAX_DEPTH, Json, JsonObject, Violation, decode, encode, find_unstorable

__all__ = ["TypeSpellingError", "describe", "parse_type", "schema_of"]

_NAMED: dict[str, JsonObject] = {
    "Any": {},
    "str": STR,
    "int": INT,
    "float": FLOAT,
    "bool": BOOL,
    "None": NULL,
    "null": NULL,
    "list": list_of({}),
    "dict": dict_of({}),
}
_FORMATTED = {each.__name__: each for each in FORMATS.values()}
_FOREIGN = {"string": "str", "text": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list"}
_FOREIGN |= {"object": "dict", "any": "Any", "decimal": "Decimal", "duration": "timedelta"}
_FORMS = 'Write a type such as str, list[int], dict[str, float], str | None, Literal["a", "b"] or Any'


def parse_type(written: Json, models: Mapping[str, Any]) -> JsonObject:
    """The JSON Schema for a type in a flow file. `models` holds the classes that it may name."""
    try:
        return canonical(_parse(written, models, 0))
    except RecursionError:
        raise TypeSpellingError("the type is nested too deeply") from None


def schema_of(annotation: Any, mode: Literal["validation", "serialization"] = "validation") -> JsonObject:
    """The canonical JSON Schema of a Python annotation."""
    from callsheet.flow.schema_pydantic import pydantic_schema

    return canonical(pydantic_schema(annotation, mode))


def models_named(written: Json, models: Mapping[str, Any]) -> list[Any]:
    """Those of `models` whose names are words in its values."""
    if not models or not isinstance(written, str | dict | list):
        return []
    if isinstance(written, str):
        return [models[word] for word in re.findall(r"\w+", written) if word in models]
    return [
        model
        for part in (written.values() if isinstance(written, dict) else written)
        for model in models_named(part, models)
    ]


def _parse(written: Json, models: Mapping[str, Any], depth: int) -> JsonObject:
    if depth > MAX_DEPTH:
        raise TypeSpellingError(f"the type is nested more than {MAX_DEPTH} levels deep")
    if written is None:
        return NULL
    if isinstance(written, str):
        return _parse_text(written, models)
    if isinstance(written, dict):
        return _raw(written) if "$schema" in written else _fields(written, models, depth)
    if isinstance(written, list) and len(written) == 1:
        return list_of(_parse(written[0], models, depth + 1))
    raise TypeSpellingError(f"{written!r:.60} is not a type. {_FORMS}, or a mapping of fields")


def _raw(written: JsonObject) -> JsonObject:
    try:
        schema = canonical(written)
    except (TypeError, AttributeError) as error:
        raise TypeSpellingError(f"the JSON Schema is not valid: {error}") from None
    refuse_costly(schema)
    Contract(schema).compile()
    return schema


def _fields(written: JsonObject, models: Mapping[str, Any], depth: int) -> JsonObject:
    fields = {}
    for name, spelling in written.items():
        if not isinstance(name, str):
            raise TypeSpellingError(f"the field name {name!r} is not text. Put it in quotes")
        try:
            field = _parse(spelling, models, depth + 1)
        except TypeSpellingError as error:
            raise TypeSpellingError(f"field '{name}': {error}") from None
        fields[name] = {"default": None, **field} if may_be_null(field) else field
    required = [name for name, field in fields.items() if "default" not in field]
    return {"type": "object", "properties": fields, **({"required": required} if required else {})}


def _parse_text(written: str, models: Mapping[str, Any]) -> JsonObject:
    if len(written) > MAX_LENGTH:
        raise TypeSpellingError(f"the type is longer than {MAX_LENGTH:,} characters")
    try:
        # As an annotation, so that `int = 5` parses too.
        statements = ast.parse(source := f"field: {written.strip()}").body
    except (SyntaxError, ValueError, MemoryError):
        statements = []
    match statements:
        case [ast.AnnAssign(annotation=annotation, value=None)]:
            return _convert(annotation, models)
        case [ast.AnnAssign(annotation=annotation, value=ast.expr() as default)]:
            schema = _convert(annotation, models)
            try:
                contract = Contract(schema)
                value = decode(encode(contract.with_decimals(_literal(default, source), "the default")))
                return {**schema, "default": decode(encode(contract.admit(value, "the default", extra="refuse")))}
            except Violation as error:
                raise TypeSpellingError(str(error)) from None
    cut = written.count("[") > written.count("]")
    fix = "Inside YAML's { }, put the whole type in quotes" if cut else (lookalike_fix(written) or _FORMS).rstrip(".")
    raise TypeSpellingError(f"{shorten(written)!r} is not a type. {fix}")


def _convert(node: ast.expr, models: Mapping[str, Any]) -> JsonObject:
    match node:
        case ast.Constant(None):
            return NULL
        case ast.Name() | ast.Attribute():
            return _named(ast.unparse(node), models)
        case ast.BinOp(left, ast.BitOr(), right):
            return _either([_convert(left, models), _convert(right, models)])
        case ast.Subscript(ast.Name(name), inside):
            arguments = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            if arguments and (schema := _generic(name.lower(), arguments, models)) is not None:
                return schema
    raise TypeSpellingError(f"{spell(node)} is not a type. {_FORMS}")


def _generic(name: str, arguments: list[ast.expr], models: Mapping[str, Any]) -> JsonObject | None:
    match name, arguments:
        case ("list", [item]) | ("tuple", [item, ast.Constant(builtins.Ellipsis)]):
            return list_of(_convert(item, models))
        case "tuple", _:
            return tuple_of([_convert(item, models) for item in arguments])
        case "dict", [ast.Name("str"), value]:
            return dict_of(_convert(value, models))
        case "dict", [_, _]:
            raise TypeSpellingError("the keys of a JSON object are text. Write dict[str, ...]")
        case "optional", [item]:
            return _either([_convert(item, models), NULL])
        case "union", _:
            return _either([_convert(item, models) for item in arguments])
        case "literal", _:
            values = tuple(map(_literal, arguments))
            if all(isinstance(value, str | int | float | None) for value in values):
                return schema_of(Literal[values])
    return None


def _either(members: list[JsonObject]) -> JsonObject:
    flat: list[JsonObject] = []
    for member in members:
        flat += [each for each in (member["anyOf"] if member.keys() == {"anyOf"} else [member]) if each not in flat]
    flat.sort(key=lambda member: member == NULL)  # last, where Pydantic puts it
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def _named(name: str, models: Mapping[str, Any]) -> JsonObject:
    if name in _NAMED:
        return _NAMED[name]
    known = {**_FORMATTED, **models}
    if name in known:
        return schema_of(known[name])
    fix = f" Write {_FOREIGN[name]}." if name in _FOREIGN else did_you_mean(name, [*_NAMED, *known])
    fix = fix or " Name a Pydantic model from a file in `modules`, or add $schema to write a JSON Schema."
    raise TypeSpellingError(f"there is no type '{shorten(name)}'.{fix}")


def _literal(node: ast.expr, source: str | None = None) -> Json:
    """With the `source`, a number remembers its digits."""
    match node:
        case ast.Constant(float()) | ast.UnaryOp(ast.USub(), ast.Constant(float())) if source:
            value: Json = written_number(re.sub(r"[\s()_]", "", ast.get_source_segment(source, node) or ""))
        case ast.Name(word) if word in JSON_WORDS:
            value = JSON_WORDS[word]
        case ast.Constant(str() | int() | float() | None as value):
            pass
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            value = -number
        case ast.List(items):
            value = [_literal(item, source) for item in items]
        case ast.Dict(keys, items) if all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys):
            value = {_literal(key): _literal(item, source) for key, item in zip(keys, items, strict=True) if key}
        case _:
            raise TypeSpellingError(f"{spell(node)} is not a JSON value. Put text in quotes")
    if problem := find_unstorable(value, "a value in the type"):
        raise TypeSpellingError(problem)
    return value
