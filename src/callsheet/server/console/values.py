"""JSON values as people read them: fields, tables, lists and text, cut to a size that a page can carry."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from callsheet.flow.values import Json

MOST_PARTS = 300
MOST_CHARACTERS = 30_000
MOST_COLUMNS = 5
LONGEST_CELL = 60
LONGEST_WORD = 20
DEEPEST = 5


@dataclass(frozen=True, slots=True)
class Shape:
    """`kind` is text, literal, fields, items, words or table. `left_out` counts the characters or entries not shown."""

    kind: str
    content: Any
    left_out: int = 0


@dataclass(slots=True)
class _Budget:
    parts: float
    characters: float


def shaped(value: Json, whole: bool = False) -> Shape:
    """With `whole` nothing is left out, since a person must see all that they approve."""
    budget = _Budget(float("inf"), float("inf")) if whole else _Budget(MOST_PARTS, MOST_CHARACTERS)
    return _shape(value, budget, 0)


def brief(value: Json, longest: int = 120) -> str:
    """One line, for a row of a list."""
    if isinstance(value, dict):
        text = " · ".join(brief(each, longest) for each in list(value.values())[:6] if each not in (None, "", [], {}))
    elif isinstance(value, list):
        text = ", ".join(brief(each, longest) for each in value[:6]) + (", …" if len(value) > 6 else "")
    else:
        text = " ".join(value[: 2 * longest].split()) if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _shape(value: Json, budget: _Budget, depth: int) -> Shape:
    budget.parts -= 1
    if not isinstance(value, dict | list) or not value or depth == DEEPEST:
        is_text = isinstance(value, str) and value != ""
        text = value if is_text else json.dumps(value, ensure_ascii=False)
        shown = text[: int(min(len(text), max(budget.characters, LONGEST_CELL)))]
        budget.characters -= len(shown)
        return Shape("text" if is_text else "literal", shown, len(text) - len(shown))
    entries = []
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if budget.parts <= 0:
            break
        entries.append((key, _shape(inner, budget, depth + 1)))
    left_out = len(value) - len(entries)
    if isinstance(value, dict):
        return Shape("fields", entries, left_out)
    items = [shape for _, shape in entries]
    if all(item.kind in ("text", "literal") and len(item.content) <= LONGEST_WORD for item in items):
        return Shape("words", items, left_out)
    return Shape("table" if _are_rows(items) else "items", items, left_out)


def _are_rows(items: list[Shape]) -> bool:
    if len(items) < 2 or any(item.kind != "fields" or item.left_out for item in items):
        return False
    columns = {tuple(key for key, _ in item.content) for item in items}
    cells = (cell for item in items for _, cell in item.content)
    are_short = all(cell.kind in ("text", "literal") and len(cell.content) <= LONGEST_CELL for cell in cells)
    return len(columns) == 1 and len(items[0].content) <= MOST_COLUMNS and are_short
