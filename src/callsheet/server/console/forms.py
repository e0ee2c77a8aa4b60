"""A form made from a JSON Schema, and the value that its answers spell. The engine does the validating."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from pydantic_core import from_json

from callsheet.errors import Refused
from callsheet.flow.types import describe
from callsheet.flow.values import Json, JsonObject
from callsheet.server.console.values import as_json

ABSENT: Final[Any] = object()
WHOLE = "value"


@dataclass(frozen=True, slots=True)
class Field:
    """`control` is text, number, choice, lines or json. `key` is None for a field that holds the whole value."""

    key: str | None
    name: str
    control: str
    type: str
    description: str | None
    required: bool
    nullable: bool
    choices: list[str]
    initial: Json
    text: str


@dataclass(frozen=True, slots=True)
class Form:
    fields: list[Field]
    initial: Json

    def filled(self, answers: Mapping[str, str]) -> Form:
        """With what was typed, to be shown again beside a refusal."""
        return replace(self, fields=[replace(each, text=answers.get(each.name, each.text)) for each in self.fields])

    def is_changed(self, answers: Mapping[str, str]) -> bool:
        return any(_is_changed(field, answers) for field in self.fields)

    def value(self, answers: Mapping[str, str]) -> Json:
        """A field that was left alone keeps its exact value, which its text may not spell."""
        read = {field.key: _read(field, answers) for field in self.fields}
        if None in read:
            return None if read[None] is ABSENT else read[None]
        kept = self.initial if isinstance(self.initial, dict) else {}
        return {key: value for key, value in {**kept, **read}.items() if value is not ABSENT}


def form_for(schema: JsonObject, initial: Json = ABSENT) -> Form:
    """An object gets a field for each property. Where the schema allows anything, `initial` suggests the fields."""
    whole = _resolved(schema or _like(initial), schema)
    if not whole.get("properties") or not (initial is ABSENT or isinstance(initial, dict)):
        return Form([_field(None, WHOLE, whole, schema, initial, required=True)], initial)
    given, required, fields = {} if initial is ABSENT else initial, whole.get("required", ()), []
    # Named by position, since a key may hold characters that a browser would change.
    for index, (key, part) in enumerate(whole["properties"].items()):
        value = given.get(key, ABSENT)
        part = _resolved(part if isinstance(part, dict) and part else _like(value), schema)
        fields.append(_field(key, f"{WHOLE}.{index}", part, schema, value, required=key in required))
    return Form(fields, initial)


def _like(value: Json) -> JsonObject:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: {} for key in value}, "required": list(value)}
    return {"type": "string"} if isinstance(value, str) else {}


def _resolved(schema: JsonObject, root: JsonObject) -> JsonObject:
    named: JsonObject = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"), {})
    return {**named, **{key: value for key, value in schema.items() if key != "$ref" or not named}}


def _field(key: str | None, name: str, schema: JsonObject, root: JsonObject, initial: Json, *, required: bool) -> Field:
    types = schema["type"] if isinstance(schema.get("type"), list) else None
    options = schema.get("anyOf") or [{**schema, "type": each} for each in types or ()] or [schema]
    others = [each for each in options if each != {"type": "null"} and not (types and each["type"] == "null")]
    only = _resolved(others[0], root) if len(others) == 1 and isinstance(others[0], dict) else {}
    choices = [True, False] if only.get("type") == "boolean" else only.get("enum", [])
    if choices:
        control = "choice"
    elif only.get("type") == "array" and only.get("items") == {"type": "string"}:
        control = "lines"
    else:
        control = {"string": "text", "integer": "number", "number": "number"}.get(str(only.get("type")), "json")
    shown = schema.get("default", ABSENT) if initial is ABSENT else initial
    if control == "lines" and isinstance(shown, list) and not all(_is_line(each) for each in shown):
        control = "json"
    nullable, spelt = len(others) < len(options), [_spell("choice", each) for each in choices]
    type = describe({**schema, "$defs": root["$defs"]} if "$defs" in root else schema)
    text = _spell(control, shown)
    return Field(key, name, control, type, schema.get("description"), required, nullable, spelt, shown, text)


def _is_line(value: Json) -> bool:
    return isinstance(value, str) and value.splitlines() == [value] and bool(value.strip())


def _spell(control: str, value: Json) -> str:
    if value is ABSENT or (value is None and control != "json"):
        return ""
    if control == "text":
        return str(value).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")  # as a browser returns it
    if control == "lines":
        return "\n".join(value)
    return as_json(value) if control == "json" else json.dumps(value, ensure_ascii=False)


def _is_changed(field: Field, answers: Mapping[str, str]) -> bool:
    return answers.get(field.name, field.text) != field.text


def _read(field: Field, answers: Mapping[str, str]) -> Json:
    if field.initial is not ABSENT and not _is_changed(field, answers):
        return field.initial
    text = answers.get(field.name, "")
    if not text:
        if field.initial is ABSENT and not field.required:
            return ABSENT
        return None if field.nullable else {"text": "", "lines": []}.get(field.control, ABSENT)
    if field.control == "text":
        return text
    if field.control == "lines":
        return [line for line in text.split("\n") if line.strip()]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        wanted = "a number" if field.control == "number" else f"valid JSON ({error})"
        raise Refused(f"{field.key or 'The value'} is not {wanted}.") from None
