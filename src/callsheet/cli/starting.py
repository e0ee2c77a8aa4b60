"""The runs that a command line asks for, checked before the database is opened."""

from __future__ import annotations

import codecs
import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from callsheet.cli.arguments import parse_json, read_bytes
from callsheet.cli.terminal import counted
from callsheet.engine import Engine
from callsheet.errors import Refused
from callsheet.flow.definition import Definition
from callsheet.flow.faults import MAX_FAULTS, SAVE_AS_UTF8
from callsheet.flow.names import check_name
from callsheet.flow.schema_parts import kind_of, options
from callsheet.flow.values import Json, comparable, digest
from callsheet.operations.overview import Overview
from callsheet.runtime.starts import start_request

LONGEST_PREFIX = 100
MAX_LINES = 1_000_000


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    id: str
    input: Json
    fault: str | None  # that a validator found, which counts only if the line has no run yet


def vet(flow: Definition, input: Json, id: str | None = None, priority: int = 0, user: str | None = None) -> str:
    """Refuses what the engine would. Gives the run's id, which is new unless one was given."""
    return start_request(flow, input, id, priority, None, user, time.time()).run


def read_lines(flow: Definition, path: str, batch: str | None, priority: int, user: str | None) -> list[Line]:
    """An id comes from the line's value and how many lines above it had that value, so edits elsewhere keep it."""
    prefix = flow.name[:LONGEST_PREFIX] if batch is None else check_name(batch, "A batch's id")
    lines: list[Line] = []
    faults: list[str] = []
    seen: Counter[str] = Counter()
    for number, text in enumerate(_split(path, flow), 1):
        if len(faults) == MAX_FAULTS:
            raise Refused("\n".join([*faults, f"Checking stopped at {MAX_FAULTS} bad lines. No run was started."]))
        if not text.strip():
            continue
        try:
            value = parse_json(text, f"line {number}")
            try:
                misfit = start_request(flow, value, "line", 0, None, None, 0, may_exist=True).misfit
            except Refused as refusal:
                raise Refused(f"line {number}: {refusal}") from None
        except Refused as refusal:
            faults.append(f"{path}: {refusal}")
            continue
        fingerprint = _fingerprint([flow.name, value])
        seen[fingerprint] += 1
        fault = None if misfit is None else f"{path}: line {number}: {misfit}"
        lines.append(Line(number, f"{prefix}-{fingerprint}-{seen[fingerprint]}", value, fault))
    _refuse_faults(faults)
    if not lines:
        raise Refused(f"{path} has no inputs. Put one JSON value on each line.")
    longest = max(lines, key=lambda line: len(line.id))
    start_request(flow, longest.input, longest.id, priority, None, user, 0, may_exist=True)
    return lines


def _refuse_faults(faults: list[str]) -> None:
    if faults:
        verdict = f"{counted(len(faults), 'bad line')}, so no run was started. Each line must hold one whole input."
        raise Refused("\n".join([*faults[:MAX_FAULTS], verdict]))


async def start_missing(engine: Engine, flow: Definition, lines: list[Line], priority: int, user: str | None) -> int:
    """Gives the number that were new. The others keep the input that their own version of the flow admitted."""
    stored = await Overview(engine).heads([line.id for line in lines])
    _refuse_faults([line.fault for line in lines if line.fault and line.id not in stored])
    missing = {line.id: line.input for line in lines if line.id not in stored}
    await engine.start_many(flow, missing, priority=priority, user=user)
    return len(missing)


def _fingerprint(value: Json) -> str:
    return digest(comparable(json.dumps(value)).encode(), 10)


def _split(path: str, flow: Definition) -> list[bytes]:
    """Refuses a file that is wrong as a whole, since every line would get a fault of its own."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Refused(f"{path} is UTF-16 text. {SAVE_AS_UTF8}")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise Refused(f"{path} has more than {MAX_LINES:,} lines. Split it into several batches.")
    with suppress(ValueError, RecursionError):
        _refuse_one_document(path, flow, json.loads(data.decode()), is_one_line=len(data.strip().splitlines()) == 1)
    return data.splitlines()


def _refuse_one_document(path: str, flow: Definition, value: Json, *, is_one_line: bool) -> None:
    takes_lists = any(kind_of(option) == "list" for option in options(flow.root.input.schema))
    if isinstance(value, list) and not (is_one_line and takes_lists):
        fix = f"For a run for each item, convert it: jq -c '.[]' {path}. For one run, write --input @{path}"
        raise Refused(f"{path} holds one JSON array, but --inputs takes one input on each line. {fix}")
    if not is_one_line:
        raise Refused(f"{path} holds one JSON value over several lines. For one run, write --input @{path}")
