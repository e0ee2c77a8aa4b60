"""Users' values as text that no chat client or mail reader will take for anything else."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from callsheet.flow.values import Json

# Control codes, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LOOKALIKES = str.maketrans({"<": "＜", ">": "＞", "@": "＠", "\n": " ", "\t": " "})
# What clients turn into a link by themselves: a scheme, a host name or an IPv4 address.
_LINK_PART = re.compile(r":(?=//)|(?<=\w)\.(?=[^\W\d_]{2}|\d{1,3}\.\d{1,3}\.\d)")
_ELLIPSIS = "…"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def inert(text: str) -> str:
    """One line with no tag, mention, link, or encoded word of a mail header. Chat platforms have no common escape."""
    return _LINK_PART.sub(r"[\g<0>]", printable(text).translate(_LOOKALIKES)).replace("=?", "=？")


def clip(text: str, most_bytes: int) -> str:
    data = text.encode()
    if len(data) <= most_bytes:
        return text
    return data[: max(most_bytes - len(_ELLIPSIS.encode()), 0)].decode(errors="ignore") + _ELLIPSIS


def fields(value: Json, name: str = "") -> Iterator[tuple[str, str]]:
    """The leaves of a value, each with its path."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from fields(item, f"{name} / {key}" if name else key)
    elif isinstance(value, list) and value:
        for number, item in enumerate(value, 1):
            yield from fields(item, f"{name} #{number}".lstrip())
    elif value is not None or name:
        yield name, printable(value) if isinstance(value, str) else json.dumps(value)


def quoted(value: Json, most_bytes: int) -> tuple[str, bool]:
    """The value behind a margin, so that it cannot pass for the notice's own lines, and whether all of it fitted."""
    lines, size = [], -1
    for name, text in fields(value):
        for line in (f"{name}: {text}" if name else text)[: most_bytes + 1].split("\n"):
            lines.append(f"| {inert(line)}")
            size += len(lines[-1].encode()) + 1
            if size > most_bytes:
                return clip("\n".join(lines), most_bytes), False
    return "\n".join(lines), True
