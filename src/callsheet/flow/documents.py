"""Reads a YAML or JSON file into JSON values, remembering the line of each."""

from __future__ import annotations

import json
import re
from pathlib import Path

from callsheet.errors import did_you_mean
from callsheet.flow.faults import Fault, FlowError, Source, Where
from callsheet.flow.values import Json, JsonObject

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 2**20
MAX_NESTING = 64

_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\],\n]|[^\s{}\[\],:"]+')


def read_document(path: Path) -> tuple[JsonObject, Source]:
    """Raises FlowError if nothing can be read. Lesser faults are left in the source, to be reported with the rest."""
    source = Source(str(path))
    return parse_document(_read_text(path, source), source, is_json=path.suffix.lower() == ".json")


def parse_document(text: str, source: Source, *, is_json: bool) -> tuple[JsonObject, Source]:
    text = re.sub(r"\r\n?", "\n", text)
    if is_json:
        document = _read_json(text, source)
    else:
        from callsheet.flow.yaml_documents import read_yaml

        document = read_yaml(text, source, MAX_NESTING)
    if not isinstance(document, dict):
        raise source.refusal(1, "this is not a flow. A flow file is a mapping with the keys 'flow' and 'nodes'.")
    return document, source


def _read_text(path: Path, source: Source) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        hint = did_you_mean(path.name, (file.name for file in path.parent.glob("*") if file != path))
        raise source.refusal(None, f"cannot read this file: {error.strerror}.{hint}") from None
    if len(data) > MAX_FILE_BYTES:
        raise source.refusal(None, "a flow file may be at most 1 MiB. Pass data as input, or split off sub-flows.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise source.refusal(line, "this is not UTF-8 text. Save the file as UTF-8.") from None


def _read_json(text: str, source: Source) -> Json:
    lines = _json_lines(text, source)
    source.line_of = lines.get
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fix = "JSON takes double quotes, and no comments or trailing commas; a .yaml file takes all three."
        raise FlowError([Fault(source.file, error.lineno, f"this is not valid JSON: {error.msg}. {fix}")]) from None
    except ValueError:
        raise source.refusal(None, "a number has too many digits. Write it as text.") from None


def _json_lines(text: str, source: Source) -> dict[Where, int]:
    """The line of each key and list item, which `json` does not give. Also finds repeated keys and deep nesting."""
    lines: dict[Where, int] = {}
    path: list[str | int] = []
    seen: list[dict[str | int, int]] = []
    line, starts_entry = 1, False
    for token in _JSON_TOKEN.findall(text):
        if token == "\n":
            line += 1
            continue
        if starts_entry and path and token not in ("}", "]"):
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else _key(token)
            if path[-1] in seen[-1]:
                source.repeated_key(path[-1], line, seen[-1][path[-1]])
            lines[tuple(path)] = seen[-1][path[-1]] = line
        starts_entry = token in ("{", "[", ",")
        if token in ("{", "["):
            path.append("" if token == "{" else -1)
            seen.append({})
            if len(path) > MAX_NESTING:
                raise source.too_deep(line, MAX_NESTING)
        elif token in ("}", "]") and path:
            path.pop()
            seen.pop()
    return lines


def _key(token: str) -> str:
    try:
        return str(json.loads(token))
    except ValueError:
        return token  # the parse of the whole text reports it
