"""What the `json` module does not tell of a text: the line of each entry, and how to mend it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from callsheet.flow.faults import lookalike_fix

# The closing quote is optional, or unclosed text would be scanned again from each quote inside it.
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[{}\[\],\n]|[^\s{}\[\],:"]+')


def entries(text: str) -> Iterator[tuple[list[str | int], int, int | None]]:
    """Each key and list item: its path, which is reused, its line, and the earlier line if the key is a repeat."""
    path: list[str | int] = []
    seen: list[dict[str | int, int]] = []
    starts_entry = False
    for token, line in _tokens(text):
        if starts_entry and path and token not in ("}", "]"):
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else _key(token)
            yield path, line, seen[-1].get(path[-1])
            seen[-1][path[-1]] = line
        starts_entry = token in ("{", "[", ",")
        if token in ("{", "["):
            path.append("" if token == "{" else -1)
            seen.append({})
        elif token in ("}", "]") and path:
            path.pop()
            seen.pop()


def line_of_word(text: str, word: str) -> int:
    """Where `word` first stands outside quotes."""
    return next(line for token, line in _tokens(text) if word in token and not token.startswith('"'))


def json_fix(error: json.JSONDecodeError) -> str:
    before, here = error.doc[max(error.pos - 2, 0) : error.pos], error.doc[error.pos : error.pos + 1]
    if not error.doc.strip():
        return "It is empty."
    if here == "`":
        return "Remove the lines of backticks that were copied with it."
    if "\0" in before + here:
        return "It looks like UTF-16. Save it as UTF-8."
    if here.isdigit() and re.fullmatch(r"\D?0", before):
        return "A number cannot have a leading zero. Drop it, or put the value in quotes."
    if "escape" in error.msg:
        return "Write each backslash twice."
    if before[-1:].isdigit() and here in ("_", "-", ":", "/"):
        return "Write a number as plain digits, and put a date or a time in quotes."
    if error.msg == "Extra data" and here in ("{", "["):
        return "Only one value fits here."
    return lookalike_fix(here) or "JSON takes double quotes, and no comments or trailing commas."


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for match in _TOKEN.finditer(text):
        if (token := match.group()) == "\n":
            line += 1
        else:
            yield token, line


def _key(token: str) -> str:
    try:
        return str(json.loads(token))
    except ValueError:
        return token  # the parse of the whole text reports it
