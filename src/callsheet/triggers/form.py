"""A flow's input as a form for a model, which must quote the person's words for each field that it fills."""

from __future__ import annotations

from collections.abc import Sequence

from callsheet.flow.definition import Definition
from callsheet.flow.schema_parts import NULL, STR, describe, field_of, record
from callsheet.flow.schema_refs import canonical, opened
from callsheet.flow.values import Json, JsonObject

WHOLE = "input"  # the one field of a form whose input has no fields of its own


class Form:
    def __init__(self, flow: Definition) -> None:
        self.flow = flow
        schema = canonical(flow.root.input.schema)
        self._root = opened(schema)
        self._has_fields = "properties" in self._root
        self._definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        whole = {key: value for key, value in schema.items() if key != "$defs"}
        self.fields: JsonObject = self._root["properties"] if self._has_fields else {WHOLE: whole}

    def schema(self) -> JsonObject:
        """The quote comes first, so that a model has looked for it before it writes a value."""
        entries = {name: {"anyOf": [record({"quote": STR, "value": type}), NULL]} for name, type in self.fields.items()}
        return record(entries) | self._definitions

    def supported(self, answer: JsonObject, words: Sequence[str]) -> JsonObject:
        """The fields whose quote is in what the person wrote. The others are guesses."""
        written = [_plain(each) for each in words]
        return {
            name: entry["value"]
            for name, entry in answer.items()
            if entry and (quote := _plain(entry["quote"])) and any(quote in each for each in written)
        }

    def input(self, filled: JsonObject) -> Json:
        return filled if self._has_fields else filled.get(WHOLE)

    def missing(self, filled: JsonObject) -> list[str]:
        if self._has_fields:
            return [name for name in self._root.get("required", ()) if name not in filled]
        return [] if WHOLE in filled or self.flow.root.input.compile().is_valid(None) else [WHOLE]

    def question(self, names: Sequence[str]) -> str:
        types = [(field_of(self._root, name) or {}) if self._has_fields else self._root for name in names]
        wanted = [f"{name} ({describe(type)})" for name, type in zip(names, types, strict=True)]
        return f"To start '{self.flow.name}', what {'is' if len(names) == 1 else 'are'} {', '.join(wanted)}?"


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
