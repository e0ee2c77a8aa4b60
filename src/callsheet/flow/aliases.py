"""A field is stored under the key that its model reads, so that one step's output can be the next one's input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, GetPydanticSchema, TypeAdapter
from pydantic_core import SchemaSerializer


def stored_key(name: str, validation_alias: Any) -> str:
    if isinstance(validation_alias, AliasChoices | AliasPath):
        validation_alias = validation_alias.convert_to_aliases()
    if isinstance(validation_alias, str):
        return validation_alias
    paths = [path for path in validation_alias or () if isinstance(path, list) and len(path) == 1]
    return str(paths[0][0]) if paths else name


def as_stored(annotation: Any, adapter: TypeAdapter[Any]) -> tuple[Any, SchemaSerializer]:
    """An annotation that describes the stored form, and the serializer that writes it."""
    if all(field.get("serialization_alias", name) == _key(name, field) for name, field in _fields(adapter.core_schema)):
        return annotation, adapter.serializer
    schema = _copy(adapter.core_schema)
    for name, field in _fields(schema):
        field["serialization_alias"] = _key(name, field)
    # By default each model's own serializer is reused, with its own aliases.
    serializer = SchemaSerializer(schema, _use_prebuilt=False)
    return Annotated[Any, GetPydanticSchema(get_pydantic_json_schema=lambda _, generate: generate(schema))], serializer


def parts_of(schema: Any) -> Iterator[dict[str, Any]]:
    """Every mapping in a Pydantic core schema."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from parts_of(part)


def _key(name: str, field: dict[str, Any]) -> str:
    return stored_key(name, field.get("validation_alias"))


def _fields(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for part in parts_of(schema):
        if part.get("type") == "dataclass-field":
            yield part["name"], part
        elif part.get("type") in ("model-fields", "typed-dict"):
            yield from part["fields"].items()


def _copy(schema: Any) -> Any:
    if type(schema) is dict:
        return {key: _copy(part) for key, part in schema.items()}
    return type(schema)(map(_copy, schema)) if type(schema) in (list, tuple) else schema
