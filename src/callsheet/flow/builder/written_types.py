"""Python types as a flow file writes them."""

from __future__ import annotations

from typing import Any

from callsheet.flow.signatures import json_schema
from callsheet.flow.values import JsonObject

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def written_schema(schema: JsonObject) -> JsonObject:
    return {"$schema": _DIALECT, **schema}


def written_type(key: str, annotation: object) -> JsonObject:
    return {} if annotation is Any else {key: written_schema(json_schema(annotation, "validation", key))}
