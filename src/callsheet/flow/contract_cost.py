"""Refuses a raw JSON Schema that is small to write but would take too long to compile or apply."""

from __future__ import annotations

from callsheet.flow.schema_refs import TypeSpellingError
from callsheet.flow.values import Json, JsonObject

MAX_CHECKS = 10_000
MAX_PATTERNS = 100

_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "$ref")


def refuse_costly(schema: JsonObject) -> None:
    """`schema` is canonical."""
    cost = _Cost(schema.get("$defs", {}))
    if cost.checks(schema) > MAX_CHECKS:
        cause = f"the JSON Schema would check one value against more than {MAX_CHECKS:,} subschemas"
        raise TypeSpellingError(f"{cause}. Flatten its allOf, anyOf and oneOf")
    if len(cost.patterns) > MAX_PATTERNS:
        raise TypeSpellingError(f"the JSON Schema has more than {MAX_PATTERNS} patterns. Check the rest in a step")


class _Cost:
    def __init__(self, definitions: JsonObject) -> None:
        self.patterns: set[str] = set()
        self._definitions = definitions
        self._known: dict[str, int] = {}

    def checks(self, schema: Json) -> int:
        """The most subschemas met on one path into a value. A recursive definition counts once."""
        if isinstance(schema, list):
            return max(map(self.checks, schema), default=0)
        if not isinstance(schema, dict):
            return 0
        here, below = 1, 0
        for keyword, value in schema.items():
            if keyword == "pattern" and isinstance(value, str):
                self.patterns.add(value)
            elif keyword == "patternProperties" and isinstance(value, dict):
                self.patterns.update(value)
            if keyword == "$ref" and isinstance(value, str):
                here += self._definition(value.rpartition("/")[2])
            elif keyword in _ON_THE_SAME_VALUE:
                here += sum(map(self.checks, value if isinstance(value, list) else [value]))
            elif keyword != "$defs":
                below = max(below, self.checks(value))
        return here + below

    def _definition(self, name: str) -> int:
        if name not in self._known:
            self._known[name] = 0
            self._known[name] = self.checks(self._definitions.get(name))
        return self._known[name]
