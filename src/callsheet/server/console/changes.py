"""What differs between two values, word by word."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from callsheet.flow.values import Json

MOST_WORDS = 1500  # matching is quadratic
_WORD = re.compile(r"[A-Za-z0-9_]+|\s+|.", re.DOTALL)  # other scripts, by character


@dataclass(frozen=True, slots=True)
class Change:
    """Each piece is `same`, `removed` or `added`, and its text."""

    field: str
    pieces: list[tuple[str, str]]


def changes(before: Json, after: Json) -> list[Change]:
    old, new = dict(_leaves(before, "")), dict(_leaves(after, ""))
    return [
        Change(field, _pieces(old.get(field, ""), new.get(field, "")))
        for field in {**new, **old}
        if old.get(field) != new.get(field)
    ]


def _leaves(value: Json, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, inner in enumerate(value):
            yield from _leaves(inner, f"{path}[{index}]")
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _pieces(before: str, after: str) -> list[tuple[str, str]]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    if max(len(old), len(new)) > MOST_WORDS:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    pieces = []
    for tag, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        gone, come = "".join(old[old_from:old_to]), "".join(new[new_from:new_to])
        pieces += [("same", come)] if tag == "equal" else [("removed", gone), ("added", come)]
    return [piece for piece in pieces if piece[1]]
