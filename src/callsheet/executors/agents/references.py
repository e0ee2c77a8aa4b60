"""Keeps a prompt within `max_input_tokens` by moving values out to references, which the agent can read in pages.

A reference names a part of the agent's own inputs or history. Both are stored, so a read needs no task.
"""

from __future__ import annotations

from dataclasses import dataclass

from callsheet.errors import Permanent
from callsheet.flow.teams import BYTES_PER_TOKEN, READ_TOOL
from callsheet.flow.values import Json, JsonObject, encode

_PAGES_PER_PROMPT = 3

READER: JsonObject = {
    "description": "Read a value that was moved out of this conversation, one page at a time.",
    "params": {
        "type": "object",
        "properties": {"reference": {"type": "string"}, "offset": {"type": "integer", "minimum": 0, "default": 0}},
        "required": ["reference"],
    },
}


@dataclass(frozen=True, slots=True)
class _Place:
    holder: Json
    key: str | int
    value: Json
    is_old: bool


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def fit(inputs: JsonObject, history: list[JsonObject], overhead: int, max_tokens: int) -> None:
    """Answers the reads in `history`, and replaces values in place. `overhead` is the bytes of all else."""
    room = max_tokens * BYTES_PER_TOKEN - overhead
    page = max(room // _PAGES_PER_PROMPT, 16)
    places = {f"input:{name}": _Place(inputs, name, value, True) for name, value in inputs.items()}
    for number, turn in enumerate(history):
        replies = turn["replies"]
        for index, call in enumerate(turn["calls"]):
            replies[index] = replies[index] or {"result": _read(call.get("args"), places, page)}
            if "result" in replies[index]:
                place = _Place(replies[index], "result", replies[index]["result"], number < len(history) - 1)
                places[f"result:{number}:{index}"] = place
    said = [[turn.get("text"), turn["calls"], turn["replies"], turn["problem"]] for turn in history]
    excess = len(encode([inputs, said])) - room
    sizes = {name: len(encode(place.value)) for name, place in places.items()}
    # What the last turn asked for goes last, or the agent would never see a page that it reads.
    for name in sorted(places, key=lambda name: (not places[name].is_old, -sizes[name])):
        place = places[name]
        stub = {"reference": name, "characters": len(as_text(place.value)), "read_with": READ_TOOL}
        if excess > 0 and (saved := sizes[name] - len(encode(stub))) > 0:
            place.holder[place.key] = stub
            excess -= saved
    if excess > 0:
        raise Permanent(
            f"The prompt is about {max_tokens - -excess // BYTES_PER_TOKEN} tokens with every large value moved out, "
            f"and max_input_tokens is {max_tokens}. Raise it, or shorten the instructions and the tools' descriptions."
        )


def _read(args: Json, places: dict[str, _Place], page: int) -> JsonObject:
    name, offset = (args.get("reference"), args.get("offset") or 0) if isinstance(args, dict) else (None, 0)
    if not isinstance(name, str) or name not in places or type(offset) is not int or offset < 0:
        return {"error": "Give a 'reference' exactly as it was shown, and an 'offset' of 0 or more."}
    whole = as_text(places[name].value)
    text = whole[offset : offset + page]
    while len(text) > 1 and (size := len(encode(text))) > page:
        text = text[: max(1, len(text) * page // size)]
    end = offset + len(text)
    return {"text": text, "next_offset": end if end < len(whole) else None}
